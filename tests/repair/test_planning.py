from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, strategies as st

from gpuyard.repair.journal import Repair
from gpuyard.repair.node_actions import Capacity
from gpuyard.repair.planning import Limits, Situation, plan
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.verdict import Suspect, Verdict

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def situation(actions=("replace",), codes=(), **changes):
    suspects = [
        Suspect(
            node=f"n{n}", instance_id=f"i-{n}", evidence="slow", replace_command="by hand", action=action, codes=["x"]
        )
        for n, action in enumerate(actions)
    ]
    names, reasons = [item.node for item in suspects], list(map(reason, codes))
    verdict = Verdict(status="failed", suspects=names, suspect_details=suspects, reasons=reasons)
    return replace(Situation(verdict, 8, NOW, Capacity(True, NOW + timedelta(days=1))), **changes)


def earlier(action, instance, **fields):
    return [Repair(node="n", instance_id=instance, action=action, started_at=NOW, step="done", **fields)]


@pytest.mark.parametrize(
    ("case", "said", "flag"),
    [
        *((situation(codes=[code]), code, None) for code in ("common-fault", "inconclusive", "cross-switch")),
        (situation(["replace", "reboot"], pool_size=2), "Every node", None),
        (situation(["none"]), "Neither", None),
        (situation(capacity=None), "Replace it: by hand", None),
        (situation(history=earlier("replace", "i-9", replacement="i-0", codes=["x"])), "seems to have come back", None),
        (situation(gpu_work={"n0": ["ml/train"]}), "ml/train", "evict"),
        (situation(capacity=Capacity()), "--allow-unreserved", "allow_unreserved"),
        (situation(capacity=Capacity(True, NOW + timedelta(minutes=59))), "--in-last-hour", "in_last_hour"),
    ],
)
def test_it_stops_and_only_its_own_flag_overrules_that(case, said, flag):
    flags = {"evict": True, "allow_unreserved": True, "in_last_hour": True}
    step = plan(case, Limits(9, **flags | ({flag: False} if flag else {})))[0]
    assert (step.action, said in step.why) == ("quarantine", True)
    assert plan(case, Limits(9, **flags))[0].action == ("replace" if flag else "quarantine")


def test_a_reboot_needs_no_reservation_is_tried_once_and_shares_its_nodes_budget():
    assert plan(situation(["reboot"], capacity=Capacity()), Limits())[0].action == "reboot"
    again = situation(["reboot", "reboot"], history=earlier("reboot", "i-0"), spent_on={"i-0"})
    assert [step.action for step in plan(again, Limits())] == ["replace", "quarantine"]


@given(
    st.lists(st.sampled_from(["none", "reboot", "replace"]), max_size=7), st.integers(0, 4), st.sets(st.integers(0, 9))
)
def test_no_plan_exceeds_its_budget(actions, budget, spent):
    spent = {f"i-{n}" for n in spent}
    steps = plan(situation(actions, spent_on=spent), Limits(budget))
    touched = {step.suspect.instance_id for step in steps if step.action != "quarantine"}
    assert len(steps) == len(actions)
    assert not touched or len(touched | spent) <= budget


@pytest.mark.parametrize(
    ("days", "codes", "action"),
    [(0, ["y"], "replace"), (9, ["x"], "replace"), (9, ["y"], "reboot"), (40, ["x"], "reboot")],
)
def test_an_old_reboot_for_another_fault_is_not_held_against_a_node(days, codes, action):
    case = situation(["reboot"], history=earlier("reboot", "i-0", codes=codes), capacity=Capacity(True))
    assert plan(replace(case, now=NOW + timedelta(days=days)), Limits())[0].action == action
