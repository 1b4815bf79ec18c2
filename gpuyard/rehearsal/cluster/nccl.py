"""What the gate's pods would print on these machines. Every figure is simulated."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuyard.rehearsal.cluster.machine import Machine

# GB/s: about nine tenths of what the links allow, for one node, for two, for a ring, and for one GPU's share.
_HEALTHY_NODE, _HEALTHY_PAIR, _HEALTHY_RING, _HEALTHY_RAIL = 720.0, 675.0, 376.0, 46.0
_SLOW_NODE = 0.4
_SHARES = {"slow-node": _SLOW_NODE, "half-fabric": 0.55, "slow-adapters": _SLOW_NODE}
_HEALTHY_RACK, _ACROSS_RACKS = 830.0, 790.0
_NO_CHANNEL = (
    "NCCL WARN MNNVL (cliqueSize {}) is available but not working on this system. Check the IMEX channel "
    "configuration (/dev/nvidia-caps-imex-channels). Set NCCL_MNNVL_ENABLE=0 to ignore this issue."
)
_ERROR_802 = "Test CUDA failure common.cu:941 'system not yet initialized'"
_WITHOUT_NVLS = 0.8
_NVLS_LINE = (
    "NCCL INFO Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1 'invalid argument'. "
    "Proceeding without NVLS support."
)
_OVER_TCP = 4.0
_LATENCY_MICROSECONDS = 40


class SimulatedTest(NamedTuple):
    exit_code: int
    log: str


class RackLink(NamedTuple):
    """NVLink between nodes, in a run in which NCCL chooses to use it."""

    cliques: list[str]
    channels: list[bool]
    share: float

    @classmethod
    def of(
        cls, machines: Sequence[Machine], env: Mapping[str, str], channels: list[bool], slow_racks: Collection[str]
    ) -> "RackLink | None":
        """NCCL decides for all ranks at once, and says nothing when it decides against."""
        setting = env.get("NCCL_MNNVL_ENABLE", "2")
        is_wanted = setting == "1" or (setting != "0" and len(machines) > 1)
        is_able = all(machine.clique and "nvlink-fallback" not in machine.faults for machine in machines)
        is_slow = any(machine.clique in slow_racks or "slow-node" in machine.faults for machine in machines)
        link = cls([machine.gpu_clique for machine in machines], channels, _SLOW_NODE if is_slow else 1)
        return link if is_wanted and is_able and env.get("NCCL_CUMEM_ENABLE") != "0" else None

    def line(self, index: int, gpus: int) -> str:
        size = self.cliques.count(self.cliques[index]) * gpus
        return f"MNNVL 1 cliqueId 1 cliqueSize {size}" if self.channels[index] else _NO_CHANNEL.format(size)


def all_reduce(
    machines: Sequence[Machine],
    hosts: Sequence[str],
    gpus: int,
    largest: int,
    *,
    has_devices: bool = True,
    slow_leaves: frozenset[str] = frozenset(),
    nvlink: RackLink | None = None,
) -> list[SimulatedTest]:
    """One outcome for each pod, the launcher first."""
    on_tcp = [_is_on_tcp(machine, has_devices) for machine in machines]
    faults = {fault for machine in machines for fault in machine.faults}
    spans_nodes = len(machines) > 1
    uses_network = len(set(nvlink.cliques)) > 1 if nvlink else spans_nodes
    if nvlink and spans_nodes and not (uses_network and any(on_tcp)):
        busbw = nvlink.share * (_ACROSS_RACKS * _fabric_share(machines, slow_leaves) if uses_network else _HEALTHY_RACK)
    elif spans_nodes:
        # On links that are faster than usual, NVLink limits a pair first. With one GPU a node, a pair gains nothing.
        is_flattered = len(machines) == 2 and gpus > 1
        speed = min(1, machines[0].link_speed) if is_flattered else machines[0].link_speed
        busbw = (_HEALTHY_PAIR if is_flattered else _HEALTHY_RING) * speed
        busbw = min(_OVER_TCP, busbw / 2) if any(on_tcp) else busbw * _fabric_share(machines, slow_leaves)
    else:
        busbw = _in_node(machines[0])
    # nccl-tests lowers the largest size until three buffers of that size fit in GPU memory.
    largest = min(largest, *(int((machine.gpu_memory_gib - 1) / 3 * 2**30) for machine in machines))
    code, warning = 0, ""
    table = list(nccl_tests_log(hosts, gpus, largest, busbw, wrong="wrong-values" in faults))
    header = table[: 3 + len(hosts) * gpus]
    if not all(machine.nvswitch_is_up for machine in machines):
        code, table = 2, [f"{hosts[0]}: {_ERROR_802}"]
    elif nvlink and not all(nvlink.channels):
        code, table = 3, [*header, f"{hosts[0]}: Test NCCL failure common.cu:1102 'unhandled system error / '"]
    elif uses_network and not any(on_tcp) and not all(machine.fabric_is_open() for machine in machines):
        warning = "NCCL WARN NET/OFI Request 0x7f completed with error. RC: 5. Error: 15 (Unresponsive receiver)"
        code, table = 3, [*header, f"{hosts[0]}: Test NCCL failure common.cu:401 'unhandled system error / '"]
    elif "hang" in faults:
        code, table = 124, [*table[:-12], "gpuyard: the test hung, and was stopped after 600 seconds"]
    elif "wrong-values" in faults:
        code = 1
    outcomes = []
    for index, (machine, tcp) in enumerate(zip(machines, on_tcp, strict=True)):
        lines = [*(table if index == 0 else []), "NCCL version 2.27.7+simulated"]
        lines += [_NVLS_LINE] * ("nvls-broken" in machine.faults)
        if code != 2:
            lines += ["Using network Socket"] if tcp else [*_network_lines(machine, uses_network), warning]
            lines += [nvlink.line(index, gpus)] if nvlink else []
        outcomes.append(SimulatedTest(code if index == 0 else 0, "\n".join(lines) + "\n"))
    return outcomes


def side_test(
    command: str, machines: Sequence[Machine], gpus: int, *, has_devices: bool, slow_leaves: frozenset[str]
) -> SimulatedTest:
    """A short all-reduce that one of the pod's checks runs. Its variables say which links it may use."""
    words, over_fabric = command.split(), "NCCL_P2P_DISABLE=1" in command or "NCCL_TESTS_SPLIT_MASK" in command
    if not all(machine.nvswitch_is_up for machine in machines):
        return SimulatedTest(2, _ERROR_802)
    if not over_fabric:
        busbw = _in_node(machines[0])
    elif any(_is_on_tcp(machine, has_devices) for machine in machines):
        busbw = _OVER_TCP / 8
    elif all(machine.fabric_is_open() for machine in machines):
        busbw = _HEALTHY_RAIL * machines[0].link_speed * _fabric_share(machines, slow_leaves)
    else:
        return SimulatedTest(124, "")
    smallest, largest = (int(words[words.index(flag) + 1]) for flag in ("-b", "-e"))
    wrong = any("wrong-values" in machine.faults for machine in machines)
    table = nccl_tests_log(
        [machine.name for machine in machines[:2]], gpus, largest, busbw, wrong=wrong, smallest=smallest
    )
    return SimulatedTest(int(wrong), "\n".join(table))


