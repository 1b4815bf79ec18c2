"""Files and paths of any size get a clear refusal, in bounded memory."""

import json
import resource

import pytest

from gpuyard.errors import InputError
from gpuyard.testing.mocks import declare_stack
from gpuyard.topology.reading import read_nodes
from tests.support import edited, gpuyard, gpuyard_process, overlay, shipped, write_files

PLAN = ["plan", "--nodes", "2", "--sequence", "8k", "--model"]
VALIDATE = ["status", "--kubeconfig"]
LONG = "x" * 300


def refusal_in_a_gibibyte(*arguments):
    done = gpuyard_process(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)))
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (2, "", False), done.stderr
    return done.stderr


@pytest.mark.parametrize("command", [PLAN, ["topology"], VALIDATE], ids=lambda command: command[0])
def test_a_file_of_two_gibibytes(tmp_path, command):
    with (tmp_path / "large.json").open("wb") as file:
        file.truncate(2**31)
    assert "larger than the limit" in refusal_in_a_gibibyte(*command, tmp_path / "large.json")


def test_a_long_text_with_many_aliases(tmp_path):
    values = f"{{a: &a {'x' * 2**21}, b: [{'*a, ' * 2000}]}}"
    text = f"metadata: {{name: a}}\nspec:\n  componentRefs: [{{name: gpu-operator, overrides: {values}}}]\n"
    write_files(tmp_path, {"a.yaml": text})
    assert "a.yaml:3: expands past" in refusal_in_a_gibibyte("recipe", "--service", "eks", "--data", tmp_path)
    assert "expands past" in refusal_in_a_gibibyte(*VALIDATE, tmp_path / "a.yaml")


def test_a_deeply_nested_kubeconfig(tmp_path):
    write_files(tmp_path, {"config": "users: " + "[" * 500 + "]" * 500, "deeper": "users: " + "[" * 10**5})
    assert "nested deeper" in refusal_in_a_gibibyte(*VALIDATE, tmp_path / "config")
    assert "kubeconfig" in refusal_in_a_gibibyte(*VALIDATE, tmp_path / "deeper")


@pytest.mark.parametrize("path", [LONG, "é" * 200, f"{LONG}/x.json"], ids=["long", "wide", "inside"])
@pytest.mark.parametrize(
    "command",
    [
        *(PLAN, VALIDATE, ["topology"], ["init"], ["lint", "--data"], ["nccl", "parse"], ["recipe", "--stack"]),
        ["nccl", "judge", "--nodes", "2", "--min-busbw", "1", "--html"],
    ],
    ids=lambda command: " ".join(command[:2]),
)
def test_a_path_that_is_too_long(tmp_path, monkeypatch, command, path):
    monkeypatch.chdir(write_files(tmp_path, {"Pulumi.yaml": {"name": "a", "stackConfigDir": path}}))
    done = gpuyard(*command, path)
    assert (done.exit_code, done.stdout) == (2, "")


@pytest.mark.parametrize("path", [LONG, "~no-such-user/x", "a\0b"], ids=["long", "tilde", "null"])
@pytest.mark.parametrize("key", ["attach.kubeconfig", "recipe.data"])
def test_a_path_in_a_stack_file_that_leads_nowhere(key, path):
    with pytest.raises(InputError, match=key):
        declare_stack(edited(shipped("oke-b200-attach"), {key: path}))


def test_a_long_path_in_an_overlay(tmp_path):
    own = overlay("a", criteria={"service": "eks"}, componentRefs=[{"name": "gpu-operator", "valuesFile": LONG}])
    assert "is not in the catalog" in gpuyard("lint", "--data", write_files(tmp_path, {"a.yaml": own})).stdout


def test_one_document_a_line_is_not_copied_for_each_line():
    class Counted(str):
        copied = 0

        def __getitem__(self, part):
            piece = super().__getitem__(part)
            Counted.copied += len(piece)
            return piece

    text = Counted("".join(json.dumps({"metadata": {"name": f"n{number}"}}) + "\n" for number in range(1000)))
    assert len(read_nodes({"file": text})[0]) == 1000
    assert Counted.copied <= len(text)
