"""A scratch copy of the project, and an environment from which no real account can be reached."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

import yaml

from gpuyard.project.files import Project
from gpuyard.stacks.conventions import SIMULATED_VARIABLE
from gpuyard.support.files import read_text

SECRET_PLACEHOLDER = "secret-not-read-in-rehearsal"

_NOT_COPIED = {".git", ".gpuyard", ".pulumi", "node_modules", ".pytest_cache", ".ruff_cache", ".hypothesis"}
# Each of these keys would send Pulumi to a real backend, key service or ESC environment.
_REMOTE_KEYS = ("backend", "secretsprovider", "encryptedkey", "encryptionsalt", "environment", "plugins")
_CREDENTIAL_PREFIXES = (
    "AWS_",
    "PULUMI_",
    "GOOGLE_",
    "CLOUDSDK_",
    "GCLOUD_",
    "AZURE_",
    "ARM_",
    "OCI_",
    "KUBE",
    "HELM_",
    "XDG_",
    "BOTO_",
    "GPUYARD_DELETE_",
    "OTEL_",
)

# Pulumi asks pip which plugins the program needs. A rehearsal needs none, and a venv that uv made has no pip.
_PIP_MODULE = """\
import sys

if sys.argv[1:2] != ["list"]:
    sys.exit("In a rehearsal, Pulumi cannot install packages.")
print("[]")
"""
_PULUMI_COMMAND = """\
#!/bin/sh
export PYTHONPATH={modules}"${{PYTHONPATH:+:$PYTHONPATH}}"
exec {pulumi} "$@"
"""


def copy_project(source: Project, target: Path) -> Project:
    def left_out(folder: str, names: list[str]) -> list[str]:
        return [
            name
            for name in names
            if name in _NOT_COPIED or Path(folder, name, "pyvenv.cfg").exists() or Path(folder, name) == target.parent
        ]

    shutil.copytree(source.root, target, symlinks=True, ignore=left_out)
    # Written afresh, since a link in the copy could lead back to the original.
    settings = {key: value for key, value in source.settings.items() if key not in _REMOTE_KEYS}
    in_venv = sys.prefix != sys.base_prefix
    settings["runtime"] = {"name": "python", "options": {"virtualenv": sys.prefix} if in_venv else {}}
    settings["stackConfigDir"] = folder = "stacks" if not (target / "stacks").is_symlink() else "rehearsal-stacks"
    (target / folder).mkdir(exist_ok=True)
    _write(target / "Pulumi.yaml", yaml.safe_dump(settings, sort_keys=False))
    for file in source.stack_folder.glob("Pulumi.*.yaml"):
        _write(target / folder / file.name, _without_remotes(read_text(file, file.name)))
    return Project(target)


def _write(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)
    path.write_text(text, encoding="utf-8")


def _is_chart_values(key: yaml.Node, value: yaml.Node) -> bool:
    """Several charts have a mapping named webhook. The watch's is a URL, or a secret."""
    is_mapping = isinstance(value, yaml.MappingNode) and [name.value for name, _ in value.value] != ["secure"]
    return key.value == "webhook" and is_mapping


def _without_remotes(text: str) -> str:
    """Edits YAML nodes, so that every scalar stays as it was typed: an unquoted 1.30 must still be caught."""

    def strip_secrets(node: yaml.Node) -> yaml.Node:
        if isinstance(node, yaml.MappingNode):
            if [key.value for key, _ in node.value] == ["secure"]:
                return yaml.ScalarNode("tag:yaml.org,2002:str", SECRET_PLACEHOLDER)
            kept = [
                (key, value)
                for key, value in node.value
                if key.value not in ("aws:profile", "webhook") or _is_chart_values(key, value)
            ]
            node.value = [(key, strip_secrets(value)) for key, value in kept]
        elif isinstance(node, yaml.SequenceNode):
            node.value = list(map(strip_secrets, node.value))
        return node

    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError:
        return ""  # Another stack's broken file. The chosen stack's file was read before the copy began.
    if not isinstance(root, yaml.MappingNode):
        return ""
    root.value = [(key, strip_secrets(value)) for key, value in root.value if key.value not in _REMOTE_KEYS]
    return yaml.serialize(root, allow_unicode=True)


def sealed_environment(
    folder: Path, tools: Path, providers: Mapping[str, int], scripts: Mapping[str, str], dead_port: int
) -> dict[str, str]:
    """Environment variables that block access to every real cloud, whether or not the cloud has a stand-in."""
    commands = _commands(folder, tools, scripts)
    for name in ("home", "state", "tmp"):
        (folder / name).mkdir()
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_CREDENTIAL_PREFIXES) and not name.upper().endswith("_PROXY")
    }
    # Any remaining request to another host goes to a proxy on a closed port.
    closed = f"http://127.0.0.1:{dead_port}"
    proxies = {"HTTP_PROXY": closed, "HTTPS_PROXY": closed, "NO_PROXY": "127.0.0.1,localhost"}
    return {
        **inherited,
        **proxies,
        **{name.lower(): value for name, value in proxies.items()},
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"), "testing"),
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": closed,
        "HOME": str(folder / "home"),
        "TMPDIR": str(folder / "tmp"),
        "KUBECONFIG": str(folder / "home" / "kubeconfig"),
        "PATH": os.pathsep.join([str(commands), str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
        "PULUMI_HOME": str(folder / "home" / ".pulumi"),
        # Writes are then atomic, as on S3. A killed run can leave the metadata beside a state file empty.
        "PULUMI_BACKEND_URL": f"{(folder / 'state').as_uri()}?metadata=skip",
        "PULUMI_CONFIG_PASSPHRASE": "rehearsal",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PULUMI_IGNORE_AMBIENT_PLUGINS": "true",
        "PULUMI_DEBUG_COMMANDS": "true",
        "PULUMI_DEBUG_PROVIDERS": ",".join(f"{name}:{port}" for name, port in providers.items()),
        **({} if sys.prefix != sys.base_prefix else {"PULUMI_PYTHON_CMD": sys.executable}),
        SIMULATED_VARIABLE: "1",
    }


def _commands(folder: Path, tools: Path, given: Mapping[str, str]) -> Path:
    commands, modules = folder / "bin", folder / "modules"
    commands.mkdir()
    (modules / "pip").mkdir(parents=True)
    (modules / "pip/__init__.py").touch()
    (modules / "pip/__main__.py").write_text(_PIP_MODULE)
    scripts = {
        "pulumi": _PULUMI_COMMAND.format(modules=shlex.quote(str(modules)), pulumi=shlex.quote(str(tools / "pulumi"))),
        "kubectl": f'#!/bin/sh\nexec {shlex.quote(str(tools / "kubectl"))} "$@"\n',
        **given,
        "gpuyard": f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m gpuyard "$@"\n',
    }
    for name, text in scripts.items():
        (commands / name).write_text(text)
        (commands / name).chmod(0o755)
    return commands
