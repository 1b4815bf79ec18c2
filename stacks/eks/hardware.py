"""EC2's GPU instance types. docs/hardware.md gives the sources."""

from dataclasses import replace
from functools import partial

from gpuyard.clouds.hardware import GB200, InstanceType, Interface


def efa_on_every_card(cards: int) -> tuple[Interface, ...]:
    """One interface with an address, then an EFA without one on each card. Card 0 carries both."""
    return Interface(0, 0, "interface"), *(Interface(card, int(card == 0), "efa-only") for card in range(cards))


def _efa_from_the_primary(cards: int) -> tuple[Interface, ...]:
    """The older layout. It leaves card 0 a slot for pod addresses, without which a p5 could run only 51 pods."""
    return Interface(0, 0, "efa"), *(Interface(card, 1, "efa-only") for card in range(1, cards))


# Card 0 of p6-b300 cannot carry EFA.
_B300 = (Interface(0, 0, "interface"), *(Interface(card, 0, "efa-only") for card in range(1, 17)))
_hgx = partial(
    InstanceType, service="eks", gpus=8, vcpus=192, reports_nvswitch=True, gpudirect=True, nvlinks=18, fabric_gbps=3200
)

# An accelerator's first type is its default.
INSTANCE_TYPES = (
    _hgx(
        "p6-b200.48xlarge",
        accelerator="b200",
        gpu_memory_gib=179,
        interfaces=efa_on_every_card(8),
        dollars_per_hour=113.9328,
        pair_busbw=684,
        ring_busbw=377,
        node_busbw=682,
        network_layers=4,
    ),
    _hgx(
        "p6-b300.48xlarge",
        accelerator="b300",
        gpu_memory_gib=268,
        interfaces=_B300,
        dollars_per_hour=142.416,
        pair_busbw=654,
        ring_busbw=765,
        fabric_gbps=6400,
        cuda=13,
        network_layers=4,
    ),
    _hgx(
        "p5en.48xlarge",
        accelerator="h200",
        gpu_memory_gib=141,
        interfaces=efa_on_every_card(16),
        dollars_per_hour=63.296,
        node_busbw=368,
        pair_busbw=None,
        ring_busbw=None,
    ),
    _hgx(
        "p5e.48xlarge",
        accelerator="h200",
        gpu_memory_gib=141,
        interfaces=_efa_from_the_primary(32),
        dollars_per_hour=None,
        pair_busbw=None,
        ring_busbw=None,
    ),
    _hgx(
        "p5.48xlarge",
        accelerator="h100",
        gpu_memory_gib=80,
        interfaces=_efa_from_the_primary(32),
        dollars_per_hour=55.04,
        pair_busbw=487,
        ring_busbw=None,
    ),
    _hgx(
        "p4d.24xlarge",
        accelerator="a100",
        vcpus=96,
        gpu_memory_gib=40,
        reports_nvswitch=False,
        nvlinks=12,
        fabric_gbps=400,
        interfaces=_efa_from_the_primary(4),
        dollars_per_hour=21.9576,
        pair_busbw=None,
        ring_busbw=None,
    ),
    InstanceType(
        "g6.8xlarge",
        service="eks",
        accelerator="l4",
        gpus=1,
        vcpus=32,
        gpu_memory_gib=22,
        interfaces=_efa_from_the_primary(1),
        dollars_per_hour=2.0144,
        pair_busbw=None,
        ring_busbw=None,
        network_layers=0,
    ),
    replace(
        GB200,
        name="p6e-gb200.36xlarge",
        service="eks",
        interfaces=(Interface(0, 0, "interface"), *(Interface(card, 0, "efa-only") for card in (1, 5, 9, 13))),
        fabric="efa-arm64",
    ),
)
_GB200 = (
    "p6e-gb200.36xlarge is sold only in UltraServers of 9 or 18, which gpuyard does not build. "
    "Attach to their cluster with accelerator gb200, as the stack nvl72-attach does. See docs/racks.md."
)
NOT_BUILT = {
    "p6e-gb200.36xlarge": _GB200,
    "p6e-gb200.48xlarge": f"EC2 has no such size. {_GB200}",
    **dict.fromkeys(("p6e-gb300.36xlarge", "p6e-gb300r.36xlarge"), "gpuyard does not know GB300 racks."),
}
