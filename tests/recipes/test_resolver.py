import pytest
from hypothesis import given, strategies as st

from gpuyard.errors import InputError
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.installation import steps
from gpuyard.recipes.resolver import resolve
from gpuyard.recipes.scheduling import Scheduling
from tests.support import chart, overlay, small_catalog, write_files

S = {"service": "s"}
SX = {"service": "s", "accelerator": "x"}
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {}\n"


@pytest.fixture
def catalog(tmp_path):
    return lambda *overlays, **files: Catalog(small_catalog(tmp_path, *overlays, **files))


def child_of(catalog, parent, child, **options):
    loaded = catalog(overlay("parent", criteria=S, **parent), overlay("child", base="parent", criteria=SX, **child))
    return resolve(loaded, SX, **options)


class TestBugsReportedAgainstAicr:
    def test_a_service_that_needs_an_os_fails_and_suggests_it(self, catalog):
        with pytest.raises(InputError, match=r"service: no overlay serves 'gke'.*os=cos"):
            resolve(catalog(overlay("g", criteria={"service": "gke", "os": "cos"})), {"service": "gke"})

    def test_a_childs_dependencies_add_to_its_parents(self, catalog):
        parent = {"componentRefs": [chart("g", dependencyRefs=["n"]), chart("n"), chart("c")]}
        assert child_of(catalog, parent, {"componentRefs": [{"name": "g", "dependencyRefs": ["c"]}]}).order == [
            "c",
            "n",
            "g",
        ]

    def test_a_childs_checks_add_to_its_parents(self, catalog):
        parent, child = ({"validation": {"deployment": {"checks": [name]}}} for name in "ab")
        assert child_of(catalog, parent, child).checks == ["a", "b"]

    @pytest.mark.parametrize(("general", "specific"), [("a", "z"), ("z", "a")])
    def test_the_more_specific_overlay_always_wins(self, catalog, general, specific):
        loaded = catalog(
            overlay(general, criteria=S, constraints=[{"name": "OS.release.ID", "value": "general"}]),
            overlay(specific, criteria=SX, constraints=[{"name": "OS.release.ID", "value": "specific"}]),
        )
        assert resolve(loaded, SX).constraints[0]["value"] == "specific"

    def test_an_earlier_query_leaves_no_trace(self, catalog):
        loaded = catalog(
            overlay("parent", validation={"conformance": {"checks": ["c"]}}),
            overlay("a", base="parent", criteria={"service": "a"}, validation={"deployment": {"checks": ["d"]}}),
            overlay("b", base="parent", criteria={"service": "b"}),
        )
        resolve(loaded, {"service": "a"})
        assert list(resolve(loaded, {"service": "b"}).phases) == ["conformance"]

    def test_a_disabled_component_leaves_the_order(self, catalog):
        components = [chart("a", overrides={"enabled": False}), chart("b", dependencyRefs=["a"])]
        assert resolve(catalog(overlay("s", criteria=S, componentRefs=components)), S).order == ["b"]

    def test_pre_manifests_stay_apart_from_manifests(self, catalog):
        component = chart("a", preManifestFiles=["components/cm.yaml"], manifestFiles=["components/cr.yaml"])
        files = {f"components/{name}.yaml": CONFIG_MAP.format(name) for name in ("cm", "cr")}
        (step,) = steps(resolve(catalog(overlay("s", criteria=S, componentRefs=[component]), files=files), S))
        assert [[item["metadata"]["name"] for item in part] for part in (step.pre_manifests, step.manifests)] == [
            ["cm"],
            ["cr"],
        ]

    @pytest.mark.parametrize("scheduling", [None, Scheduling(accelerated_tolerations=[{"key": "k"}], as_defaults=True)])
    def test_an_overlays_empty_tolerations_survive(self, catalog, scheduling):
        registry = {
            "components": [{"name": "a", "nodeScheduling": {"accelerated": {"tolerationPaths": ["ds.tolerations"]}}}]
        }
        own = overlay("s", criteria=S, componentRefs=[chart("a", overrides={"ds": {"tolerations": []}})])
        recipe = resolve(catalog(own, files={"registry.yaml": registry}), S, scheduling=scheduling)
        assert recipe.values("a") == {"ds": {"tolerations": []}}

    def test_node_tuning_without_a_selector_warns(self, catalog):
        rule = {"function": "CheckAcceleratedSelectorMissing", "message": "It would tune every node."}
        files = {"registry.yaml": {"components": [{"name": "tuning", "validations": [rule]}]}}
        loaded = catalog(overlay("s", criteria=S, componentRefs=[chart("tuning")]), files=files)
        assert resolve(loaded, S).warnings == ["tuning: It would tune every node."]
        assert resolve(loaded, S, scheduling=Scheduling(accelerated_selector={"gpu": "yes"})).warnings == []

    def test_a_missing_dependency_is_not_called_a_cycle(self, catalog):
        with pytest.raises(InputError, match=r"s.yaml:\d+: 'a' depends on 'x', which is not in the recipe"):
            resolve(catalog(overlay("s", criteria=S, componentRefs=[chart("a", dependencyRefs=["x"])])), S)

    def test_no_selector_goes_to_a_key_that_gpu_operator_ignores(self):
        recipe = resolve(Catalog(), {"service": "eks"}, scheduling=Scheduling(accelerated_selector={"gpu": "yes"}))
        assert "nodeSelector" not in recipe.values("gpu-operator")["daemonsets"]


