"""gpuyard recipe, explain, bom and lint."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import click

from gpuyard.cli.output import as_yaml, format_option, options, pairs, print_json, warn
from gpuyard.errors import InputError
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.criteria import FIELDS
from gpuyard.recipes.recipe import Recipe
from gpuyard.recipes.resolver import resolve
from gpuyard.recipes.scheduling import Scheduling
from gpuyard.recipes.trees import leaves, merged, nested, plain
from gpuyard.recipes.yaml_reader import plain_scalar
from gpuyard.stacks.registry import overlays_of

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_catalog_options = options(
    click.option("--catalog", type=_FOLDER, help="Use this catalog in place of the built-in one."),
    click.option("--data", type=_FOLDER, help="Layer this folder over the catalog."),
)
_query_options = options(
    *(click.option(f"--{name}", metavar="NAME") for name in FIELDS),
    _catalog_options,
    click.option("--allow-partial", is_flag=True, help="Accept criteria that no overlay serves."),
    click.option("--mixin", multiple=True, metavar="NAME", help="Add a mixin, such as monitoring."),
    click.option("--set", "settings", multiple=True, metavar="COMPONENT:PATH=VALUE", help="Override a Helm value."),
    click.option("--system-node-selector", multiple=True, metavar="KEY=VALUE"),
    click.option("--system-node-toleration", multiple=True, metavar="KEY[=VALUE]:EFFECT"),
    click.option("--accelerated-node-selector", multiple=True, metavar="KEY=VALUE"),
    click.option("--accelerated-node-toleration", multiple=True, metavar="KEY[=VALUE]:EFFECT"),
    click.option("--workload-selector", multiple=True, metavar="KEY=VALUE"),
    click.option("--workload-gate", default="", metavar="KEY=VALUE:EFFECT"),
    click.option("--nodes", type=click.IntRange(0), default=0, help="For charts that size themselves by it."),
    click.option("--aicr-tolerations", is_flag=True, help="Tolerate every taint by default, as AICR v0.11 does."),
)


@click.command()
@_query_options
@click.option("--values", is_flag=True, help="Print each component's final Helm values.")
@format_option("yaml", "json")
def recipe(values: bool, output_format: str, **query: Any) -> None:
    """Resolve a recipe, and print it as AICR's RecipeResult.

    \b
    gpuyard recipe --service eks --accelerator b200 --intent training --values
    """
    resolved = _resolve(query)
    document = {name: resolved.values(name) for name in resolved.order} if values else resolved.result()
    if output_format == "json":
        print_json(document)
    else:
        click.echo(as_yaml(document), nl=False)


@click.command()
@_query_options
@format_option("text", "json")
def explain(output_format: str, **query: Any) -> None:
    """Show each value of a recipe with the file that set it.

    \b
    gpuyard explain --service eks --accelerator b200 --os ubuntu --intent training
    """
    resolved = _resolve(query)
    sections = {
        "constraints": [(item["name"], item["value"], item.where("value")) for item in resolved.all_constraints]
    }
    for name in resolved.order:
        component = resolved.components[name]
        keys = [key for key in ("source", "chart", "version", "namespace") if key in component]
        sections[name] = [(key, component[key], component.where(key)) for key in keys]
        sections[name] += leaves(resolved.traced_values(name), ["values"])
    if output_format == "json":
        entries = [
            {"section": section, "path": path, "value": plain(value), "source": origin}
            for section, rows in sections.items()
            for path, value, origin in rows
        ]
        print_json({"applied_overlays": resolved.applied_overlays, "settings": entries})
        return
    click.echo(f"overlays: {', '.join(resolved.applied_overlays)}")
    for section, rows in sections.items():
        click.secho(f"\n{section}", bold=True)
        for path, value, origin in rows:
            click.echo(f"  {f'{path} = {json.dumps(value)}':<60} {click.style(f'# {origin}', dim=True)}")


@click.command()
@_query_options
@format_option("markdown", "cyclonedx", "json")
def bom(output_format: str, **query: Any) -> None:
    """List charts and known images. Without criteria, for the whole catalog.

    The json format is CycloneDX too.

    \b
    gpuyard bom --service eks --accelerator b200 --intent training --format cyclonedx
    """
    from gpuyard.hardware import default_instance_type
    from gpuyard.recipes.bom import Item, bill_of_materials, cyclonedx, markdown
    from gpuyard.validation.fabric import profile_for

    recipes = [_resolve(query)] if any(query[name] for name in FIELDS) else _every_recipe(query)
    items = bill_of_materials(recipes)
    targets = {(item.criteria.get("service", ""), item.criteria.get("accelerator", "")) for item in recipes}
    images = {profile_for(default_instance_type(*target), target[0]).image for target in targets}
    items += [Item("gpuyard-gate", None, tuple(sorted(images)))] if images else []
    if output_format == "markdown":
        click.echo(markdown(items), nl=False)
    else:
        print_json(cyclonedx(items))


@click.command()
@_catalog_options
@format_option("text", "json")
def lint(catalog: Path | None, data: Path | None, output_format: str) -> None:
    """Check a whole catalog.

    \b
    gpuyard lint --data my-overlays
    """
    from gpuyard.recipes.lint import lint as find
    from gpuyard.validation.checks import IMPLEMENTED

    loaded = Catalog(catalog, data)
    findings = find(loaded, IMPLEMENTED)
    warn(loaded.warnings)
    if output_format == "json":
        print_json({"overlays": len(loaded.overlays), "findings": findings})
    else:
        click.echo("\n".join([*findings, f"{len(loaded.overlays)} overlays, {len(findings)} findings"]))
    sys.exit(1 if findings else 0)


def _resolve(query: dict[str, Any]) -> Recipe:
    catalog = Catalog(query["catalog"], query["data"], added=[] if query["catalog"] else overlays_of(query["service"]))
    resolved = resolve(
        catalog,
        query,
        mixins=query["mixin"],
        overrides=_overrides(query["settings"]),
        scheduling=_scheduling(query),
        allow_partial=query["allow_partial"],
    )
    warn([*catalog.warnings, *resolved.warnings])
    return resolved


def _every_recipe(query: dict[str, Any]) -> list[Recipe]:
    catalog = Catalog(query["catalog"], query["data"])
    served = [overlay.criteria for overlay in catalog.overlays.values() if overlay.criteria]
    recipes = [resolve(catalog, criteria, allow_partial=True) for criteria in served]
    used = {name for overlay in catalog.overlays.values() for name in overlay.spec.get("mixins", [])}
    optional = sorted(catalog.mixins.keys() - used)
    return recipes + [resolve(catalog, served[0], mixins=[name], allow_partial=True) for name in optional if served]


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
