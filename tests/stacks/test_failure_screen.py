"""What is on the screen when an update has failed."""

import json

import pytest

from gpuyard.stacks.declare.outputs import validation_output, what_next
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.verdict import Suspect, Verdict
from tests.support import up

REPAIR = "gpuyard repair --stack eks-b200-training"
RELEASED = {
    "status",
    "simulated",
    "pool",
    "busbw",
    "threshold",
    "threshold_source",
    "published_busbw",
    "fabric_measured",
    "nodes",
    "suspects",
    "rounds",
    "reasons",
    "warnings",
    "checks",
    "suspect_details",
    "suggested_constraint",
    "logs",
    "fingerprint",
    "measured_at",
}
BY_HAND = "cloud instances delete --and-more-flags-than-fit-on-one-line --of-the-screen i-1"


def failed(count=1, action="replace", code="bad-node"):
    suspects = [
        Suspect(node=f"node-{number}", instance_id="i-1", evidence="slow", replace_command=BY_HAND, action=action)
        for number in range(count)
    ]
    names, reasons = [item.node for item in suspects], [reason("low-bandwidth"), reason(code)]
    return Verdict(status="failed", pool="gpu", suspects=names, suspect_details=suspects, reasons=reasons)


def lines_of(verdict, repair=REPAIR, required=False, **others):
    (lines,) = what_next({**others, "gpu": verdict}, {"gpu": repair}, "", None, required=required).values()
    return lines


@pytest.mark.bench
def test_the_last_screenful_has_the_cause_the_node_and_the_next_command(start_bench):
    bench = start_bench("gpuyard:pools.gpu.nodes=4", faults=["slow-node=2"])
    output = up(bench, ok=False).output
    rows = [line[start : start + 80] for line in output.splitlines() for start in range(0, len(line) or 1, 80)]
    screen = "\n".join(rows[-23:])
    for said in ("Pool gpu failed", "SIMULATED", bench.account.fleet.gpu_machines[2].name, "Cause: 288 GB/s", REPAIR):
        assert said in screen
    validation = json.loads(bench.run("pulumi", "stack", "output", "--json").stdout)["validation"]
    for verdict in (validation, validation["pools"]["gpu"]):
        assert set(verdict) >= RELEASED
        assert {"node", "instance_id", "evidence", "replace_command"} <= set(verdict["suspect_details"][0])


def test_without_node_actions_the_manual_command_is_given_whole():
    lines = lines_of(failed(), repair="")
    assert f"Replace it: {BY_HAND}" in lines
    assert "gpuyard repair" not in " ".join(lines)


@pytest.mark.parametrize("verdict", [failed(0, code="disk-pressure"), failed(action="none", code="disk-pressure")])
def test_what_no_repair_cures_gets_its_remedy(verdict):
    lines = lines_of(verdict)
    assert "Remedy: Free its disk, or raise diskGib." in lines
    assert lines[-1] == "Then run `pulumi up`, which measures again."
    assert "gpuyard repair" not in " ".join(lines)


def test_many_suspects_and_pools_still_fit():
    lines = lines_of(failed(100), spare=failed().model_copy(update={"busbw": 100}), fine=Verdict(status="passed"))
    assert (len(lines) <= 12, lines[-1]) == (True, f"Next: {REPAIR}")
    assert all(said in " ".join(lines) for said in ("And 98 more", "Also not passed: spare."))


def test_a_verdict_that_only_required_refuses_says_so():
    assert "validation.required accepts only a pass." in lines_of(Verdict(status="busy"), required=True)


def test_new_lines_sort_after_the_old_and_the_same_lines_keep_their_time():
    verdicts = {"gpu": Verdict(status="passed", pool="gpu")}
    same, other = ({"2020-01-01T00:00:00Z": lines_of(verdict)} for verdict in (verdicts["gpu"], failed()))
    assert what_next(verdicts, {}, "", same, required=False) == same
    assert min(what_next(verdicts, {}, "", other, required=False)) > max(other)


def test_the_setup_is_printed_once():
    output = validation_output({"gpu": Verdict(status="passed", environment={"driver": "580"})})
    assert json.dumps(output).count("580") == 1


def test_a_pass_warns_that_a_failed_update_may_repeat_it():
    assert "from the last update that reached the gate" in " ".join(lines_of(Verdict(status="passed")))