def test_order_is_not_level_by_level(catalog):
    components = [chart("z"), chart("b"), chart("a", dependencyRefs=["b"])]
    assert resolve(catalog(overlay("s", criteria=S, componentRefs=components)), S).order == ["b", "a", "z"]


def test_order_runs_through_a_disabled_component(catalog):
    components = [chart("a", dependencyRefs=["m"]), chart("m", dependencyRefs=["z"]), chart("z")]
    loaded = catalog(overlay("s", criteria=S, componentRefs=components))
    assert resolve(loaded, S, overrides={"m": {"enabled": False}}).dependencies == {"a": ["z"], "z": []}


@pytest.mark.parametrize(
    ("overlays", "message"),
    [
        ([overlay("a", base="b", criteria=S), overlay("b", base="a")], "cycle: a -> b -> a"),
        ([overlay("a", base="bse", criteria=S)], "base 'bse' is not an overlay. Did you mean 'base'"),
        ([overlay("a", criteria=S, mixins=["m"])], "there is no mixin 'm'"),
        ([overlay("a", criteria=S, componentRefs=[chart("x", dependencyRefs=["x"])])], "cycle: x -> x"),
        (
            [overlay("a", criteria=S, componentRefs=[chart("x", valuesFile="gone.yaml")])],
            "gone.yaml is not in the catalog",
        ),
        ([overlay("a", criteria=S, componentRefs=[chart("x", version="^1.0")])], "Pin one exact chart version"),
        ([overlay("a", criteria=S, componentRefs=[chart("x", type="kustomize")])], "uses Kustomize"),
    ],
)
def test_what_cannot_be_installed_is_refused(catalog, overlays, message):
    with pytest.raises(InputError, match=message):
        steps(resolve(catalog(*overlays), S))


def test_values_layer_with_nulls_and_empty_lists_intact(catalog):
    files = {
        "components/a/values.yaml": {"shared": 1, "map": {"kept": 1, "nulled": {"x": 1}}, "list": [1]},
        "components/a/skipped.yaml": {"skipped": 1},
        "components/a/final.yaml": {"map": {"final": 1}, "shared": 2},
    }
    parent = chart("a", valuesFile="components/a/skipped.yaml", overrides={"map": {"parent": 1}})
    child = {"name": "a", "valuesFile": "components/a/final.yaml", "overrides": {"map": {"nulled": None}, "list": []}}
    loaded = catalog(
        overlay("parent", criteria=S, componentRefs=[parent]),
        overlay("child", base="parent", criteria=SX, componentRefs=[child]),
        files=files,
    )
    values = resolve(loaded, SX, overrides={"a": {"shared": 3, "map": {}}}).values("a")
    assert values == {"shared": 3, "map": {"kept": 1, "nulled": None, "final": 1, "parent": 1}, "list": []}


def test_an_empty_list_clears_a_phase_and_a_lower_floor_warns(catalog):
    parent = {"validation": {"performance": {"checks": ["a"], "constraints": [{"name": "bw", "value": ">= 0.5"}]}}}
    child = {"validation": {"performance": {"checks": [], "constraints": [{"name": "bw", "value": ">= 0.25"}]}}}
    recipe = child_of(catalog, parent, child)
    assert recipe.checks == []
    assert "bw '>= 0.25' loosens '>= 0.5'" in recipe.warnings[0]


