"""What each target would install and run in a new clone."""

import re
import shutil
import subprocess

import pytest

from tests.support import ROOT, write_files


def commands(folder, *arguments):
    for name in ("Makefile", "requirements.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    shutil.copytree(ROOT / "stacks", folder / "stacks", dirs_exist_ok=True)
    return subprocess.check_output(["make", "--dry-run", *arguments], cwd=folder, text=True)


@pytest.mark.parametrize(
    ("stack", "extras"),
    [
        ("eks-b200-training", ["rehearse"]),
        ("oke-b200-attach", ["rehearse"]),
        ("gke-b200-training", ["rehearse", "gcp"]),
        ("aks-b200-attach", ["rehearse", "azure"]),
        ("mine", ["rehearse", "gcp"]),
    ],
)
def test_a_rehearsal_installs_only_its_own_clouds_sdk(tmp_path, stack, extras):
    mine = 'config:\n  # service: aks\n  gpuyard:recipe: {service: "gke", accelerator: b200}\n'
    write_files(tmp_path, {"stacks/Pulumi.mine.yaml": mine})
    planned = commands(tmp_path, "rehearse", f"STACK={stack}")
    assert re.findall(r"--editable '\.\[(\w+)]'", planned) == extras
    assert "--requirement" not in planned


@pytest.mark.parametrize("target", ["venv", "check", "test"])
def test_the_others_install_everything(tmp_path, target):
    assert "--requirement requirements.txt" in commands(tmp_path, target)


@pytest.mark.parametrize(("target", "selection"), [("check", ['"not bench"']), ("test", [])])
def test_check_is_test_without_the_bench(tmp_path, target, selection):
    planned = commands(tmp_path, target)
    assert all(f"/{tool}" in planned for tool in ("ruff check", "ruff format --check", "lint-imports", "pyright"))
    (tests,) = [line for line in planned.splitlines() if "bin/pytest " in line]
    assert tests.split(" -m ")[1:] == selection
