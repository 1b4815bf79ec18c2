"""The flags that choose a recipe, as AICR spells them."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuyard.cli.output import options, pairs, warn
from gpuyard.clouds.registry import overlays_of
from gpuyard.errors import InputError
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.criteria import FIELDS
from gpuyard.recipes.recipe import Recipe
from gpuyard.recipes.resolver import resolve
from gpuyard.recipes.scheduling import Scheduling
from gpuyard.support.trees import merged, nested
from gpuyard.support.yaml_reader import plain_scalar

if TYPE_CHECKING:
    from gpuyard.stacks.config.loading import Stack

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
catalog_options = options(
    click.option("--catalog", type=_FOLDER, help="Use this catalog in place of the built-in one."),
    click.option("--data", type=_FOLDER, help="Layer this folder over the catalog."),
)
query_options = options(
    click.option("--stack", "-s", metavar="STACK", help="The recipe of this stack file, in place of all other flags."),
    *(click.option(f"--{name}", metavar="NAME") for name in FIELDS),
    catalog_options,
    click.option("--allow-partial", is_flag=True, help="Accept criteria that no overlay serves."),
    click.option("--mixin", multiple=True, metavar="NAME", help="Add a mixin, such as monitoring."),
    click.option("--set", "settings", multiple=True, metavar="COMPONENT:PATH=VALUE", help="Override a Helm value."),
    click.option("--system-node-selector", multiple=True, metavar="KEY=VALUE"),
    click.option("--system-node-toleration", multiple=True, metavar="KEY[=VALUE]:EFFECT"),
    click.option("--accelerated-node-selector", multiple=True, metavar="KEY=VALUE"),
    click.option("--accelerated-node-toleration", multiple=True, metavar="KEY[=VALUE]:EFFECT"),
    click.option("--workload-selector", multiple=True, metavar="KEY=VALUE"),
    click.option("--workload-gate", default="", metavar="KEY=VALUE:EFFECT"),
    click.option("--nodes", type=click.IntRange(0), default=0, help="The node count, for charts that size by it."),
    click.option("--aicr-tolerations", is_flag=True, help="Tolerate every taint by default, as AICR v0.11 does."),
)


def resolve_query(query: dict[str, Any]) -> Recipe:
    if query["stack"] and any(value for name, value in query.items() if name != "stack"):
        raise InputError("--stack: the stack file gives the whole recipe. Leave out the other flags.")
    recipe = load_stack(query["stack"]).recipe if query["stack"] else _of_flags(query)
    warn(*recipe.all_warnings)
    return recipe


def load_stack(name: str) -> "Stack":
    from gpuyard.project.files import Project  # A query by flags needs neither these modules nor pydantic.
    from gpuyard.stacks.config.stack_file import load_file

    return load_file(Project.require(Path()), name)


def _of_flags(query: dict[str, Any]) -> Recipe:
    catalog = Catalog(query["catalog"], query["data"], added=[] if query["catalog"] else overlays_of(query["service"]))
    return resolve(
        catalog,
        query,
        mixins=query["mixin"],
        overrides=_overrides(query["settings"]),
        scheduling=_scheduling(query),
        allow_partial=query["allow_partial"],
    )


def _overrides(settings: tuple[str, ...]) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for target, text in pairs("--set", settings).items():
        component, _, path = target.partition(":")
        if not path:
            raise InputError(f"--set {target}: write COMPONENT:PATH=VALUE, such as gpu-operator:cdi.enabled=true.")
        overrides = merged(overrides, {component: nested(path, plain_scalar(text) if text else "")}, "--set")
    return overrides


def _scheduling(query: dict[str, Any]) -> Scheduling:
    def tolerations(kind: str) -> list[dict[str, str]]:
        given = [_toleration(text) for text in query[f"{kind}_node_toleration"]]
        return given or ([{"operator": "Exists"}] if query["aicr_tolerations"] else [])

    return Scheduling(
        system_selector=pairs("--system-node-selector", query["system_node_selector"]),
        system_tolerations=tolerations("system"),
        accelerated_selector=pairs("--accelerated-node-selector", query["accelerated_node_selector"]),
        accelerated_tolerations=tolerations("accelerated"),
        workload_selector=pairs("--workload-selector", query["workload_selector"]),
        workload_gate=query["workload_gate"],
        nodes=query["nodes"],
    )


def _toleration(text: str) -> dict[str, str]:
    match = re.fullmatch(r"([^=:]+)(?:=([^:]*))?:(NoSchedule|PreferNoSchedule|NoExecute)", text)
    if not match:
        raise InputError(f"The toleration {text!r} is not KEY[=VALUE]:EFFECT, such as nvidia.com/gpu:NoSchedule.")
    key, value, effect = match.groups()
    return {
        "key": key,
        **({"operator": "Equal", "value": value} if value else {"operator": "Exists"}),
        "effect": effect,
    }
