"""The checks that run in a test pod beside the all-reduce. Each is a name, a command and a reader."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.nccl.log import read_runs
from gpuyard.validation.nccl.run import Run
from gpuyard.validation.nodes.gpu_health import TAGS, read_report

Value = TypeVar("Value")
Phase = Literal["before", "together", "after"]
"""On each node before the all-reduce; on the launcher right after it; on each node at the end."""
_SECTION = re.compile(r"(?ms)^gpuyard-begin: (\S+)\n(.*?)(?:^gpuyard-end: \1 (\d+)$|\Z)")
_GIB = 2**30
SECOND_TRY = "gpuyard: trying again"


class LogSection(NamedTuple):
    text: str
    status: int | None
    """None if the pod ended in the middle of the check."""


@dataclass(frozen=True)
class PodCheck(Generic[Value]):
    name: str
    phase: Phase
    command: Callable[[GateSpec], str | None]
    """Bash, which may use pod.sh's functions. None where the check does not apply."""
    read: Callable[[LogSection], Value]


def split_log(log: str) -> tuple[str, dict[str, LogSection]]:
    """The all-reduce's own lines, and each check's by name."""
    sections = {match[1]: LogSection(match[2], int(match[3]) if match[3] else None) for match in _SECTION.finditer(log)}
    return _SECTION.sub("", log), sections


def _gpu_command(_: GateSpec) -> str:
    # Lines that are no XML are nvidia-smi's own errors.
    return "settled_gpus | grep -E " + shlex.quote(f"^[^<]+$|</?({'|'.join(TAGS)})[ >]")


def _two_sizes(largest: int) -> str:
    """Two rows give four readings, so that one unlucky moment blames no node."""
    return f'"$binary" -b {largest // 2} -e {largest} -f 2 -g 1 -c 1 -n 10'


def _on_this_node(spec: GateSpec, largest: int) -> str:
    return f"{'NCCL_MNNVL_ENABLE=0 ' if spec.racks else ''}on_this_node {_two_sizes(largest)}"


def _in_node(spec: GateSpec) -> str | None:
    """An all-reduce inside the node. Skipped if nodes are tested alone, since that is then the main run."""
    applies = spec.crosses_fabric and spec.gpus_per_node > 1
    return _on_this_node(spec, spec.hardware.largest_bytes) if applies else None


def _own_fabric(spec: GateSpec) -> str | None:
    without_nvlink = "NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 NCCL_NVLS_ENABLE=0"
    size, applies = min(_GIB, spec.hardware.largest_bytes), spec.needs_fabric and spec.gpus_per_node > 1
    return f"{without_nvlink} {_on_this_node(spec, size)}" if applies else None


def _rails(spec: GateSpec) -> str | None:
    """One group for each GPU index, timed by the slowest (-a 3). Racks get a whole run over the adapters instead."""
    gpus, size = spec.gpus_per_node, min(_GIB, spec.hardware.largest_bytes)
    applies = _in_node(spec) and gpus.bit_count() == 1 and not spec.racks
    return f"NCCL_TESTS_SPLIT_MASK={gpus - 1:#x} on_all_nodes {_two_sizes(size)} -a 3" if applies else None


def _mounts(spec: GateSpec) -> str | None:
    tests = [f"try_mount {shlex.quote(mount.path)} {'read' if mount.read_only else 'write'}" for mount in spec.mounts]
    return "; ".join(tests) or None


def _read_run(section: LogSection) -> Run | None:
    """The last try, with the wrong values of every try. None if the gate's deadline cut the check short."""
    *earlier, run = (next(read_runs(text.splitlines()), Run()) for text in section.text.split(SECOND_TRY))
    run.wrong_rows += sum(other.wrong_rows for other in earlier)
    if section.status is None and not run.wrong_rows:
        return None
    if section.status == 124:
        run.evidence.signatures.setdefault("hang", "it was stopped at its time limit")
    return run


def _read_parameters(section: LogSection) -> dict[str, str]:
    pairs = re.findall(r'(?m)^(\w+): "?(.*?)"?$', section.text) if section.status == 0 else []
    return {f"NVreg_{name}": value for name, value in pairs}


GPUS_BEFORE = PodCheck("gpus", "before", _gpu_command, lambda section: read_report(section.text))
GPUS_AFTER = PodCheck("gpus_after", "after", _gpu_command, GPUS_BEFORE.read)
NVLINKS = PodCheck(
    "nvlinks",
    "after",
    lambda spec: "timeout 60 nvidia-smi nvlink -s" if spec.gpus_per_node > 1 else None,
    lambda section: section.text,
)
MODULE_PARAMETERS = PodCheck(
    "module_parameters", "before", lambda _: "cat /proc/driver/nvidia/params", _read_parameters
)
IN_NODE = PodCheck("in_node", "before", _in_node, _read_run)
OWN_FABRIC = PodCheck("own_fabric", "before", _own_fabric, _read_run)
RAILS = PodCheck("rails", "together", _rails, _read_run)
MOUNTS = PodCheck("mounts", "before", _mounts, lambda section: section.text.splitlines())
CHANNEL = PodCheck(
    "channel",
    "before",
    lambda spec: "test -e /dev/nvidia-caps-imex-channels/channel0" if spec.racks else None,
    lambda section: section.status,
)

POD_CHECKS = (GPUS_BEFORE, CHANNEL, MOUNTS, MODULE_PARAMETERS, IN_NODE, OWN_FABRIC, RAILS, GPUS_AFTER, NVLINKS)


def check_variables(spec: GateSpec, checks: tuple[PodCheck, ...]) -> dict[str, str]:
    """The environment variables that tell pod.sh to run these checks."""
    commands = [(check, command) for check in checks if (command := check.command(spec))]
    phases = {
        f"GPUYARD_{phase.upper()}": " ".join(check.name for check, _ in commands if check.phase == phase)
        for phase in ("before", "together", "after")
    }
    return phases | {f"GPUYARD_CHECK_{check.name}": command for check, command in commands}
