"""Stack files and overlays as people write them."""

import json

import pytest

from tests.support import gpuyard, overlay, write_files

STACK = """\
config:
  aws:region: us-east-2
  gpuyard:recipe:
    service: eks
    accelerator: b200
    intent: training
    data: mine
  gpuyard:pools:
    gpu: {nodes: 2}
"""
CRITERIA = {"service": "eks", "accelerator": "b200", "intent": "training"}


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text=STACK, *, criteria=CRITERIA, name="nccl-all-reduce-bw"):
        floor = {"performance": {"constraints": [{"name": name, "value": ">= 600"}]}}
        own = overlay("strict", criteria=criteria, validation=floor)
        write_files(tmp_path, {"Pulumi.yaml": {"name": "acme"}, "Pulumi.s.yaml": text, "mine/strict.yaml": own})
        return gpuyard("recipe", "--stack", "s", "--format", "json", "--values")

    return run


def test_how_it_was_saved_or_typed_changes_nothing(recipe):
    typed = STACK.replace("eks", "' EKS '").replace("b200", "B200").replace("2}", '"2"}').replace("\n", "  \r\n")
    clean, messy = recipe(), recipe(typed.encode("utf-8-sig"))
    assert (messy.exit_code, messy.stderr, messy.stdout) == (0, "", clean.stdout)


def test_a_secret_is_shown_as_one_and_a_projects_own_keys_are_left_alone(recipe):
    text = STACK.replace("    data:", "    overrides: {gpu-operator: {token: {secure: abc}}}\n    data:")
    assert json.loads(recipe(f"{text}  acme:tags: []\n").stdout)["gpu-operator"]["token"] == "[secret]"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("gpuyard:expiry: {}", "Pulumi.s.yaml:10: gpuyard:expiry is outside `config:`"),
        ("  gpuyrad:iam: {}", "Write gpuyard:iam"),
        ("  expiry: {}", "acme:expiry: gpuyard does not read this"),
        ("  gpuyard:pools.gpu.nodes: 4", "config set --path"),
        ("    more: {reservation: ''}", "pools.more.reservation: it is empty"),
    ],
)
def test_a_setting_that_would_be_lost_is_refused(recipe, line, cause):
    done = recipe(f"{STACK}{line}\n")
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr


def test_a_misspelt_overlay_does_not_leave_the_lower_threshold_in_silence(recipe):
    assert "none of its overlays applies" in recipe(criteria=CRITERIA | {"accelerator": "b20"}).stderr
    assert "Did you mean 'nccl-all-reduce-bw'" in recipe(name="nccl-allreduce-bw").stderr
    assert "Did you mean 'nccl-all-reduce-bw'" in gpuyard("lint", "--data", "mine").stdout
