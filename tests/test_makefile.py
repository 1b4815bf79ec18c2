"""What each target would install and run in a new clone."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

from tests.support import ROOT, write_files


def commands(folder, *arguments):
    for name in ("Makefile", "requirements.txt", "requirements-dev.txt", "pyproject.toml"):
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
@pytest.mark.parametrize("target", ["venv", "rehearse"])
def test_a_stack_gets_only_its_own_clouds_sdk(tmp_path, target, stack, extras):
    mine = 'config:\n  # service: aks\n  gpuyard:recipe: {service: "gke", accelerator: b200}\n'
    write_files(tmp_path, {"stacks/Pulumi.mine.yaml": mine})
    planned = commands(tmp_path, target, f"STACK={stack}")
    assert re.findall(r"--editable '\.\[(\w+)]'", planned) == extras
    assert "--requirement" not in planned


def test_what_pulumi_itself_would_install_has_no_other_clouds_sdk():
    assert re.findall(r"(?m)^pulumi-([\w-]+)", (ROOT / "requirements.txt").read_text()) == ["aws", "kubernetes"]


def test_every_library_that_the_source_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [
        *project["dependencies"],
        *(item for extra in project["optional-dependencies"].values() for item in extra),
    ]
    # Each of these is a part of one that is declared.
    declared = {re.match(r"[\w-]+", item)[0] for item in wanted} | {"botocore", "pydantic-core", "grpcio"}
    paths = [path for folder in ("gpuyard", "stacks", "components") for path in ROOT.glob(f"{folder}/**/*.py")]
    imports = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    names = [node.module for node in imports if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in imports if isinstance(node, ast.Import) for alias in node.names]
    providers = packages_distributions()
    for module in {name.partition(".")[0] for name in names} - {"gpuyard", *sys.stdlib_module_names}:
        assert declared & {name.lower().replace("_", "-") for name in providers[module]}, module