def test_leaving_out_an_os_that_would_reach_more_fails(catalog):
    loaded = catalog(
        overlay("s", criteria=S),
        overlay("x", criteria={"accelerator": "x"}),
        overlay("o", criteria={**SX, "os": "cos"}),
    )
    with pytest.raises(InputError, match=r"need an OS\. Set it to cos"):
        resolve(loaded, SX)
    assert resolve(loaded, SX, allow_partial=True).applied_overlays == ["base", "s", "x"]


@pytest.mark.parametrize(
    ("spec", "refusal"),
    [
        ({"componentRefs": [{"name": "a", "namespace": "n", "overrides": {"safe": {"x": 1}}}, chart("new")]}, None),
        ({"componentRefs": [{"name": "a", "version": "2.0.0"}]}, "changes version of the existing component"),
        ({"componentRefs": [{"name": "a", "overrides": {"safety": 1}}]}, "changes overrides.safety"),
        ({"constraints": [{"name": "OS.release.ID", "value": "b"}]}, "already sets"),
    ],
)
def test_a_mixin_adds_but_does_not_redefine(catalog, spec, refusal):
    own = overlay(
        "s",
        criteria=S,
        mixins=["m", "m"],
        componentRefs=[chart("a")],
        constraints=[{"name": "OS.release.ID", "value": "a"}],
    )
    registry = {"components": [{"name": "a", "mixinSafeOverridePaths": ["safe"]}]}
    loaded = catalog(own, files={"mixins/m.yaml": overlay("m", "RecipeMixin", **spec), "registry.yaml": registry})
    if refusal:
        with pytest.raises(InputError, match=refusal):
            resolve(loaded, S)
    else:
        assert (resolve(loaded, S).order, resolve(loaded, S).values("a")) == (["a", "new"], {"safe": {"x": 1}})


@pytest.mark.parametrize(
    ("line", "is_template"),
    [
        ("namespace: {{ .Release.Namespace }}", True),
        ("{{- if true }}", True),
        ("note: '{{ $labels.node }} is down'", False),
    ],
)
def test_a_go_template_resolves_and_is_refused_only_at_install(catalog, line, is_template):
    own = overlay("s", criteria=S, componentRefs=[chart("a", manifestFiles=["components/m.yaml"])])
    recipe = resolve(catalog(own, files={"components/m.yaml": CONFIG_MAP.format("m") + f"  {line}\n"}), S)
    if is_template:
        with pytest.raises(InputError, match=r"components/m.yaml:5: this manifest is a Go template"):
            steps(recipe)
    else:
        assert steps(recipe)[0].manifests[0]["metadata"]["note"] == "{{ $labels.node }} is down"


CRITERIA = st.dictionaries(st.sampled_from(["service", "accelerator", "intent"]), st.sampled_from("pq"))


@st.composite
def random_overlays(draw):
    return [
        overlay(
            f"o{index}",
            base=draw(st.sampled_from(["base", *(f"o{earlier}" for earlier in range(index))])),
            criteria=draw(CRITERIA),
            componentRefs=[chart("c", overrides={"last": index, "seen": {f"o{index}": [index]}})],
            validation={"deployment": {"checks": [f"check{index}"]}},
        )
        for index in range(draw(st.integers(1, 6)))
    ]


def answer(catalog, query):
    recipe = resolve(catalog, query, allow_partial=True)
    return recipe.result(), {name: recipe.values(name) for name in recipe.order}


@given(random_overlays(), st.permutations(range(6)), CRITERIA.filter(bool))
def test_file_order_never_matters(tmp_path_factory, overlays, order, query):
    plain = small_catalog(tmp_path_factory.mktemp("plain"), *overlays)
    renamed = {f"{place}.yaml": item for place, item in zip(order, overlays, strict=False)}
    shuffled = write_files(tmp_path_factory.mktemp("shuffled"), {**renamed, "z.yaml": overlay("base")})
    assert answer(Catalog(plain), query) == answer(Catalog(shuffled), query)


@given(random_overlays(), st.lists(CRITERIA.filter(bool), min_size=2, max_size=4))
def test_one_query_never_affects_the_next(tmp_path_factory, overlays, queries):
    folder = small_catalog(tmp_path_factory.mktemp("catalog"), *overlays)
    shared = Catalog(folder)
    for query in queries:
        result, values = answer(shared, query)
        assert (result, values) == answer(Catalog(folder), query)
        for seen in values.get("c", {}).get("seen", {}).values():
            seen.append("scribble")
