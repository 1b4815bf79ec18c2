import gzip
import io
import json
from types import SimpleNamespace

import pytest
from hypothesis import given, strategies as st

from gpuyard.validation.model.spec import Published, Threshold
from gpuyard.validation.nccl.judge import Expectation, judge_log
from gpuyard.validation.nccl.log import read_evidence, read_runs
from gpuyard.validation.nccl.signatures import SIGNATURES
from gpuyard.validation.nccl.stream import lines_in
from tests.support import gpuyard
from tests.validation.logs import log_lines


def summaries(lines):
    return [run.summary() for run in read_runs(lines)]


CLEAN = summaries(log_lines())


def test_a_clean_log():
    (run,) = CLEAN
    assert (run["ranks"], run["nodes"], run["rows"], run["busbw_out_of_place"]) == (16, 2, 32, 377)
    assert (run["collective"], run["transport"], run["wrong_count"], run["complete"]) == ("all_reduce", "efa", 0, True)


@pytest.mark.parametrize(
    "dress",
    [
        lambda line: f"[1,0]<stdout>:{line.replace(' -1 ', ' -1[1,0]<stdout>: ')}",
        lambda line: f"[prterun-host-12@1,0]<stdout>: {line}",
        lambda line: f" 0: {line}",
        lambda line: f"[pod/job-0/nccl] 2027-01-02T03:04:05.678Z {line}",
        lambda line: f"\x1b[32m{line}\x1b[0m\r\n",
        lambda line: line.lstrip("#"),
        lambda line: f"{line}  2027-01-02 03:04:05" if "float" in line else line,
    ],
)
def test_what_launchers_and_terminals_add_changes_nothing(dress):
    assert summaries(map(dress, log_lines())) == CLEAN


def test_a_row_that_a_debug_line_splits_is_joined():
    lines = log_lines()
    start, end = lines[-3].split(" -1 ")
    lines[-3:-2] = [f"{start} -1host-a:7:7 [3] NCCL INFO Connected all trees", "host-a:8:8 [4] NCCL INFO done", end]
    assert summaries(lines) == CLEAN


@pytest.mark.parametrize(
    ("row", "collective", "wrong"),
    [
        ("1024 256 float sum 9.0 0.11 0.20 5e-07 9.0 0.11 0.21 5e-07", "all_reduce", None),
        ("1024 16 float 9.0 0.11 0.20 0e+00 9.0 0.11 0.21 0e+00", "all_gather", None),
        ("1024 256 float 0 9.0 0.11 0.20 N/A 9.0 0.11 0.21 N/A", "broadcast", None),
        ("1024 16 float sum -1 1.6e+07 0.11 0.20 1.6e+07 9.0 0.11 0.21 0", "reduce_scatter", 16_000_000),
        ("1024 256 float sum -1 9.0 0.11 0.20 0 1 2 3 4 9.0 0.11 0.21 0 1 2 3 4", "all_reduce", 0),
        ("1024 16 float none -1 9.0 0.11 0.20 0 9.0 0.11 0.21 N/A", None, 0),
    ],
)
def test_row_layouts(row, collective, wrong):
    (run,) = summaries([row])
    assert (run["collective"], run["wrong_count"]) == (collective, wrong)
    assert (run["busbw_out_of_place"], run["busbw_in_place"]) == (0.2, 0.21)


def test_several_runs_keep_their_own_evidence():
    dead = log_lines(transport=None)[:8]
    runs = summaries([*log_lines(), *log_lines(4.0, transport="x NCCL INFO Using network Socket"), *dead])
    assert [(run["transport"], run["complete"]) for run in runs] == [
        ("efa", True),
        ("socket", True),
        ("unknown", False),
    ]


@pytest.mark.parametrize(
    ("line", "transport"),
    [
        ("Using network Libfabric", "unknown"),
        ("NET/OFI Selected Provider is tcp", "socket"),
        ("Using network IB", "ib"),
    ],
)
def test_libfabric_alone_does_not_prove_efa(line, transport):
    assert read_evidence(line).transport == transport


@pytest.mark.parametrize(
    ("text", "code"), [(text, item.code) for item in SIGNATURES if not item.only_with for text in item.texts]
)
def test_a_signature_is_found_even_glued_to_half_a_row(text, code):
    assert code in read_evidence(f"   8   2  float  sum  -1host: {text}").signatures


WORDS = st.sampled_from([*" ".join(log_lines()[-4:] + log_lines()[:6]).split(), "nan", "\n", "9" * 30])


@given(st.lists(WORDS | st.text(max_size=3), max_size=40))
def test_no_text_breaks_the_reader(words):
    json.dumps(summaries(" ".join(words).splitlines()), allow_nan=False)


def test_lines_that_differ_only_in_digits_keep_their_own_meaning():
    channels = [f"node-{number}:7:7 [0] NCCL INFO via NET/Libfabric/0" for number in (1, 2)]
    evidence = read_evidence("\n".join([*channels, "-62 (No data available)", "-61 (No data available)"]))
    assert list(evidence.channels) == [("node-1", False), ("node-2", False)]
    assert evidence.signatures == {"provider-not-efa": "-61 (No data available)"}


@given(st.integers(1, 4), st.integers(0, 12), st.sampled_from(["0", "-1", "9e+99", "nan", "²", "", "#", "1" * 8000]))
def test_a_damaged_word_never_raises_the_reading_of_a_pass(line, word, damage):
    lines = log_lines()
    words = lines[-line].split()
    words[word % len(words)] = damage
    lines[-line] = " ".join(words)
    verdict = judge_log(read_runs(lines), Expectation(2, 8, Threshold(busbw=350, source="a test")), Published())
    assert verdict.status == "failed" or verdict.busbw == 377


@pytest.mark.parametrize(("log", "runs"), [([], 0), (log_lines() * 3, 3)], ids=["none", "three"])
def test_parse_prints_one_document_for_any_number_of_runs(log, runs):
    assert json.loads(gpuyard("nccl", "parse", input="\n".join(log)).stdout) == {"runs": CLEAN * runs}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_parse_reads_stdin(encoding):
    result = gpuyard("nccl", "parse", "-", input="\r\n".join(log_lines()).encode(encoding))
    assert json.loads(result.stdout) == {"runs": CLEAN}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_line_is_given_as_soon_as_it_has_come_however_the_pipe_splits_it(encoding, end):
    data = io.BytesIO(f"é{end}{end}{'x' * 9000}{end}last".encode(encoding))
    lines = lines_in(SimpleNamespace(read1=lambda _: data.read(1)))
    assert (next(lines), data.tell() <= 8) == ("é\n", True)
    assert list(lines) == ["\n", "x" * 8192, "x" * 808 + "\n", "last"]


def test_a_compressed_log_is_refused():
    assert "zcat" in gpuyard("nccl", "parse", input=gzip.compress(b"log")).stderr


def test_public_logs_are_read_correctly(reference):
    entries = json.loads((reference / "nccl-logs/index.json").read_text())["logs"]
    assert entries
    for entry in entries:
        runs = summaries((reference / "nccl-logs" / entry["file"]).read_text().splitlines())
        for run, right in zip(runs, entry.get("runs", [entry]), strict=True):
            if not right["rows"] and not right["collective_named_in_log"]:
                run.pop("collective")
            assert run == {key: right[key] for key in run}, entry["file"]
