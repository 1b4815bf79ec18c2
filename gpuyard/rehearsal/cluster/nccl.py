"""What the gate's pods would print on these machines. Every figure is simulated."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuyard.rehearsal.cluster.machine import Machine

# GB/s: about nine tenths of what the links allow, for one node, for two, and for a ring.
_HEALTHY = {1: 720.0, 2: 675.0}
_HEALTHY_RING = 376.0
_SLOW_NODE = 0.4
_OVER_TCP = 4.0
_LATENCY_MICROSECONDS = 40


class Outcome(NamedTuple):
    exit_code: int
    log: str


def all_reduce(
    machines: Sequence[Machine],
    hosts: Sequence[str],
    gpus: int,
    largest: int,
    *,
    has_devices: bool = True,
    slow_leaves: frozenset[str] = frozenset(),
) -> list[Outcome]:
    """One outcome for each pod, the launcher first."""
    on_tcp = [not (has_devices and item.fabric_devices) or "tcp-fallback" in item.faults for item in machines]
    faults = {fault for machine in machines for fault in machine.faults}
    spans_nodes = len(machines) > 1
    busbw = _HEALTHY.get(len(machines), _HEALTHY_RING) * (_SLOW_NODE if "slow-node" in faults else 1)
    leaves = {machine.leaf for machine in machines}
    busbw *= _SLOW_NODE if len(leaves) > 1 and leaves & slow_leaves else 1
    if spans_nodes:
        share = min(machine.fabric_devices / machine.full_fabric_devices for machine in machines)
        # On links that are faster than usual, NVLink limits a pair first.
        speed = machines[0].link_speed if len(machines) > 2 else min(1, machines[0].link_speed)
        # With one GPU on each node, there is no NVLink to flatter a pair.
        speed *= _HEALTHY_RING / _HEALTHY[2] if (gpus, len(machines)) == (1, 2) else 1
        busbw = min(_OVER_TCP, busbw * speed / 2) if any(on_tcp) else busbw * share * speed
    # nccl-tests lowers a size that three buffers of would not fit.
    largest = min(largest, *(int((machine.gpu_memory_gib - 1) / 3 * 2**30) for machine in machines))

    code, warning = 0, ""
    table = list(nccl_tests_log(hosts, gpus, largest, busbw, wrong="wrong-values" in faults))
    header = table[: 3 + len(hosts) * gpus]
    if not all(map(_nvswitch_is_up, machines)):
        code, table = 2, [f"{hosts[0]}: Test CUDA failure common.cu:941 'system not yet initialized'"]
    elif spans_nodes and not any(on_tcp) and not all(machine.fabric_is_open() for machine in machines):
        warning = "NCCL WARN NET/OFI Request 0x7f completed with error. RC: 5. Error: 15 (Unresponsive receiver)"
        code, table = 3, [*header, f"{hosts[0]}: Test NCCL failure common.cu:401 'unhandled system error / '"]
    elif "hang" in faults:
        code, table = 124, [*table[:-12], "gpuyard: the test hung, and was stopped after 600 seconds"]
    elif "wrong-values" in faults:
        code = 1

    outcomes = []
    for index, (machine, tcp) in enumerate(zip(machines, on_tcp, strict=True)):
        state = "Completed, Success" if _nvswitch_is_up(machine) else "In Progress, N/A"
        state = state if machine.reports_nvswitch else "[N/A], [N/A]"
        lines = [f"gpuyard-gpu: {gpu}, simulated GPU, 580.0, {state}" for gpu in range(gpus)]
        lines += table if index == 0 else []
        if code != 2:
            efa = f"Selected provider is efa, fabric is efa-direct (found {machine.fabric_devices} nics)"
            fabric = {
                "efa": [efa, "Using network Libfabric"],
                "gIB": ["Using network gIB", "NCCL INFO NET/gIB : Initializing gIB (simulated)"],
            }.get(machine.network, ["Using network IB"])
            lines += ["Using network Socket"] if tcp else [*fabric, warning]
        outcomes.append(Outcome(code if index == 0 else 0, "\n".join(lines) + "\n"))
    return outcomes


def nccl_tests_log(
    hosts: Sequence[str], gpus: int, largest: int, busbw: float, *, wrong: bool = False
) -> Iterator[str]:
    ranks = len(hosts) * gpus
    factor = 2 * (ranks - 1) / ranks or 1
    yield "# Collective test starting: all_reduce_perf"
    yield f"# nThread 1 nGpus 1 minBytes 8 maxBytes {largest} step: 2(factor) warmup iters: 5 iters: 20 validation: 1"
    yield "# Using devices"
    for rank in range(ranks):
        host, device = hosts[rank // gpus], rank % gpus
        yield f"#  Rank {rank:2} Group  0 Pid {rank + 40:6} on {host} device {device:2} [0000:5{device}:00] simulated"
    yield "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong"
    readings = []
    for size in (2**power for power in range(3, largest.bit_length())):
        microseconds = _LATENCY_MICROSECONDS * (1 - size / largest) + size * factor / busbw / 1000
        algbw = size / microseconds / 1000
        readings.append(algbw * factor)
        half = f"{microseconds:9.1f} {algbw:7.2f} {algbw * factor:7.2f} {12 * (wrong and size == largest // 4):6}"
        yield f"{size:12} {size // 4:13}     float     sum      -1 {half} {half}"
    yield f"# Out of bounds values : {'2 FAILED' if wrong else '0 OK'}"
    yield f"# Avg bus bandwidth    : {sum(readings) / len(readings):g}"


def _nvswitch_is_up(machine: Machine) -> bool:
    return (machine.has_nvswitch_modules or not machine.reports_nvswitch) and "fabric-manager" not in machine.faults
