"""Today's code on what earlier releases stored. A fixture is never regenerated: a rename needs an alias."""

import json
from types import SimpleNamespace

import pytest

from gpuyard.clouds.registry import definition_of
from gpuyard.repair.journal import read_journal
from gpuyard.validation.records import node_tests, trend
from gpuyard.validation.records.config_maps import read_document, read_pool_evidence, read_records
from tests.released import FIXTURES, RELEASES, released_stack
from tests.support import codes

RELEASED = [(release, suffix) for release, suffixes in RELEASES.items() for suffix in suffixes]
QUICK = {("0.2.0", ""): pytest.mark.promise("What users have stored still opens")}
NAMED = {"metadata": {"name": "verdict-gpu"}}
STATES = sorted(FIXTURES.glob("state-*.json"))


@pytest.mark.bench
@pytest.mark.parametrize(("release", "suffix"), [pytest.param(*case, marks=QUICK.get(case, ())) for case in RELEASED])
def test_an_upgrade_replaces_nothing_restarts_no_node_and_needs_no_consent(start_bench, release, suffix):
    bench = released_stack(start_bench, suffix, release)
    bench.account.store.region.image_release += 100
    nodes = dict(bench.kubelet.machines)

    up = bench.pulumi("up")
    assert up.ok, up.output
    # Each release brings the watch new code, in a ConfigMap of a new name.
    assert [(op, urn) for op, urn in up.steps if op not in ("create", "update") and "/code-" not in urn] == []
    # In place, a waiting group gets its size, and one with autoRepair gets its new repair actions.
    is_updated = suffix in ("-waiting", "-storage")
    held = ["LaunchTemplate", "NodePool", "LustreFileSystem", *([] if is_updated else ["NodeGroup"])]
    assert [urn for _, urn in up.steps if any(f":{kind}::" in urn for kind in held)] == []
    assert bench.kubelet.machines == nodes
    if suffix == "-lab":
        rolled = bench.run("gpuyard", "roll", "--yes")
        assert rolled.returncode == 0, rolled.stdout + rolled.stderr
        assert len(nodes.keys() - bench.kubelet.machines.keys()) == 2, "only the two old nodes go"
    assert bench.outputs()["validation"]["status"] == ("pending" if suffix == "-waiting" else "passed")


def test_the_fixtures_hold_no_secret_and_no_local_path():
    assert {path.stem for path in STATES} >= {f"state-{release}{suffix}" for release, suffix in RELEASED}
    for fixture in STATES:
        assert not any(
            text in fixture.read_text() for text in ("/tmp", "project:///", "127.0.0.1", "ciphertext", '"salt"')
        )
        urns = sorted(item["urn"] for item in json.loads(fixture.read_text())["deployment"]["resources"])
        assert fixture.with_suffix(".urns").read_text().splitlines() == urns


@pytest.mark.parametrize(("status", "reasons"), [("passed", []), ("failed", ["low-bandwidth", "bad-node"])])
def test_a_stored_verdict_opens_whole(status, reasons):
    stored = json.loads((FIXTURES / f"verdict-0.1.0-{status}.json").read_text()) | NAMED
    record = read_records(SimpleNamespace(items=lambda *_, **__: [stored]))["gpu"]
    assert (record.verdict.status, codes(record.verdict), bool(record.logs)) == (status, reasons, True)
    for part in ("spec", "verdict", "measured"):
        assert _holds(getattr(record, part).model_dump(mode="json"), json.loads(stored["data"][f"{part}.json"]))
    assert record.measured.inputs.items() <= record.spec.measured_inputs().items(), "an upgrade must not make it stale"


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_the_cluster_records_open_whole(release):
    stored = json.loads((FIXTURES / f"config-maps-{release}.json").read_text())
    kube = SimpleNamespace(
        items=lambda *_, **__: [stored["verdict-gpu"] | NAMED], get=lambda path: stored.get(path.rpartition("/")[2])
    )
    record = read_records(kube)["gpu"]
    opened = {
        **{f"verdict-gpu/{part}": getattr(record, part) for part in ("spec", "verdict", "measured")},
        "repairs-gpu/repairs": read_journal(kube, "gpu"),
        "tested-gpu/tested": read_document(kube, "tested", "gpu", node_tests.NodeTests),
        "history-gpu/history": read_document(kube, "history", "gpu", trend._Stored),
    }
    for place, document in opened.items():
        name, part = place.split("/")
        if name in stored:
            assert _holds(document.model_dump(mode="json"), json.loads(stored[name]["data"][f"{part}.json"])), place
    assert record.measured.inputs.items() <= record.spec.measured_inputs().items()
    assert record.spec.cloud.node_actions == definition_of("eks").node_actions


def _holds(now, stored):
    """Later releases may add fields, at any depth."""
    if isinstance(stored, dict):
        return all(key in now and _holds(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(_holds, now, stored))
    return now == stored


@pytest.mark.parametrize("status", ["passed", "failed"])
def test_a_released_verdict_still_gives_each_node_its_pass_or_its_fault(status):
    stored = json.loads((FIXTURES / f"verdict-0.1.0-{status}.json").read_text()) | NAMED
    kube = SimpleNamespace(items=lambda *_, **__: [stored], get=lambda _: None)
    record = read_records(kube)["gpu"]
    evidence = read_pool_evidence(kube, record.spec.model_copy(update={"stack": "gpuyard/upgraded"}))
    expected = record.verdict.suspects if status == "failed" else record.verdict.nodes
    assert expected
    assert {name: test.outcome for name, test in evidence.tests.nodes.items()} == dict.fromkeys(expected, status)
