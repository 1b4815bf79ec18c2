import pytest

from gpuyard.errors import InputError
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.resolver import resolve
from gpuyard.recipes.schema import API_VERSIONS
from tests.support import chart, gpuyard, overlay, small_catalog, write_files

HEAD = "kind: RecipeMetadata\nmetadata:\n  name: mine\nspec:\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            HEAD + "  criteria:\n    acelerator: b200\n",
            r"mine.yaml:6: spec.criteria.acelerator .* Did you mean 'accelerator'",
        ),
        (HEAD + "  criteria:\n    service: '*'\n", "mine.yaml:6: .* can never match"),
        (HEAD + "  critera: {service: eks}\n", "mine.yaml:5: .* Did you mean 'criteria'"),
        (HEAD + "  componentRefs:\n    - version: 1\n", r"mine.yaml:6: spec.componentRefs\[0\].name is missing"),
        (HEAD + "  constraints: none\n", "mine.yaml:5: spec.constraints must be a list"),
        ("apiVersion: aicr.run/v9\n" + HEAD, "mine.yaml:1: apiVersion"),
        (HEAD.replace("RecipeMetadata", "recipemetadata"), "mine.yaml:1: .* Did you mean 'RecipeMetadata'"),
        (HEAD.replace("mine", "base"), "the name 'base' is already used"),
    ],
)
def test_a_bad_overlay_is_refused_by_file_and_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        Catalog(small_catalog(tmp_path, files={"mine.yaml": text}))


@pytest.mark.parametrize("version", API_VERSIONS)
def test_every_api_version_loads_under_a_yml_name(tmp_path, version):
    catalog = Catalog(small_catalog(tmp_path, files={"deep/mine.yml": f"apiVersion: {version}\n{HEAD}"}))
    assert "mine" in catalog.overlays


def test_text_fields_stay_as_typed(tmp_path):
    text = HEAD + "  criteria: {service: ' EKS '}\n  constraints:\n    - {name: K8s.server.version, value: 1.30}\n"
    recipe = resolve(Catalog(small_catalog(tmp_path, files={"mine.yaml": text})), {"service": "eks"})
    assert recipe.constraints[0]["value"] == "1.30"


def test_an_unknown_registry_key_only_warns(tmp_path):
    catalog = Catalog(small_catalog(tmp_path, files={"registry.yaml": {"components": [{"name": "a", "hlem": {}}]}}))
    assert "a" in catalog.registry
    assert "registry.yaml:3: components[0].hlem" in catalog.warnings[0]


def test_data_replaces_files_by_path_and_registry_entries_whole(tmp_path):
    def registry(*entries):
        return {"kind": "ComponentRegistry", "components": list(entries)}

    own = overlay("s", criteria={"service": "s"}, componentRefs=[chart("a", valuesFile="components/a/values.yaml")])
    files = {
        "components/a/values.yaml": {"from": "catalog", "dropped": 1},
        "registry.yaml": registry({"name": "a", "helm": {"defaultNamespace": "old"}}, {"name": "kept"}),
    }
    data = {
        "components/a/values.yaml": {"from": "data"},
        "registry.yaml": registry({"name": "a", "helm": {"defaultChart": "repo/new"}}),
        "overlays/base.yml": overlay("base", constraints=[{"name": "K8s.server.version", "value": "new"}]),
    }
    catalog = Catalog(small_catalog(tmp_path / "catalog", own, files=files), write_files(tmp_path / "data", data))
    recipe = resolve(catalog, {"service": "s"})
    assert recipe.values("a") == {"from": "data"}
    assert (recipe.components["a"]["chart"], recipe.components["a"].get("namespace")) == ("new", None)
    assert recipe.constraints[0]["value"] == "new"
    assert "kept" in catalog.registry


