"""A user's own charts, as docs/overlays.md adds them."""

import json
import re
import shutil

import pytest

from gpuyard.errors import InputError
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.installation import steps
from gpuyard.recipes.resolver import resolve
from gpuyard.validation.model.from_recipe import recipe_demands
from tests.aws_mocks import eks_stack
from tests.support import ROOT, gpuyard, overlay, up, write_files

(EXAMPLE,) = re.findall(r"```yaml\n(# my-platform/.*?)```", (ROOT / "docs/overlays.md").read_text(), re.DOTALL)
EKS = {"service": "eks", "accelerator": "b200", "intent": "training"}
QUERY = [f"--{name}={value}" for name, value in EKS.items()]
CHART = {"apiVersion": "v2", "name": "hello", "version": "0.3.0"}
HELLO, DATA = "my-platform/charts/hello", {"recipe.data": "my-platform"}
FILES = {
    "my-platform/ours.yaml": EXAMPLE,
    f"{HELLO}/Chart.yaml": CHART,
    f"{HELLO}/values.yaml": {"greeting": "hi"},
    f"{HELLO}/templates/map.yaml": "{{ if .Values.greeting }}",
    f"{HELLO}/.helmignore": "# Editors\n*.swp\n/notes/\n",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path / "here", FILES))
    return tmp_path / "here"


def release(project, edits=None):
    return eks_stack(DATA | (edits or {}), project=project).one("Release", "gpuyard-hello").inputs


def platform_digest(project):
    recipe = resolve(Catalog(data=project / "my-platform"), EKS)
    return recipe_demands(recipe, steps(recipe), ())["platform_digest"]


def test_the_example_installs_from_a_repository_and_from_a_folder(project):
    program = eks_stack(DATA, project=project)
    remote, local = (program.one("Release", f"gpuyard-{name}").inputs for name in ("metrics", "hello"))
    assert (remote["chart"], remote["repositoryOpts"]["repo"]) == ("metrics", "https://charts.example.com")
    assert "description" not in remote
    assert (local["chart"], local["version"], local.get("repositoryOpts")) == (f"./{HELLO}", "0.3.0", None)
    assert gpuyard("lint", "--data", "my-platform").exit_code == 0


@pytest.mark.parametrize(
    ("file", "counts"),
    [("templates/map.yaml", True), ("files/notes/new", True), ("a.swp", False), ("notes/a", False), (".git/a", False)],
)
def test_an_edit_reaches_helm_and_the_gate_unless_the_file_is_ignored(project, file, counts):
    inputs, measured = release(project)["description"], platform_digest(project)
    write_files(project / HELLO, {file: "edited"})
    assert (release(project)["description"] != inputs, platform_digest(project) != measured) == (counts, counts)


def test_another_machine_sees_no_difference(project, monkeypatch):
    def seen(root):
        inputs = release(root)
        return inputs["chart"], inputs["description"], platform_digest(root)

    first = seen(project)
    monkeypatch.chdir(other := shutil.copytree(project, project.parent / "deep/there"))
    assert seen(other) == first


def test_a_data_folder_whose_path_belongs_to_one_machine_is_refused(project):
    with pytest.raises(InputError, match=r"recipe.data: .*hello.*from the project's root"):
        release(project, {"recipe.data": str(project / "my-platform")})


@pytest.mark.parametrize(
    ("fields", "chart", "message"),
    [
        ({"source": "./charts/helo"}, {}, "mine.yaml:.* has no Chart.yaml"),
        ({"source": "../hello"}, {}, "outside the catalog"),
        ({"source": "file://charts/hello"}, {}, "without file://"),
        ({"version": "0.2.0"}, {}, "version '0.2.0', but .*Chart.yaml.* says '0.3.0'"),
        ({}, {"version": None}, "Chart.yaml:1: a chart needs a version"),
        ({}, {"type": "library"}, "library"),
        ({}, {"dependencies": [{"name": "redis"}]}, "redis.*helm dependency build"),
    ],
)
def test_a_chart_that_helm_could_not_install_is_refused(project, fields, chart, message):
    mine = overlay("mine", base="ours", criteria=EKS, componentRefs=[{"name": "hello", **fields}])
    write_files(project, {"my-platform/mine.yaml": mine, f"{HELLO}/Chart.yaml": CHART | chart})
    with pytest.raises(InputError, match=message):
        release(project)


def test_dependencies_may_be_archives_or_folders(project):
    needs = {"dependencies": [{"name": "redis"}, {"name": "common"}]}
    own = {"Chart.yaml": CHART | needs, "charts/redis-1.0.0.tgz": b"\x1f", "charts/x/Chart.yaml": {"name": "common"}}
    write_files(project / HELLO, own)
    assert release(project)["version"] == "0.3.0"


def test_a_link_is_refused(project):
    (project / HELLO / "linked").symlink_to(project / "my-platform/ours.yaml")
    with pytest.raises(InputError, match="linked: symbolic links"):
        release(project)


def test_a_mirror_takes_the_images_and_leaves_the_folder(project):
    entries = [{"name": "hello", "mirrorPaths": {"image": "example.com/hi"}}, {"name": "metrics", "mirrorPaths": {}}]
    write_files(project, {"my-platform/registry.yaml": {"components": entries}})
    inputs = release(project, {"mirror": "mirror.example.com/gpu"})
    assert inputs["chart"] == f"./{HELLO}"
    assert json.loads(inputs["valueYamlFiles"][0].text)["image"] == "mirror.example.com/gpu/hi"


def test_the_bill_of_materials_names_the_folder_and_no_machine(project):
    query = ["bom", *QUERY, "--data", project / "my-platform"]
    assert "| `hello` | `./charts/hello` | `0.3.0` |" in gpuyard(*query).stdout
    text = gpuyard(*query, "--format", "cyclonedx").stdout
    (hello,) = [item for item in json.loads(text)["components"] if item["name"] == "hello"]
    assert (hello["version"], "externalReferences" in hello, str(project) in text) == ("0.3.0", False, False)


@pytest.mark.bench
def test_an_edit_upgrades_the_release_and_measures_again(start_bench):
    bench = start_bench("gpuyard:recipe.data=my-platform")
    write_files(bench.project.root, FILES)
    up(bench)
    write_files(bench.project.root / HELLO, {"templates/map.yaml": "edited"})
    done = bench.pulumi("up")
    assert done.ok, done.output
    assert [(op, urn.rpartition("::")[2]) for op, urn in done.steps if ":Release::" in urn] == [
        ("update", "gpuyard-hello")
    ]
    assert bench.kubelet.tests_run == 2