def _is_on_tcp(machine: Machine, has_devices: bool) -> bool:
    return not (has_devices and machine.fabric_devices) or "tcp-fallback" in machine.faults


def _in_node(machine: Machine) -> float:
    shares = {"slow-node": _SLOW_NODE, "nvls-broken": _WITHOUT_NVLS}
    return _HEALTHY_NODE * min(shares.get(fault, 1) for fault in {"", *machine.faults})


def _fabric_share(machines: Sequence[Machine], slow_leaves: frozenset[str]) -> float:
    """The slowest node sets the pace."""
    leaves = {machine.leaf for machine in machines}
    shares = (
        machine.opened_adapters
        / machine.full_fabric_devices
        * min(_SHARES.get(fault, 1) for fault in {"", *machine.faults})
        for machine in machines
    )
    return min(shares) * (_SLOW_NODE if len(leaves) > 1 and leaves & slow_leaves else 1)


def _network_lines(machine: Machine, is_used: bool) -> list[str]:
    name = "Libfabric" if machine.network == "efa" else machine.network
    lines = {
        "efa": [f"Selected provider is efa, fabric is efa-direct (found {machine.opened_adapters} nics)"],
        "gIB": ["NCCL INFO NET/gIB : Initializing gIB (simulated)"],
    }.get(machine.network, [])
    direct = "/GDRDMA" if machine.gpudirect and "gpudirect-off" not in machine.faults else ""
    return [*lines, f"Using network {name}", *([f"via NET/{name}/0{direct}"] if is_used else [])]


def nccl_tests_log(
    hosts: Sequence[str], gpus: int, largest: int, busbw: float, *, wrong: bool = False, smallest: int = 8
) -> Iterator[str]:
    ranks = len(hosts) * gpus
    factor = 2 * (ranks - 1) / ranks or 1
    yield "# Collective test starting: all_reduce_perf"
    yield (
        f"# nThread 1 nGpus 1 minBytes {smallest} maxBytes {largest} step: 2(factor) warmup iters: 5 iters: 20 "
        f"validation: 1"
    )
    yield "# Using devices"
    for rank in range(ranks):
        host, device = hosts[rank // gpus], rank % gpus
        yield f"#  Rank {rank:2} Group  0 Pid {rank + 40:6} on {host} device {device:2} [0000:5{device}:00] simulated"
    yield "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong"
    readings = []
    for size in (2**power for power in range(smallest.bit_length() - 1, largest.bit_length())):
        microseconds = _LATENCY_MICROSECONDS * (1 - size / largest) + size * factor / busbw / 1000
        algbw = size / microseconds / 1000
        readings.append(algbw * factor)
        half = (
            f"{microseconds:9.1f} {algbw:7.2f} {algbw * factor:7.2f} "
            f"{12 * (wrong and size == max(smallest, largest // 4)):6}"
        )
        yield f"{size:12} {size // 4:13}     float     sum      -1 {half} {half}"
    yield f"# Out of bounds values : {'2 FAILED' if wrong else '0 OK'}"
    yield f"# Avg bus bandwidth    : {sum(readings) / len(readings):g}"