@pytest.mark.parametrize("reference", ["../outside.yaml", "/outside.yaml", "components/link.yaml"])
def test_a_reference_cannot_leave_the_catalog(tmp_path, reference):
    own = overlay("s", criteria={"service": "s"}, componentRefs=[chart("a", valuesFile=reference)])
    folder = small_catalog(tmp_path / "catalog", own, files={"components/other.yaml": {}})
    (folder / "components/link.yaml").symlink_to(write_files(tmp_path, {"outside.yaml": {"a": 1}}) / "outside.yaml")
    with pytest.raises(InputError, match=r"outside the catalog|leaves the catalog"):
        resolve(Catalog(folder), {"service": "s"}).values("a")


def test_an_empty_file_warns(tmp_path):
    (tmp_path / "saved-badly.yaml").touch()
    assert Catalog(data=tmp_path).warnings == [f"{tmp_path}/saved-badly.yaml: it is empty, and so has no effect."]


SIDE_FILES = {
    "evidence/eks/1/sha256-1.yaml": {"schemaVersion": "1.0.0", "recipe": "eks"},
    "evidence/list.yaml": "- a\n---\n- b\n",
    "artifacts/bindings.yaml": {"apiVersion": "aicr.run/v1beta1", "kind": "ArtifactBindings"},
}


def test_a_catalogs_side_files_are_not_overlays(tmp_path):
    later = {"later/a.yaml": {"apiVersion": "x/v9", "kind": "Policy", "spec": {}}, "artifacts/o.yaml": overlay("kept")}
    catalog = Catalog(small_catalog(tmp_path, files=SIDE_FILES | later))
    assert (set(catalog.overlays), catalog.warnings) == ({"base", "kept"}, [])


def test_data_may_hold_aicrs_side_folders_and_no_other_stray_file(tmp_path):
    assert "mine" in Catalog(data=write_files(tmp_path, SIDE_FILES | {"mine.yaml": HEAD})).overlays
    with pytest.raises(InputError, match="kind 'ConfigMap' is unknown"):
        Catalog(data=write_files(tmp_path, {"more/a.yaml": {"kind": "ConfigMap"}}))


@pytest.mark.parametrize(
    ("file", "text"), [("overlays/a.yaml", "kind: Policy"), ("deep/a.yaml", "kind: RecipeMetadata\nspec: [")]
)
def test_a_broken_overlay_is_not_taken_for_a_side_file(tmp_path, file, text):
    with pytest.raises(InputError, match=file):
        Catalog(small_catalog(tmp_path, files={file: text}))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"profile": {"name": "gpuStack"}}, "profiles are not supported"),
        ({"criteria": {"service": "gke", "nodes": 4}}, "takes no part in matching"),
        ({"componentRefs": [chart("a", newer=True)]}, "newer is not a known key"),
        ({"mixins": ["newer"]}, "spec.later is not a known key"),
    ],
)
def test_what_we_cannot_read_stops_only_the_recipes_that_use_it(tmp_path, spec, message):
    folder = small_catalog(
        tmp_path,
        overlay("gke", **{"criteria": {"service": "gke"}, **spec}),
        overlay("child", base="gke", criteria={"service": "child"}),
        overlay("s", criteria={"service": "s"}, componentRefs=[chart("demo")]),
        overlay("newer", "RecipeMixin", later=1),
    )
    assert resolve(Catalog(folder), {"service": "s"}).order == ["demo"]
    for service in ("gke", "child"):
        with pytest.raises(InputError, match=message):
            resolve(Catalog(folder), {"service": service})
    assert message in gpuyard("lint", "--catalog", folder).stdout
    bom = gpuyard("bom", "--catalog", folder)
    assert (bom.exit_code, "demo" in bom.stdout, message in bom.stderr) == (0, True, True), bom.output


def test_an_unknown_key_in_data_is_refused_whether_or_not_it_applies(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'mixins'"):
        Catalog(data=write_files(tmp_path, {"a.yaml": overlay("a", criteria={"service": "x"}, mixin=["m"])}))
