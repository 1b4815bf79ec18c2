import json

import pytest

from gpuyard.validation.model.spec import Published, Threshold
from gpuyard.validation.nccl.judge import Expectation, judge_log
from gpuyard.validation.nccl.log import read_runs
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


OFI = "a:1:1 [0] NCCL WARN NET/OFI Request 0x7f completed with error. RC: 103. Error: "


@pytest.mark.parametrize(
    ("rows", "line", "first", "absent"),
    [
        (
            0,
            f"{OFI}4126 (Unresponsive receiver (reachable by EFA device but handshake failed))",
            "security-group",
            "peer-died",
        ),
        (0, f"{OFI}9 (Bad queue pair (QP) number. Peer host id: i-2)", "peer-died", "security-group"),
        (3, f"{OFI}15 (Unresponsive receiver)", "peer-died", "security-group"),
        (0, f"{OFI}5 (Invalid local key)", "fabric-error", "security-group"),
        (
            0,
            "NCCL WARN NET/OFI Unable to register memory (type = 2). RC: -14, Error: Bad address",
            "memory-registration",
            "memlock",
        ),
        (0, "NCCL WARN NET/OFI Unable to register memory (type = 1). RC: -12", "memlock", "memory-registration"),
        (
            0,
            "NCCL WARN NET/IB : Got completion with error 12; remote process exited or there was a network error",
            "rdma-link",
            "peer-died",
        ),
        (
            0,
            "transport/nvls.cc:254 NCCL WARN Cuda failure 401 'bad state'; unhandled cuda error",
            "fabric-manager",
            "gpu-error",
        ),
        (
            0,
            "NCCL WARN socketStartConnect: Connect to 192.0.2.1<5> failed : Connection refused",
            "rank-connection",
            "peer-unreachable",
        ),
        (0, "ssh: connect to host b port 22: Connection refused", "peer-unreachable", "rank-connection"),
    ],
)
def test_a_failure_text_gets_its_own_cause(rows, line, first, absent):
    found = codes(judged([*log_lines()[: 21 + rows], line]))
    assert (found[0], absent in found) == (first, False)


@pytest.mark.parametrize(
    "wrap",
    [
        "test\tRun it\t2026-01-01T00:00:00.1Z {}".format,
        "2026-01-01T00:00:00.123456789+01:00 stdout F {}".format,
        "[12:00:01] worker-0 | {}".format,
        "Jan  1 00:00:00 host nccl[77]: {}".format,
        lambda line: json.dumps({"log": f"{line}\n", "stream": "stdout"}),
    ],
)
def test_whatever_is_put_before_each_line_is_no_part_of_the_log(wrap):
    assert judged(map(wrap, log_lines(680))) == judged(log_lines(680))


def test_a_crash_is_not_dropped_beside_a_pass():
    crash = ["b: Test CUDA failure common.cu:941 'out of memory'"]
    for lines in ([*log_lines(680), *crash], [*crash, *log_lines(680)], [*log_lines(680), *crash, *log_lines(680)]):
        assert "out of memory" in judged(lines).reasons[0].message


@pytest.mark.parametrize("name", ["NCCL RDMA Plugin v9", "IBext_v8", "IB"])
def test_infiniband_under_any_plugins_name(name):
    (run,) = read_runs(log_lines(transport=f"a:1:1 [0] NCCL INFO Using network {name}"))
    assert run.evidence.transport == "ib"


def test_gpudirect_is_off_only_on_a_host_that_has_no_channel_with_it():
    def warnings(*channels):
        lines = [f"{host}:1:1 [0] NCCL INFO Channel 00 via NET/Libfabric/0{suffix}" for host, suffix in channels]
        return [item.code for item in judged([*lines, *log_lines(680)]).warnings]

    assert (warnings(("a", "/GDRDMA"), ("a", "")), warnings(("a", "/GDRDMA"), ("b", ""))) == ([], ["gpudirect-off"])


def test_a_whole_run_without_nvlink_sharp_fails():
    line = "h:1:1 [0] NCCL INFO Failed to bind NVLink SHARP (NVLS) Multicast memory. Proceeding without NVLS support."
    assert codes(judged([line, *log_lines(680)])) == ["nvls-broken"]


def test_an_unknown_warning_is_quoted_if_the_run_then_ends():
    line = "h:1:1 [0] init.cc:9 NCCL WARN something new"
    assert judged([line, *log_lines(680)]).status == "passed"
    assert "something new" in str(judged([*log_lines(680)[:6], line]).reasons)


def test_sockets_are_no_cause_on_one_node():
    lines = ["h:1:1 [0] NCCL INFO Using network Socket"]
    assert ["tcp-fallback" in codes(judged(lines, nodes)) for nodes in (1, 2)] == [False, True]


@pytest.mark.parametrize("indent", [None, 2, "\t"])
@pytest.mark.parametrize(("key", "listed"), [("bandwidth", range(8)), ("bandwidith", [0, 4])])
def test_json_reads_alike_however_it_is_spelt_indented_or_split_among_processes(indent, key, listed):
    half = {"time": GIB / 400_000, "alg_bw": 400, "bus_bw": 700, "nwrong": 0}
    row = {"size": GIB, "count": GIB // 4, "type": "float", "redop": "sum", "root": -1}
    config = {"ngpus": 2, "nthreads": 2, "maximum_bytes": GIB, "step_factor": 2}
    run = {
        "args": ["all_reduce_perf"],
        "config": config | {"devices": [{"rank": rank, "hostname": "h"} for rank in listed]},
        "results": [row | {"out_of_place": half, "in_place": half}],
        "out_of_bounds": {"count": 0, "okay": "true"},
        f"average_bus_{key}": {key: 700},
    }
    assert judged(json.dumps(run, indent=indent).splitlines(), nodes=1).status == "passed"
    crashed = json.dumps(run | {"results": [row]}, indent=indent)
    assert judged(f"{json.dumps(run)}\n{crashed}".splitlines(), nodes=1).status == "failed"
