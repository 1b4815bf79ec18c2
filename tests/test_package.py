"""The package as it is installed outside the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import ROOT, gpuyard as command, gpuyard_process

STACK = "eks-b200-training"


def run(*arguments, **options):
    done = subprocess.run(arguments, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@pytest.mark.bench
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installed_it_rehearses_from_an_empty_folder(tmp_path, way):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=ignored)
    if way == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, source)
        target = str(next(tmp_path.glob("*.whl")))
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
            run(*git, *arguments)
        target = f"git+{source.as_uri()}"
    # uv's environments have no pip, which Pulumi expects.
    if way == "wheel":
        run(sys.executable, "-m", "uv", "venv", "--no-cache", "--python", sys.executable, tmp_path / "env")
    else:
        venv.create(tmp_path / "env")
    site, python = next((tmp_path / "env").glob("lib/*/site-packages")), tmp_path / "env/bin/python"
    before = set(site.iterdir())
    run(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", target)
    added = {path.name for path in set(site.iterdir()) - before} - {"__pycache__"}
    assert sorted(name.partition("-")[0] for name in added) == ["gpuyard", "gpuyard"]
    assert (site / "gpuyard/py.typed").exists()
    # Its dependencies are borrowed from this environment, to spare a download.
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        is_left_out = "gpuyard" in path.name or (way, path.name.partition("-")[0]) == ("wheel", "pip")
        if not (is_left_out or (site / path.name).exists()):
            (site / path.name).symlink_to(path)
    pip = subprocess.run([python, "-m", "pip"], capture_output=True, text=True)
    assert ("No module named pip" in pip.stderr) == (way == "wheel")
    shutil.rmtree(source)

    installed, empty = tmp_path / "env/bin/gpuyard", tmp_path / "empty"
    empty.mkdir()
    if way == "git":
        run(installed, "init", ".", "--name", "ours", cwd=empty)
        assert (empty / "requirements.txt").read_text().startswith(f"gpuyard[rehearse] @ {target}@")
    script = "pulumi up --yes --skip-preview >&2 && pulumi stack output --json"
    outputs = json.loads(run(installed, "rehearse", STACK, "--", "sh", "-c", script, cwd=empty))
    assert outputs["validation"]["status"] == "passed"


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "__main__.py").write_text("mine")
    result = command("init", tmp_path)
    assert (result.exit_code, [path.name for path in tmp_path.iterdir()]) == (2, ["__main__.py"])


def test_init_warns_of_a_requirement_that_only_this_machine_has(tmp_path):
    assert "git URL" in command("init", tmp_path).stderr
    assert "@ file://" in (tmp_path / "requirements.txt").read_text()


def test_recipe_imports_no_cloud_library():
    environment = {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = gpuyard_process("recipe", "--service", "eks", env=environment).stderr
    assert "gpuyard.recipes.resolver" in imports
    assert not {line.rpartition("|")[2].strip() for line in imports.splitlines()} & {
        "pulumi",
        "boto3",
        "kubernetes",
        "pydantic",
    }
