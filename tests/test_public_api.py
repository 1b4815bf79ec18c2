"""The docs say which names are stable, so the exports and the examples must keep to them."""

import ast
import re
from importlib.metadata import EntryPoint, EntryPoints

import pytest

import gpuyard
import gpuyard.testing
from gpuyard.clouds import registry
from tests.support import ROOT

PAGES = "".join((ROOT / "docs" / name).read_text() for name in ("python-api.md", "adding-a-cloud.md"))
CODE = " ".join(re.findall(r"```python.*?```|`[^`\n]+`", PAGES, re.DOTALL))


@pytest.mark.parametrize("package", [gpuyard, gpuyard.testing], ids=lambda package: package.__name__)
def test_every_export_imports_and_is_documented(package):
    assert all(getattr(package, name) for name in package.__all__)
    assert set(package.__all__) - set(re.findall(r"\w+", CODE)) == set()


def test_the_examples_import_only_what_is_documented():
    nodes = [node for path in ROOT.glob("examples/**/*.py") for node in ast.walk(ast.parse(path.read_text()))]
    imported = {
        f"{node.module}.{item.name}" for node in nodes if isinstance(node, ast.ImportFrom) for item in node.names
    }
    exported = {f"{package.__name__}.{name}" for package in (gpuyard, gpuyard.testing) for name in package.__all__}
    private = {name for name in imported - exported if name.startswith("gpuyard.")}
    assert "gpuyard.Gate" in imported
    assert private - set(re.findall(r"[\w.]+", CODE)) == set()


def test_an_entry_point_may_name_a_bare_cloud_class(monkeypatch):
    point = EntryPoint("bare", "gpuyard.stacks.attach:Attach", registry.GROUP)
    monkeypatch.setattr(registry, "_entry_points", lambda: EntryPoints([point]))
    assert registry.cloud_for("bare").__name__ == "Attach"


def test_the_paths_in_the_architecture_page_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    files = [
        path.as_posix() for top in ("gpuyard", "stacks", "components", "tests") for path in ROOT.glob(f"{top}/**/*.py")
    ]
    assert named
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
