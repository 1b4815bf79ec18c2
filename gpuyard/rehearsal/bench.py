"""The test bench: every server, the simulated account, and a scratch project that can reach only those."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpuyard.clouds.registry import definitions
from gpuyard.errors import InputError
from gpuyard.project.files import Project
from gpuyard.rehearsal.cluster.backend import KubernetesBackend
from gpuyard.rehearsal.cluster.control_plane import control_plane
from gpuyard.rehearsal.cluster.kubelet import running_kubelet
from gpuyard.rehearsal.cluster.tokens import ClusterTokens
from gpuyard.rehearsal.faults import Fault, aim
from gpuyard.rehearsal.provider import serving
from gpuyard.rehearsal.scratch import copy_project, sealed_environment
from gpuyard.rehearsal.stand_in import Rig
from gpuyard.rehearsal.supplied import has_racks, supply
from gpuyard.rehearsal.tools import tools_folder
from gpuyard.stacks.conventions import STOP_VARIABLE, Diagnostics, Stop, take_stop
from gpuyard.support import processes

# Simulated nodes are ready at once, so waiting the usual half hour for a missing one would show nothing more.
NODE_WAIT = "15s"


@dataclass
class Operation:
    """What one `pulumi` preview, up, refresh or destroy did."""

    ok: bool
    output: str
    errors: list[str] = field(default_factory=list)
    steps: list[tuple[str, str]] = field(default_factory=list)
    """The operation and URN of each resource whose operation was not `same`."""
    changes: int = 0
    stop: Stop | None = None
    program_errors: list[str] = field(default_factory=list)
    """The entries of `errors` that came from the program, and not from a provider."""


@dataclass
class Bench:
    folder: Path
    project: Project
    environment: dict[str, str]
    rig: Rig
    stand_ins: dict[str, Any]
    """Each cloud's stand-in, by service name."""
    supplied_nodes: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        rig = self.rig
        self.plane, self.kubelet, self.kubernetes, self.faults = rig.plane, rig.kubelet, rig.kubernetes, rig.faults

    def start(self, arguments: Sequence[str], **options: Any) -> Any:
        return processes.command(arguments, cwd=self.project.root, env=self.environment, **options)

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with self.start(arguments, **pipes) as process:
            stdout, stderr = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def configure(self, settings: Sequence[str], *, secret: bool = False) -> None:
        """Each setting is PATH=VALUE, as for `pulumi config set --path`."""
        flags = [f"--{'secret' if secret else 'plaintext'}={setting}" for setting in settings]
        if flags and (done := self.run("pulumi", "config", "set-all", "--path", *flags)).returncode:
            raise InputError(f"--set: {done.stderr.strip().removeprefix('error: ')}")

    def outputs(self) -> dict[str, Any]:
        return json.loads(self.run("pulumi", "stack", "output", "--json", "--show-secrets").stdout or "{}")

    def pulumi(self, action: str, *flags: str, on_line: Callable[[str], None] = lambda _: None) -> Operation:
        events = self.folder / "events.json"
        for stale in (events, self.folder / "stop"):
            stale.unlink(missing_ok=True)
        flags += () if action == "preview" else ("--yes", "--skip-preview")
        command = ["pulumi", action, "--non-interactive", "--color=never", f"--event-log={events}", *flags]
        lines = []
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with self.start(command, start_new_session=True, **pipes) as process:
            for line in process.stdout:
                lines.append(line)
                on_line(line.strip())
            operation = Operation(process.wait() == 0, "".join(lines), stop=take_stop(self.folder / "stop"))
        diagnostics = Diagnostics(operation.errors, operation.program_errors)
        for event in map(json.loads, events.read_text().splitlines() if events.exists() else []):
            if diagnostic := event.get("diagnosticEvent"):
                diagnostics.add(diagnostic.get("urn"), diagnostic["severity"], diagnostic["message"])
            elif (step := event.get("resourcePreEvent")) and step["metadata"]["op"] != "same":
                operation.steps.append((step["metadata"]["op"], step["metadata"]["urn"]))
            elif summary := event.get("summaryEvent"):
                operation.changes = sum(count for op, count in summary["resourceChanges"].items() if op != "same")
        return operation


@contextmanager
def bench(
    source: Project,
    stack: str,
    faults: Sequence[Fault] = (),
    settings: Sequence[str] = (),
    say: Callable[[str], None] = lambda _: None,
) -> Iterator[Bench]:
    """Start a bench, with the stack selected. Leaving the block stops every server and removes every file."""
    config = source.stack_config(stack)
    tools = tools_folder(say)
    say("Starting a Kubernetes control plane on loopback")
    with ExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="gpuyard-", ignore_cleanup_errors=True)))
        plane = exits.enter_context(control_plane(tools, folder / "control-plane"))
        kubelet = exits.enter_context(running_kubelet(plane))
        kubernetes = KubernetesBackend(plane)
        presence = ClusterTokens(plane, kubernetes, folder / "tokens")
        rig = Rig(folder, plane, kubelet, kubernetes, presence, list(faults), exits)
        stand_ins = {name: cloud.load(cloud.stand_in)(rig) for name, cloud in definitions().items() if cloud.stand_in}
        backends, scripts, variables = {"kubernetes": kubernetes}, {}, {STOP_VARIABLE: str(folder / "stop")}
        for stand_in in stand_ins.values():
            backends |= stand_in.providers
            scripts |= stand_in.commands
            variables |= stand_in.variables
        ports = {
            name: exits.enter_context(serving(backend, version(f"pulumi-{name}")))
            for name, backend in backends.items()
            if find_spec(f"pulumi_{name}".replace("-", "_"))
        }
        environment = sealed_environment(folder, tools, ports, scripts, exits.enter_context(processes.held_port()))
        result = Bench(folder, copy_project(source, folder / "project"), environment | variables, rig, stand_ins)
        if (done := result.run("pulumi", "stack", "init", stack.rpartition("/")[2])).returncode:
            raise InputError(done.stderr.strip().removeprefix("error: "))
        result.configure([*_defaults(config), *settings])
        config = result.project.stack_config(stack)
        aim(faults, config.get("gpuyard:pools"), has_racks=has_racks(config))
        result.configure(supply(rig, stand_ins, config))
        result.supplied_nodes = set(kubelet.machines)
        yield result


def _defaults(config: dict[str, Any]) -> Iterator[str]:
    validation = config.get("gpuyard:validation", {})
    if isinstance(validation, dict) and "nodeWait" not in validation:
        yield f"gpuyard:validation.nodeWait={NODE_WAIT}"
