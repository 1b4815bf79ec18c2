import json

import pytest

from gpuyard.validation.judge import Expectation, judge_log
from gpuyard.validation.nccl_log import read_runs
from gpuyard.validation.spec import Published, Threshold
from tests.support import codes, gpuyard
from tests.validation.logs import GIB, log_lines


def judged(lines, nodes=2, floor=350, inclusive=True):
    expected = Expectation(nodes, 8, Threshold(busbw=floor, source="a test", inclusive=inclusive), "efa")
    return judge_log(read_runs(lines), expected, Published(pair=684, ring=377))


@pytest.mark.parametrize(
    ("busbw", "inclusive", "status"), [(350, True, "passed"), (349.99, True, "failed"), (350, False, "failed")]
)
def test_there_is_no_slack(busbw, inclusive, status):
    assert judged(log_lines(busbw), inclusive=inclusive).status == status


def test_a_log_cut_anywhere_before_its_footer_never_passes():
    text = "\n".join(log_lines(680))
    lines = text.splitlines()
    assert judged(lines).status == "passed"
    assert {judged(lines[:count]).status for count in range(len(lines))} == {"failed"}
    last_row, footer = text.index(lines[-3]), text.index("# Avg")
    assert {judged(text[:count].splitlines()).status for count in range(last_row, footer)} == {"failed"}


def test_a_public_log_cut_anywhere_before_its_footer_never_passes(reference):
    text = (reference / "nccl-logs/p5-eks-tags-inside-rows.log").read_text()
    lines = [line for line in text.splitlines() if "NCCL INFO" not in line or "Selected" in line]
    footer = next(number for number, line in enumerate(lines) if "Avg bus" in line)
    assert judged(text.splitlines()).status == judged(lines[: footer + 1]).status == "passed"
    assert {judged(lines[:count]).status for count in range(footer + 1)} == {"failed"}


@pytest.mark.parametrize("junk", ["nan", "inf", "-7", "123456", "x", ""])
@pytest.mark.parametrize("column", range(13))
def test_a_corrupt_column_never_passes(column, junk):
    lines = [line for line in log_lines(680) if "Collective" not in line]
    fields = lines[-3].split()
    fields[column] = junk
    lines[-3] = " ".join(fields)
    assert judged(lines).status == "failed"


def edited(old, new):
    return [line.replace(old, new) for line in log_lines(680)]


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        (log_lines(680, transport="Using network Socket"), "tcp-fallback"),
        ([*log_lines(680), "b:1:1 [0] NCCL INFO Using network Socket"], "tcp-fallback"),
        (log_lines(680, transport="Using network Libfabric"), "transport-unproven"),
        (log_lines(680, transport="Using network IB"), "wrong-transport"),
        (log_lines(680, hosts=("a", "a")), "wrong-ranks"),
        (log_lines(680, hosts=("a", "b", "c")), "wrong-ranks"),
        (edited("on b device  0", "on a device  0"), "wrong-ranks"),
        ([line for line in log_lines(680) if "Rank  3" not in line], "ranks-unknown"),
        ([line.replace("2 FAILED", "0 OK") for line in log_lines(680, wrong=True)], "wrong-values"),
        (edited("0 OK", "1 FAILED"), "wrong-values"),
        ([line[:-1] + "N/A" if "float" in line else line for line in log_lines(680)], "values-unchecked"),
        (edited(f"maxBytes {16 * GIB}", f"maxBytes {32 * GIB}"), "size-not-reached"),
        (edited("all_reduce_perf", "sendrecv_perf"), "no-run"),
        ([*log_lines(100), *log_lines(680)], "low-bandwidth"),
        (["a: Test CUDA failure common.cu:1 'system not yet initialized'"], "fabric-manager"),
        ([], "no-run"),
    ],
)
def test_a_fast_number_is_not_enough(lines, code):
    verdict = judged(lines)
    assert (verdict.status, verdict.suggested_constraint) == ("failed", None)
    assert code in codes(verdict)


def test_a_real_pass_supports_a_tighter_constraint():
    verdict = judged(log_lines(680))
    assert (verdict.suggested_constraint, verdict.fabric_measured, verdict.warnings) == (">= 645", True, [])


def test_a_half_dead_pair_passes_with_a_warning():
    verdict = judged(log_lines(375))
    assert (verdict.status, verdict.warnings[0].code, verdict.suggested_constraint) == (
        "passed",
        "below-published",
        None,
    )


def test_one_node_passes_without_measuring_the_fabric():
    verdict = judged(log_lines(700, hosts=("a",), transport=None), nodes=1)
    assert (verdict.status, verdict.fabric_measured) == ("passed", False)


@pytest.mark.parametrize(("floor", "code"), [("350", 0), ("400", 1), ("nan", 2)])
def test_the_command_exits_by_verdict(floor, code):
    result = gpuyard(
        "nccl", "judge", "--nodes", 2, "--min-busbw", floor, "--format", "json", input="\n".join(log_lines())
    )
    assert result.exit_code == code
    assert code == 2 or json.loads(result.stdout)["busbw"] == 377
