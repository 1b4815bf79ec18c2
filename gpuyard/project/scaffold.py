"""Write a small Pulumi project that depends on the installed package."""

import json
import os
from importlib.metadata import distribution
from pathlib import Path

import yaml

from gpuyard import __version__
from gpuyard.errors import InputError, suggest
from gpuyard.project.files import Project

_SHIPPED = Path(__file__).parents[1] / "stacks"


def scaffold(folder: Path, stack: str, name: str = "gpuyard") -> Project:
    """Create a project from a shipped stack. No file is overwritten, and an existing .gitignore is appended to."""
    stacks = {path.name.split(".")[1]: path for path in _SHIPPED.glob("Pulumi.*.yaml")}
    if stack not in stacks:
        raise InputError(f"There is no shipped stack {stack!r}. {suggest(stack, stacks)}")
    runtime = {"name": "python", "options": {"virtualenv": ".venv"}}
    files = {
        "Pulumi.yaml": yaml.safe_dump({"name": name, "runtime": runtime, "stackConfigDir": "stacks"}, sort_keys=False),
        "__main__.py": "import gpuyard\n\ngpuyard.run()\n",
        "requirements.txt": f"{_requirement(stack)}\n",
        ".gitignore": ".venv/\n.gpuyard/\n__pycache__/\nPulumi.testbed-*.yaml\n",
        f"stacks/{stacks[stack].name}": stacks[stack].read_text(encoding="utf-8"),
    }
    if taken := [str(folder / file) for file in files if os.path.exists(folder / file) and file != ".gitignore"]:
        raise InputError(f"Nothing was written, since these exist already: {', '.join(taken)}. Choose another folder.")
    try:
        (folder / "stacks").mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            with (folder / file).open("a", encoding="utf-8") as output:
                output.write(f"\n{text}" if output.tell() else text)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}.") from None
    return Project(folder.resolve())


def _requirement(stack: str) -> str:
    """A requirement for the source that gpuyard was installed from, since the bare name may find another package."""
    extras = {"gke": "gcp,rehearse", "aks": "azure,rehearse"}.get(stack.partition("-")[0], "rehearse")
    package, checkout = f"gpuyard[{extras}]", Path(__file__).resolve().parents[2]
    origin = json.loads(distribution("gpuyard").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        return f"{package} @ {origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"
    if origin:
        return f"{package} @ {origin['url']}"
    return f"{package} @ {checkout.as_uri()}" if (checkout / "pyproject.toml").exists() else f"{package}=={__version__}"
