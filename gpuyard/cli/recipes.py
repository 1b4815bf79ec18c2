"""gpuyard recipe, explain, bom and lint."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from gpuyard.cli.output import as_yaml, format_option, print_json, warn
from gpuyard.cli.query import catalog_options, load_stack, query_options, resolve_query
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.criteria import FIELDS, Criteria
from gpuyard.recipes.recipe import Recipe
from gpuyard.recipes.resolver import UnsupportedOverlay, resolve
from gpuyard.support.trees import leaves, plain


@click.command()
@query_options
@click.option("--values", is_flag=True, help="Print each component's final Helm values.")
@format_option("yaml", "json")
def recipe(values: bool, output_format: str, **query: Any) -> None:
    """Resolve a recipe, and print it as AICR's RecipeResult.

    \b
    gpuyard recipe --service eks --accelerator b200 --intent training --values
    """
    resolved = resolve_query(query)
    document = {name: resolved.values(name) for name in resolved.order} if values else resolved.result()
    if output_format == "json":
        print_json(document)
    else:
        click.echo(as_yaml(document), nl=False)


@click.command()
@query_options
@format_option("text", "json")
def explain(output_format: str, **query: Any) -> None:
    """Show each value of a recipe with the file that set it.

    \b
    gpuyard explain --service eks --accelerator b200 --os ubuntu --intent training
    """
    resolved = resolve_query(query)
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
@query_options
@format_option("markdown", "cyclonedx", "json")
def bom(output_format: str, **query: Any) -> None:
    """List charts and known images. Without criteria, for the whole catalog.

    The json format is CycloneDX too.

    \b
    gpuyard bom --service eks --accelerator b200 --intent training --format cyclonedx
    """
    from gpuyard.clouds.registry import default_instance_type, profile_for
    from gpuyard.recipes.bom import BomEntry, bill_of_materials, cyclonedx, markdown
    from gpuyard.stacks.declare.gate_images import gate_images

    recipes = [resolve_query(query)] if any(query[name] for name in (*FIELDS, "stack")) else _every_recipe(query)
    items = bill_of_materials(recipes)
    if query["stack"]:
        images = gate_images(load_stack(query["stack"]).config)
    else:
        targets = {(item.criteria.get("service", ""), item.criteria.get("accelerator", "")) for item in recipes}
        images = {profile_for(default_instance_type(*target), target[0]).image for target in targets}
    items += [BomEntry("gpuyard-gate", None, tuple(sorted(images)))] if images else []
    if output_format == "markdown":
        click.echo(markdown(items), nl=False)
    else:
        print_json(cyclonedx(items))


@click.command()
@catalog_options
@format_option("text", "json")
def lint(catalog: Path | None, data: Path | None, output_format: str) -> None:
    """Check a whole catalog.

    \b
    gpuyard lint --data my-overlays
    """
    from gpuyard.recipes.lint import lint as find
    from gpuyard.validation.nodes.recipe_checks import IMPLEMENTED

    loaded = Catalog(catalog, data)
    findings = find(loaded, IMPLEMENTED)
    warn(*loaded.warnings)
    if output_format == "json":
        print_json({"overlays": len(loaded.overlays), "findings": findings})
    else:
        click.echo("\n".join([*findings, f"{len(loaded.overlays)} overlays, {len(findings)} findings"]))
    sys.exit(1 if findings else 0)


def _every_recipe(query: dict[str, Any]) -> list[Recipe]:
    catalog = Catalog(query["catalog"], query["data"])
    served = [overlay.criteria for overlay in catalog.overlays.values() if overlay.criteria]
    recipes: list[Recipe] = []
    left_out: list[str] = []

    def add(criteria: Criteria, *mixins: str) -> None:
        try:
            recipes.append(resolve(catalog, criteria, mixins=mixins, allow_partial=True))
        except UnsupportedOverlay as error:
            left_out.extend(error.problems)

    for criteria in served:
        add(criteria)
    used = {name for overlay in catalog.overlays.values() for name in overlay.spec.get("mixins", [])}
    for name in sorted(catalog.mixins.keys() - used) if recipes else ():
        add(recipes[0].criteria, name)
    if left_out and not recipes:
        raise UnsupportedOverlay(*dict.fromkeys(left_out))
    warn(*[f"{problem} The recipes that use it are left out." for problem in dict.fromkeys(left_out)])
    return recipes
