"""Launch a plan as a SageMaker training job."""

import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuyard.clouds.registry import default_instance_type
from gpuyard.errors import InputError
from gpuyard.training.plan import Plan

MAX_SECONDS = 28 * 86400
# The account quota on a job's run time, and its default. SageMaker refuses a job that asks for more.
RUNTIME_QUOTA, QUOTA_SECONDS = "Longest run time for a training job", 5 * 86400
_START_SECONDS = 3600
# Its CUDA is the one that AWS shows on this instance type, and it is patched until July 2027.
_IMAGE = "pytorch:2.12.1-cu130-amzn2023-sagemaker"
_USUAL_REGIONS = """us-east-1 us-east-2 us-west-1 us-west-2 eu-west-1 eu-west-2 eu-west-3 eu-central-1 eu-north-1
    ap-south-1 ap-northeast-1 ap-northeast-2 ap-southeast-1 ap-southeast-2 ca-central-1 sa-east-1"""
_IMAGE_ACCOUNTS = {
    **dict.fromkeys(_USUAL_REGIONS.split(), "763104351884"),
    "ap-southeast-3": "907027046896",
    "eu-south-2": "503227376785",
}
_S3 = r"s3://[a-z0-9][a-z0-9.-]{2,62}(/.{0,800})?"
_CHECKPOINTS = "/opt/ml/checkpoints"


@dataclass(frozen=True)
class SageMakerJob:
    plan: Plan
    name: str
    script: Sequence[str]
    role_arn: str | None = None
    output: str | None = None
    source: str | None = None
    data: str | None = None
    training_plan: str | None = None
    spot: bool = False
    region: str | None = None
    image: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def seconds_needed(self) -> int | None:
        """The run time at the slow end of the forecast, plus start-up time."""
        forecast = self.plan.forecast
        return math.ceil(forecast.hours[1] * 3600) + _START_SECONDS if forecast else None

    @property
    def runtime_limit(self) -> int:
        """The job's time limit in seconds. Without a limit, SageMaker would stop the job after a day."""
        return min(self.seconds_needed or QUOTA_SECONDS, MAX_SECONDS)

    def request(self) -> dict[str, Any]:
        """For `aws sagemaker create-training-job --cli-input-json`."""
        if problems := list(self._problems()):
            raise InputError(*problems)
        hardware = default_instance_type("eks", self.plan.request.gpu.name)
        assert hardware
        region, folder = self._region(), f"{str(self.output).rstrip('/')}/{self.name}"
        seconds = self.runtime_limit
        data = {
            "S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": self.data, "S3DataDistributionType": "FullyReplicated"}
        }
        parameters = {
            **self._arguments(),
            "sagemaker_program": self.script[0],
            "sagemaker_submit_directory": self.source,
            "sagemaker_torch_distributed_enabled": True,
        }
        return {
            "TrainingJobName": self.name,
            "RoleArn": self.role_arn,
            "AlgorithmSpecification": {
                "TrainingImage": self.image or f"{_IMAGE_ACCOUNTS[region]}.dkr.ecr.{region}.amazonaws.com/{_IMAGE}",
                "TrainingInputMode": "FastFile",
            },
            # The toolkit parses each as JSON, so quoting keeps 007 and 1e-4 as they were typed.
            "HyperParameters": {name: json.dumps(value) for name, value in parameters.items()},
            "Environment": self._environment(),
            "ResourceConfig": {
                "InstanceType": f"ml.{hardware.name}",
                "InstanceCount": self.plan.request.nodes,
                # The job gets the local NVMe disks whatever this says.
                "VolumeSizeInGB": 100,
                **({} if self.spot else {"TrainingPlanArn": self.training_plan}),
            },
            **({"InputDataConfig": [{"ChannelName": "train", "DataSource": data}]} if self.data else {}),
            "OutputDataConfig": {"S3OutputPath": f"{folder}/output", "CompressionType": "NONE"},
            "CheckpointConfig": {"S3Uri": f"{folder}/checkpoints", "LocalPath": _CHECKPOINTS},
            "EnableManagedSpotTraining": self.spot,
            "StoppingCondition": {
                "MaxRuntimeInSeconds": seconds,
                **({"MaxWaitTimeInSeconds": min(2 * seconds + 86400, MAX_SECONDS)} if self.spot else {}),
            },
            "ProfilerConfig": {"DisableProfiler": True},
        }

    def _environment(self) -> dict[str, str]:
        # The toolkit does not know that p6 has EFA.
        return {"FI_PROVIDER": "efa", "GPUYARD_CHECKPOINTS": _CHECKPOINTS, **self.plan.variables, **self.env}

    def _arguments(self) -> dict[str, str]:
        """The script's arguments, quoted because SageMaker's training toolkit joins them into a shell command."""
        pairs = zip(self.script[1::2], self.script[2::2], strict=True)
        return {flag.removeprefix("--"): shlex.quote(value) for flag, value in pairs}

    def _region(self) -> str:
        return self.region or "".join((self.training_plan or "").split(":")[3:4])

    def _problems(self) -> Iterator[str]:
        if self.plan.request.gpu.rack_nodes:
            yield f"--gpu: gpuyard writes no SageMaker job for racks of {self.plan.request.gpu.name}. Name another GPU."
        plan_arn = rf"arn:aws:sagemaker:{re.escape(self._region())}:\d{{12}}:training-plan/[\w-]{{1,64}}"
        for flag, value, required, pattern, remedy in (
            ("--role-arn", self.role_arn, True, r"arn:aws:iam::\d{12}:role/[\w+=,.@/-]{1,600}", "the job's IAM role"),
            ("--output", self.output, True, _S3, "an s3:// folder for checkpoints and results"),
            (
                "--source",
                self.source,
                True,
                rf"{_S3}\.tar\.gz|/.{{1,300}}",
                "an s3:// .tar.gz with the script, or its folder in the image",
            ),
            ("--data", self.data, False, _S3, "an s3:// folder"),
            ("--training-plan", self.training_plan, False, plan_arn, "the ARN of a training plan in the job's region"),
            ("--image", self.image, False, r"\d{12}\.dkr\.ecr\.\S{1,230}", "an image in ECR"),
        ):
            if (required or value is not None) and not re.fullmatch(pattern, value or "", re.ASCII):
                yield f"{flag}: {'missing' if value is None else f'{value!r} is refused'}. Give {remedy}."
        if self.spot == bool(self.training_plan):
            yield "--training-plan: give either a plan's ARN, or --spot. AWS documents no other way to get these nodes."
        if not self.image and self._region() not in _IMAGE_ACCOUNTS:
            yield f"--region: give one of {', '.join(_IMAGE_ACCOUNTS)}. Elsewhere, name the image with --image."
        if len(self._environment()) > 100 or any(len(text) > 512 for pair in self.env.items() for text in pair):
            yield "--env: SageMaker takes 100 variables, the plan's included, of up to 512 characters each."
        flags = self.script[1::2]
        is_paired = len(self.script) % 2 and all(re.fullmatch(r"--(?!sagemaker_)[\w-]{2,200}", flag) for flag in flags)
        if not re.fullmatch(r"[\w./-]{1,250}\.py", self.script[0]):
            yield "SCRIPT: SageMaker runs a .py file, whose path has only letters, digits and _./- in it."
        elif not (is_paired and len(set(flags)) == len(flags) <= 90):
            yield "SCRIPT: SageMaker takes distinct arguments in the form --name value."
        elif any(len(json.dumps(value)) > 2500 for value in self._arguments().values()):
            yield "SCRIPT: SageMaker takes arguments of up to 2,500 characters."
