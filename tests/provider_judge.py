"""Ask the real Terraform providers, which Pulumi's wrap, whether they accept the inputs in an exported state.

It translates each resource to Terraform's JSON, and has OpenTofu plan them, offline.
"""

import json
import re
import subprocess

# From conda-forge. They lag behind Pulumi's SDKs: if a new input is refused as unknown, suspect that first.
from tests.support import plain_properties

PACKAGES = ("opentofu=1.11.5", "terraform-provider-aws=6.46.0", "terraform-provider-google=7.33.0")

_PROVIDERS = {"aws": "aws", "gcp": "google"}
_SKIPS = ("skip_credentials_validation", "skip_metadata_api_check", "skip_requesting_account_id")
_SETTINGS = {
    "aws": {
        "region": "us-east-2",
        "access_key": "testing",
        "secret_key": "testing",
        "max_retries": 1,
        "s3_use_path_style": True,
        **dict.fromkeys(_SKIPS, True),
    },
    "google": {"project": "rehearsal", "region": "us-central1", "access_token": "testing"},
}
# Terraform's name for any other type is PROVIDER_module_kind, as aws_autoscaling_schedule, or else PROVIDER_kind.
_IRREGULAR_TYPES = {
    "aws:autoscaling/tag:Tag": "aws_autoscaling_group_tag",
    "gcp:projects/iAMMember:IAMMember": "google_project_iam_member",
    "gcp:serviceaccount/account:Account": "google_service_account",
}
# Pulumi makes one value of a list that can hold only one, and Terraform's schema does not show that limit.
_FLATTENED = {"aws:fsx/lustreFileSystem:LustreFileSystem": "subnetIds"}


class _Untranslatable(Exception):
    """An input that has no place in the provider's schema."""


def cloud_resources(state):
    """The AWS and Google resources in the text of `pulumi stack export --show-secrets`."""
    resources = json.loads(state)["deployment"]["resources"]
    return [item for item in resources if item["type"].partition(":")[0] in _PROVIDERS]


class Judge:
    """One provider under OpenTofu, which inherits no variable and can reach only a closed loopback port."""

    def __init__(self, package, prefix, folder, closed_port):
        self._provider, self._tofu, self._folder = _PROVIDERS[package], prefix / "bin/tofu", folder
        binaries = list(prefix.glob(f"plugins/*/hashicorp/{self._provider}/*/*/terraform-provider-*"))
        assert len(binaries) == 1, f"{prefix} should hold one terraform-provider-{self._provider}"
        # An override spares `tofu init`, which would ask a registry.
        override = f'"hashicorp/{self._provider}" = {json.dumps(str(binaries[0].parent))}'
        (folder / "tofurc").write_text(f"provider_installation {{\ndev_overrides {{\n{override}\n}}\n}}\n")
        nowhere = f"127.0.0.1:{closed_port}"
        self._environment = {
            "HOME": str(folder),
            "TF_CLI_CONFIG_FILE": str(folder / "tofurc"),
            "CHECKPOINT_DISABLE": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "GCE_METADATA_HOST": nowhere,
            **dict.fromkeys(("AWS_ENDPOINT_URL", "HTTPS_PROXY", "HTTP_PROXY"), f"http://{nowhere}"),
        }
        done = self._run({}, "providers", "schema", "-json")
        assert done.returncode == 0, done.stderr
        (schema,) = json.loads(done.stdout)["provider_schemas"].values()
        self._schemas = schema["resource_schemas"]

    def refusals(self, resources):
        """One line for each. A plan validates every input, and then runs each resource's checks across fields."""
        assert resources, "there is nothing to judge"
        bodies, refusals = {}, []
        for number, resource in enumerate(resources):
            kind = self._terraform_type(resource["type"])
            label = re.sub(r"[^\w-]", "_", f"r{number}_{resource['urn'].rpartition('::')[2]}")
            try:
                body = _block(_declared_inputs(resource), self._schemas[kind]["block"])
            except _Untranslatable as error:
                refusals.append(f"{kind}.{label}: {error}")
            else:
                bodies.setdefault(kind, {})[label] = body

        done = self._run(bodies, "plan", "-json", "-input=false", "-lock=false", "-refresh=false")
        events = list(map(json.loads, done.stdout.splitlines()))
        refusals += [
            " ".join(f"{said.get('address', 'config')}: {said['summary']}. {said['detail']}".split())
            for event in events
            if (said := event.get("diagnostic")) and said["severity"] == "error"
        ]
        planned = sum(event["type"] == "planned_change" for event in events)
        assert refusals or (done.returncode, planned) == (0, len(resources)), done.stdout + done.stderr
        return refusals

    def _terraform_type(self, token):
        _, module, kind = token.split(":")
        guesses = (f"{self._provider}_{module.partition('/')[0]}_{_snake(kind)}", f"{self._provider}_{_snake(kind)}")
        found = [name for name in (_IRREGULAR_TYPES.get(token), *guesses) if name in self._schemas]
        assert found, f"Terraform's name for {token} is not known: add it to _IRREGULAR_TYPES"
        return found[0]

    def _run(self, bodies, *arguments):
        config = {"provider": {self._provider: _SETTINGS[self._provider]}, **({"resource": bodies} if bodies else {})}
        (self._folder / "main.tf.json").write_text(json.dumps(config, indent=1))
        command = [self._tofu, *arguments]
        return subprocess.run(command, cwd=self._folder, env=self._environment, capture_output=True, text=True)


def _declared_inputs(resource):
    """The stand-in stores a generated name beside its prefix, and the provider takes only one of the two."""
    inputs = plain_properties(resource.get("inputs", {}))
    if single := _FLATTENED.get(resource["type"]):
        inputs[single] = [inputs[single]]
    return {key: value for key, value in inputs.items() if f"{key}Prefix" not in inputs}


def _block(inputs, schema):
    attributes, blocks, body = schema.get("attributes", {}), schema.get("block_types", {}), {}
    for key, value in inputs.items():
        name = _field(key, attributes | blocks)
        if name in attributes:
            body[name] = _attribute(value, attributes[name].get("type"))
        else:
            body[name] = [_block(item, blocks[name]["block"]) for item in _objects(value)]
    return body


def _attribute(value, kind):
    match kind:
        case ["list" | "set", ["object", fields]]:
            # Some lists of blocks are declared as attributes, and those must name every field.
            given = [{_field(key, fields): inner for key, inner in item.items()} for item in _objects(value)]
            return [
                {name: _attribute(item[name], fields[name]) if name in item else None for name in fields}
                for item in given
            ]
    return _literal(value)


def _objects(value):
    """Pulumi flattens a list that can hold only one object."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in items):
        raise _Untranslatable(f"the provider expects a block in place of {value!r}")
    return items


def _field(key, names):
    """Pulumi makes the name of a list plural."""
    name = _snake(key)
    for candidate in (name, name.removesuffix("s"), name.removesuffix("es"), re.sub("ies$", "y", name)):
        if candidate in names:
            return candidate
    raise _Untranslatable(f"the provider has no input {key}")


def _literal(value):
    """Terraform reads every string and map key as a template."""
    if isinstance(value, dict):
        return {_literal(key): _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_literal, value))
    return value.replace("${", "$${").replace("%{", "%%{") if isinstance(value, str) else value


def _snake(name):
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
