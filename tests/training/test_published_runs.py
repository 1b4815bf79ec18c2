"""The formulas against torchtitan's, torchao's, NVIDIA's and Google's published runs."""

import json
import re

import pytest

from gpuyard.clouds.hardware import GPUS
from gpuyard.training.forecast import forecast
from gpuyard.training.memory import Parallelism, estimate
from gpuyard.training.models import MODELS, Model
from gpuyard.training.search import Request
from tests.support import ROOT, assert_current, gpuyard

BOUNDS = {"H100 and H200": (-7, 15), "B200": (0, 30), "Tensor parallel": (0, 30), "Qwen3-32B, out of sample": (0, 20)}
# From torchtitan's pull request 1690, on H100s of 95 GiB. Nothing was fitted to these, and nothing should be.
QWEN = Model("qwen3-32b", 5120, 64, 64, 8, 25600, vocab=151936)
# GiB, by local batch, shard, tp and whether it ran eagerly.
QWEN_PEAKS = {
    (2, 8, 1, False): 81.85,
    (1, 8, 1, True): 81.47,
    (2, 8, 1, True): 89.33,
    (4, 16, 1, True): 78.48,
    (16, 8, 4, True): 70.20,
    (16, 4, 8, True): 43.45,
    (32, 4, 8, True): 70.79,
    (32, 8, 8, True): 63.27,
}
QWEN_OUT_OF_MEMORY = [(64, 4, 8), (64, 8, 8), (8, 16, 1), (16, 16, 1), (16, 32, 1), (16, 16, 2), (32, 8, 4)]


def qwen_gib(batch, shard, tp, eager=True):
    return sum(estimate(QWEN, 4096, Parallelism(shard, tp, 1, "full", batch, eager, eager)))


@pytest.fixture(scope="module")
def published(reference):
    return json.loads((reference / "training-points.json").read_text())


@pytest.fixture(scope="module")
def errors(published):
    """In percent, by kind of run."""
    found = {kind: [] for kind in BOUNDS}
    for point in (point for point in published["points"] if point["memory_calibration"]):
        keys = ("model", "gpu", "sequence", "local_batch", "checkpointing", "precision", "tp", "cp")
        flags = [f"--{key.replace('_', '-')}={point[key]}" for key in keys]
        flags += ["--eager"] * (not point["compiled"]) + ["--eager-loss"] * (point["loss"] == "eager")
        done = gpuyard("plan", *flags, "--nodes", point["gpus"] // 8, "--shard", point["fsdp"], "--format", "json")
        kind = "Tensor parallel" if point["tp"] > 1 else "B200" if point["gpu"] == "B200" else "H100 and H200"
        found[kind].append(100 * (json.loads(done.stdout)["memory_gib"] / point["peak_memory_gib"] - 1))
    found["Qwen3-32B, out of sample"] = [100 * (qwen_gib(*run) / peak - 1) for run, peak in QWEN_PEAKS.items()]
    return found


@pytest.mark.parametrize("run", QWEN_OUT_OF_MEMORY)
def test_runs_that_ran_out_of_memory_are_foreseen(run):
    assert qwen_gib(*run) > 95


@pytest.mark.parametrize("kind", BOUNDS)
def test_the_estimate_stays_within_its_bounds(errors, kind):
    low, high = BOUNDS[kind]
    assert low <= min(errors[kind]) <= max(errors[kind]) <= high


def test_the_error_table_is_current(errors):
    page = ROOT / "docs/training.md"
    rows = "".join(
        f"| {kind} | {len(found)} | {min(found):+.1f}% | {max(found):+.1f}% |\n" for kind, found in errors.items()
    )
    text, tables = re.subn(r"(?<=Highest error \|\n\|---\|---\|---\|---\|\n)(\|.*\n)*", rows, page.read_text())
    assert tables == 1
    assert_current(page, text)


def test_the_named_models_have_their_published_sizes(published):
    assert {name: model.parameters for name, model in MODELS.items()} == {
        name: shape["parameters"] for name, shape in published["models"].items()
    }


def test_published_speeds_fall_inside_the_forecast(published):
    timed = [point for point in published["points"] if point["tokens_per_s_per_gpu"] and point["gpu"].lower() in GPUS]
    assert timed
    for point in timed:
        gpu = GPUS[point["gpu"].lower()]
        request = Request(MODELS[point["model"]], gpu, point["gpus"] // gpu.per_node, point["sequence"])
        slow, fast = forecast(request, point["precision"] or "fp8", 10**9).tokens_per_second_per_gpu
        assert slow <= point["tokens_per_s_per_gpu"] <= fast, point["id"]
