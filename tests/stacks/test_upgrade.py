"""Today's code on the state that earlier releases stored. A fixture is never regenerated: a rename needs an alias."""

import json

import pytest
import yaml

from tests.support import ROOT

FIXTURES = sorted(ROOT.glob("tests/fixtures/state-*.json"))


@pytest.mark.bench
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_an_upgrade_replaces_nothing_and_restarts_no_node(start_bench, fixture):
    bench = start_bench()
    text = (
        fixture.read_text()
        .replace("@ENDPOINT@", bench.plane.endpoint)
        .replace("@CERTIFICATE@", bench.plane.certificate_data)
    )
    state = json.loads(text)
    salt = yaml.safe_load(bench.project.stack_file("eks-b200-training").read_text())["encryptionsalt"]
    state["deployment"]["secrets_providers"] = {"type": "passphrase", "state": {"salt": salt}}
    (bench.folder / "state.json").write_text(json.dumps(state))
    imported = bench.run("pulumi", "stack", "import", "--file", str(bench.folder / "state.json"))
    assert imported.returncode == 0, imported.stderr
    bench.account.store.region.image_release += 100

    preview = bench.pulumi("preview")
    assert preview.ok, preview.output
    steps = [(op, urn) for op, urn in preview.steps if "pulumi:providers:" not in urn.rpartition("$")[2]]
    assert [(op, urn) for op, urn in steps if op not in ("create", "update")] == []
    assert [urn for _, urn in steps if ":LaunchTemplate::" in urn or ":NodeGroup::" in urn] == []


def test_the_fixtures_hold_no_secret_and_no_local_path():
    assert FIXTURES
    for fixture in FIXTURES:
        assert not any(
            text in fixture.read_text() for text in ("/tmp", "project:///", "127.0.0.1", "ciphertext", '"salt"')
        )
        urns = sorted(item["urn"] for item in json.loads(fixture.read_text())["deployment"]["resources"])
        assert fixture.with_suffix(".urns").read_text().splitlines() == urns
