"""Choose a pool's instance type, among the clouds' own and those that the stack file adds."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gpuyard.clouds.hardware import InstanceType, Interface
from gpuyard.clouds.registry import default_instance_type, find_definition, instance_types, unknown_type_remedy
from gpuyard.errors import InputError, Problem
from gpuyard.stacks.config.model import StackConfig
from gpuyard.support.trees import lookup

InterfaceLayout = Callable[[int], tuple[Interface, ...]]
"""From a number of fabric devices to a node's interfaces."""


def _one_on_each_card(devices: int) -> tuple[Interface, ...]:
    return tuple(Interface(card, 0, "rdma") for card in range(devices))


def choose_instance_type(config: StackConfig, pool: str, layout: InterfaceLayout = _one_on_each_card) -> InstanceType:
    """The instance type that the pool names, or else the first type with the recipe's service and accelerator."""
    wanted, recipe = config.pools[pool].instance_type, config.recipe
    known = known_instance_types(config, layout)
    suitable = [
        name for name, item in known.items() if (item.service, item.accelerator) == (recipe.service, recipe.accelerator)
    ]
    if chosen := next((name for name in suitable if wanted in (None, name)), None):
        return known[chosen]
    what = f"{wanted or 'no known type'} does not suit recipe.accelerator {recipe.accelerator} on {recipe.service}."
    remedy = f"{unknown_type_remedy(wanted or '', suitable)} Describe any other under instanceTypes."
    raise InputError(Problem(f"pools.{pool}.instanceType", what, remedy))


def presumed_instance_type(config: StackConfig, pool: str) -> InstanceType | None:
    """For nodes that exist already: the type that the pool names, or else the usual one, if gpuyard knows any."""
    named = known_instance_types(config).get(config.pools[pool].instance_type or "")
    return named or default_instance_type(config.recipe.service, config.recipe.accelerator)


def known_instance_types(config: StackConfig, layout: InterfaceLayout = _one_on_each_card) -> dict[str, InstanceType]:
    cloud = find_definition(config.recipe.service)
    return instance_types() | {
        name: InstanceType(
            name,
            service=config.recipe.service,
            accelerator=config.recipe.accelerator,
            gpus=given.gpus,
            vcpus=given.vcpus,
            interfaces=layout(given.fabric_devices),
            dollars_per_hour=given.dollars_per_hour,
            pair_busbw=given.pair_busbw,
            ring_busbw=None,
            network_layers=0,
            fabric=next(iter(cloud.fabrics if cloud else ()), "infiniband"),
            gpu_memory_gib=given.gpu_memory_gib,
            reports_nvswitch=given.nvswitch,
            gpudirect=given.gpudirect,
        )
        for name, given in config.instance_types.items()
    }


def unknown_instance_types(given: Mapping[str, Any]) -> Iterator[Problem]:
    """Reads the config before it is validated, so that these problems are reported with the config's other errors."""
    pools, added = (part if isinstance(part := given.get(key), dict) else {} for key in ("pools", "instanceTypes"))
    wanted = tuple(str(lookup(given, f"recipe.{key}")).lower() for key in ("service", "accelerator"))
    for pool, settings in pools.items():
        name = lookup(settings, "instanceType")
        if isinstance(name, str) and (name := name.strip()) not in (*instance_types(), *added):
            known = instance_types().values()
            accepted = [item.name for item in known if "attach" in given or (item.service, item.accelerator) == wanted]
            remedy = f"{unknown_type_remedy(name, [*accepted, *added])} Describe any other under instanceTypes."
            yield Problem(f"pools.{pool}.instanceType", f"{json.dumps(name)} is refused.", remedy)


def unused_instance_types(config: StackConfig) -> Iterator[Problem]:
    for name in sorted(config.instance_types.keys() - {pool.instance_type for pool in config.pools.values()}):
        yield Problem(
            f"instanceTypes.{name}", "no pool has this type.", "Name it in a pool's instanceType, or remove it."
        )
