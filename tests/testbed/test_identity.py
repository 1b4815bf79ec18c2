"""The program refuses a testbed that no sweep could find."""

from datetime import UTC, datetime

import pytest

from gpuyard.errors import InputError
from gpuyard.stacks.config.loading import RawConfig, load
from tests.aws_mocks import config_with
from tests.support import ROOT

DEADLINE = {"expiry.at": "2099-01-01T00:00:00Z"}


@pytest.mark.parametrize(
    ("edits", "path"),
    [
        ({}, "testbed.id"),
        (DEADLINE, "testbed.id"),
        ({**DEADLINE, "testbed.id": "pr-2"}, "testbed.id"),
        ({"testbed.id": "pr-1"}, "expiry.at"),
    ],
)
def test_a_testbed_needs_its_own_id_and_a_deadline(edits, path):
    with pytest.raises(InputError) as refusal:
        load("testbed-pr-1", RawConfig(config_with(edits)), ROOT, datetime.now(UTC))
    assert [problem.partition(":")[0] for problem in refusal.value.problems] == [path]


@pytest.mark.parametrize("id", ["pr-1", 123])
def test_the_config_that_testbed_up_writes_is_accepted(id):
    raw = RawConfig(config_with({**DEADLINE, "testbed.id": id}))
    assert load(f"testbed-{id}", raw, ROOT, datetime.now(UTC)).config.testbed.id == str(id)
