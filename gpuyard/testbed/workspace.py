"""A Pulumi workspace that one run has to itself.

Pulumi keeps the stack files and the selected stack by project folder, and most of its commands write to one or the
other. So each run gets a folder of its own, whose Pulumi.yaml points back at the real program.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pulumi import automation as auto

from gpuyard.errors import InputError
from gpuyard.project.files import Project
from gpuyard.project.state import pulumi_command

# Inside the project, so that Pulumi still records the commit with each update.
_RUNS = Path(".gpuyard/runs")


@contextmanager
def private_workspace(project: Project) -> Iterator[auto.LocalWorkspace]:
    """A temporary workspace. Its stack files are in its `work_dir`, which is deleted when the block ends."""
    if not shutil.which("pulumi"):
        raise InputError("The pulumi command is not on PATH. Install the Pulumi CLI.")
    try:
        (project.root / _RUNS).mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=project.root / _RUNS)
    except OSError as error:
        raise InputError(f"{project.root / _RUNS} cannot be written: {error.strerror}.") from None
    with scratch as folder:
        # JSON is YAML in which no text can be read as a number.
        settings = json.dumps(_anchored_settings(project), ensure_ascii=False, default=str)
        Path(folder, "Pulumi.yaml").write_text(settings, encoding="utf-8")
        yield auto.LocalWorkspace(work_dir=folder, env_vars=_anchored_environment(project.root))


def _anchored_settings(project: Project) -> dict[str, Any]:
    """Pulumi.yaml, with each path made absolute."""
    settings, root = project.settings, project.root
    settings.pop("stackConfigDir", None)
    settings["main"] = str(root / settings.get("main", "."))
    runtime = settings.get("runtime")
    options = (runtime.get("options") or {}) if isinstance(runtime, dict) else {}
    if options.get("virtualenv"):
        options["virtualenv"] = str(root / options["virtualenv"])
    for plugins in (settings.get("plugins") or {}).values():
        for plugin in plugins or []:
            plugin["path"] = str(root / plugin.get("path", "."))
    for name, source in (settings.get("packages") or {}).items():
        if isinstance(source, str) and source.startswith("."):
            settings["packages"][name] = str(root / source)
    return settings


def _anchored_environment(root: Path) -> dict[str, str]:
    """Pulumi's environment variables that contain paths, made absolute because Pulumi runs in another folder."""
    names = ("PULUMI_HOME", "PULUMI_CONFIG_PASSPHRASE_FILE")
    environment = {name: str(root / os.environ[name]) for name in names if os.environ.get(name)}
    with suppress(InputError):  # The next command reports the error, and `down` can sweep without a backend.
        scheme, _, path = json.loads(pulumi_command("whoami", "--json", f"--cwd={root}"))["url"].partition("://")
        if scheme == "file" and not path.startswith(("/", "~")):
            environment["PULUMI_BACKEND_URL"] = f"file://{root}/{path}"
    return environment
