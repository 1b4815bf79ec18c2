import copy
import json
import os
import signal
import subprocess
import sys
import threading
from functools import reduce
from pathlib import Path

import psutil
import yaml
from click.testing import CliRunner

from gpuyard.cli.main import main
from gpuyard.errors import ConsentNeeded
from gpuyard.project.files import Project
from gpuyard.project.state import revealed
from gpuyard.validation.health import PoolHealth
from gpuyard.validation.model.verdict import Verdict

ROOT = Path(__file__).parent.parent
LINTERS = ("actionlint=1.7", "shellcheck=0.11")
REMOVE = object()
KUBECONFIG = {
    "current-context": "lab",
    "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in ("lab", "production")],
    "clusters": [{"name": name, "cluster": {"server": "https://127.0.0.1:1"}} for name in ("lab", "production")],
    "users": [{"name": name, "user": {"token": f"{name}-token"}} for name in ("lab", "production")],
}
ATTACH = {"attach.kubeconfig": json.dumps(KUBECONFIG), "recipe.service": "any", "pools.gpu.selector": {"pool": "lab"}}


def gpuyard(*arguments, input=None):
    """In this process."""
    return CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)


def gpuyard_process(*arguments, cwd=ROOT, **options):
    command = [sys.executable, "-m", "gpuyard", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)


def processes_under(folder):
    return [item.pid for item in psutil.process_iter(["cwd"]) if Path(item.info["cwd"] or "/").is_relative_to(folder)]


def assert_current(path, text):
    """For generated files. `make docs` rewrites them."""
    if os.environ.get("GPUYARD_UPDATE"):
        path.write_text(text)
    assert path.read_text() == text, f"{path.relative_to(ROOT)} is stale: run `make docs`"


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else yaml.safe_dump(content, sort_keys=False)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def overlay(name, kind="RecipeMetadata", **spec):
    return {"kind": kind, "apiVersion": "aicr.run/v1beta1", "metadata": {"name": name}, "spec": spec}


def chart(name, **fields):
    return {"name": name, "type": "Helm", "source": "https://charts.example.com", "version": "1.0.0", **fields}


def small_catalog(folder, *overlays, files=None):
    """With an empty root, unless one is given."""
    documents = {f"overlays/{item['metadata']['name']}.yaml": item for item in (overlay("base"), *overlays)}
    return write_files(folder, documents | (files or {}))


def plain_properties(stored):
    """A resource's inputs or outputs in state, without secret wrappers, nulls and Pulumi's own keys."""

    def kept(entries):
        return {key: value for key, value in entries.items() if value is not None and not key.startswith("__")}

    return json.loads(json.dumps(revealed(stored)), object_hook=kept)


def codes(verdict):
    return [reason.code for reason in verdict.reasons]


def shipped(stack):
    return Project(ROOT).stack_config(stack)


def edited(config, edits=None):
    """Edits are by dotted path."""
    config = copy.deepcopy(config)
    for path, value in (edits or {}).items():
        first, *rest = path.split(".")
        *parents, last = [first if ":" in first else f"gpuyard:{first}", *rest]
        holder = reduce(lambda tree, key: tree.setdefault(key, {}), parents, config)
        if value is REMOVE:
            holder.pop(last, None)
        else:
            holder[last] = copy.deepcopy(value)
    return config


def up(bench, *settings, flags=(), ok=True):
    bench.configure([f"gpuyard:{setting}" for setting in settings])
    operation = bench.pulumi("up", *flags)
    assert operation.ok == ok, operation.output
    assert "Traceback" not in operation.output, operation.output
    return operation


def assert_passed(bench, *, fabric_measured):
    verdict = bench.outputs()["validation"]
    assert (verdict["status"], verdict["fabric_measured"]) == ("passed", fabric_measured)
    assert {check["status"] for check in verdict["checks"]} == {"passed"}


def interrupted_up(bench, is_last):
    """Press Ctrl-C once the account has made the first change that `is_last` accepts. True if it came to that."""
    pressed, heard = threading.Event(), threading.Event()

    def press(action, resource):
        if not pressed.is_set() and is_last(action, resource):
            pressed.set()
            process.send_signal(signal.SIGINT)
            heard.wait(2)

    bench.account.observers.append(press)
    command = ["pulumi", "up", "--yes", "--skip-preview", "--non-interactive"]
    with bench.start(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True) as process:
        for line in process.stdout:
            if "cancelling" in line:
                heard.set()
        process.wait()
    bench.account.observers.remove(press)
    return pressed.is_set()


def consent(bench, refusal):
    (command,) = {
        line.strip() for error in refusal.errors for line in error.splitlines() if "config set allowRestart" in line
    }
    assert bench.run(*command.split()).returncode == 0


def instances(bench):
    return [machine.provider_id.rpartition("/")[2] for machine in bench.account.fleet.gpu_machines]


def guard_refusal(before, declare, edits=None, **options):
    """What the guard says to `declare(edits)` after the program `before`, or None."""
    try:
        declare(edits, deployed=before.guard_state(), **options)
    except ConsentNeeded as refusal:
        return str(refusal)
    return None


def token_in(refusal):
    return refusal.rpartition(" ")[2]


def start_job(kube, node, name="train", namespace="default", limits=None, **spec):
    """By default it takes a whole node."""
    container = {
        "name": "train",
        "image": "x",
        "resources": {"limits": {"nvidia.com/gpu": "8"} if limits is None else limits},
    }
    pod = {"metadata": {"name": name}, "spec": {"nodeName": node, "containers": [container], **spec}}
    return kube.create(f"/api/v1/namespaces/{namespace}/pods", pod)


def end_job(kube, name="train", namespace="default"):
    kube.delete(f"/api/v1/namespaces/{namespace}/pods/{name}", gracePeriodSeconds="0")


def jobs(kube, namespace="default"):
    """Those whose nodes are still there."""
    nodes = {node["metadata"]["name"] for node in kube.items("/api/v1/nodes")}
    pods = kube.items(f"/api/v1/namespaces/{namespace}/pods")
    return sorted(pod["metadata"]["name"] for pod in pods if pod["spec"].get("nodeName") in nodes)


def break_export(bench):
    """Make `pulumi stack export` fail for as long as the returned file exists."""
    script, switch = bench.folder / "bin/pulumi", bench.folder / "export-fails"
    line = f'[ "$1 $2" = "stack export" ] && [ -e {switch} ] && {{ echo "error: backend timed out" >&2; exit 255; }}'
    if line not in script.read_text():
        script.write_text(script.read_text().replace("\n", f"\n{line}\n", 1))
    switch.touch()
    return switch


def passed_health(_kube, spec):
    """Stands in for `read_health` where there is no cluster."""
    return PoolHealth(spec, None, {}, Verdict(status="passed"), None)
