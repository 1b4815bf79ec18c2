"""The recipe command, and the resolver inside one process."""

import itertools
import sysconfig
import tempfile
import time
import venv
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import GPUYARD, ROOT, Row, medians, usage_of
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.criteria import FIELDS
from gpuyard.recipes.resolver import resolve


def command() -> Iterator[Row]:
    query = ["--service=eks", "--accelerator=b200", "--intent=training"]
    with tempfile.TemporaryDirectory() as folder:
        # An editable install's start-up hooks would slow the baseline, and flatter the ratio.
        venv.create(folder, symlinks=True)
        (site,), python = Path(folder).glob("lib/*/site-packages"), Path(folder, "bin/python")
        (site / "paths.pth").write_text(f"{ROOT}\n{sysconfig.get_path('purelib')}\n")
        (bare, _), (ours, megabytes) = medians(
            30,
            lambda: usage_of(python, "-c", "import click, yaml"),
            lambda: usage_of(python, GPUYARD, "recipe", *query),
        )
    yield Row(
        "`gpuyard recipe`, against a Python that imports click and PyYAML",
        f"{ours * 1e3:.0f} and {bare * 1e3:.0f} ms",
        ours / bare,
        1.25,
    )
    yield Row("Its peak memory", "", megabytes, 60, " MB")


def every_query(folder: Path) -> Iterator[Row]:
    """Every combination of the criteria that the catalog names, loading included."""
    named = [overlay.criteria or {} for overlay in Catalog(folder).overlays.values()]
    choices = [{None, *(criteria.get(name) for criteria in named)} for name in FIELDS]
    queries = [dict(zip(FIELDS, values, strict=True)) for values in itertools.product(*choices) if any(values)]

    def resolve_all() -> tuple[float]:
        started, catalog = time.perf_counter(), Catalog(folder)
        for query in queries:
            recipe = resolve(catalog, query, allow_partial=True)
            recipe.result()
            for name in recipe.order:
                recipe.values(name)
        return (time.perf_counter() - started,)

    ((seconds,),) = medians(5, resolve_all)
    readings = f"{len(queries)} queries in {seconds:.2f} s"
    yield Row("A query of AICR's catalog, with its Helm values", readings, seconds / len(queries) * 1e3, 3, " ms")
