"""Read nccl-tests output in one pass, whatever launcher or terminal it came through."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from itertools import islice

from gpuyard.validation.nccl.json_output import lines_of_json
from gpuyard.validation.nccl.remarks import read_remark
from gpuyard.validation.nccl.run import DATA_TYPES, Evidence, Half, Row, Run

_NUMBER = re.compile(r"[0-9]{1,18}(\.[0-9]*)?(e[-+][0-9]{1,2})?")
_REDOPS = ("sum", "prod", "max", "min", "avg", "mulsum", "none")
# Launchers, container runtimes and CI systems put anything at all before a line, so these two are searched for.
_ROW_START = re.compile(rf"(?<![\w.-])[0-9]{{1,18}} +[0-9]{{1,18}} +(?:{'|'.join(sorted(DATA_TYPES))})\b")
_STRUCTURE = re.compile(
    r"nccl-tests version|Collective test starting:|nThread|Reducing maxBytes|Rank +[0-9]|(?:size|bytes) .*busbw"
    r"|Out of bounds values|Avg bus bandwidth"
)
_RANK = re.compile(r"Rank\s+([0-9]{1,7})\s.*?\bon\s+(\S+)\s+device")
# mpirun's tags also turn up in the middle of rows.
_ANYWHERE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\[[\w.@-]{1,200},\d+\] ?<std(?:out|err)>:")
_DEBUG_START = re.compile(r"[A-Za-z][\w.-]{0,253}:\d+:\d+ \[\d+\] ")
_TIMESTAMP = re.compile(r"\s\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$")
_REST_OF_ROW = re.compile(
    r"(?<!\S)(?:[0-9][0-9.e+-]*|N/A)(?: +(?:[0-9][0-9.e+-]*|N/A)){3,15}(?=$| *[A-Za-z][\w.-]*:\d)"
)
_LIMITS = re.compile(r"maxBytes ([0-9]{1,18})(?: step: ([0-9]{1,18})\((factor|bytes)\))?")
_OUT_OF_BOUNDS = re.compile(r"Out of bounds values\s*:\s*([0-9]{1,18})\s+(OK|FAILED)")
_AVERAGE = re.compile(rf"Avg bus bandwidth\s*:\s*({_NUMBER.pattern})")
_JSON_RUN = re.compile(r'"args": ?\[\s*"([^"]{0,999}_perf\w*)"')
_MAX_JSON_LINES = 100_000
_ROUNDING_COLUMNS = ("error", "res")


class _Stage(IntEnum):
    """The parts of a run in order. Going back means that another run has begun."""

    VERSION = 1
    NAME = 2
    LIMITS = 3
    RANKS = 4
    COLUMNS = 5
    ROWS = 6
    FOOTER = 7


_REPEATING = (_Stage.RANKS, _Stage.ROWS, _Stage.FOOTER)


def read_runs(lines: Iterable[str]) -> Iterator[Run]:
    """Yield each run as it ends. A log with known errors but no run gives one empty run with those errors."""
    reader = _Reader()
    for line in _unwrapped(lines):
        reader.read_line(_ANYWHERE.sub("", line).rstrip())
        while reader.finished:
            yield reader.finished.pop(0)
    if last := reader.finish():
        yield last


def _unwrapped(lines: Iterable[str]) -> Iterator[str]:
    """Docker's log driver wraps each line in JSON, and `-J` writes a whole run as one line of JSON."""
    remaining = iter(lines)
    for line in remaining:
        block = [line]
        if line.lstrip().startswith("{"):
            if line.strip() == "{":  # jq or an editor has indented it.
                closing = line.rstrip().replace("{", "}")
                for more in islice(remaining, _MAX_JSON_LINES):
                    block.append(more)
                    if more.rstrip() == closing:
                        break
            text = "".join(block)
            if program := _JSON_RUN.search(text):  # A run that crashed leaves JSON with parts missing.
                block = [f"# Collective test starting: {program[1]}"]
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                document = json.loads(text)
                block = [str(document["log"])] if "log" in document else lines_of_json(document)
        yield from block


def read_evidence(text: str) -> Evidence:
    evidence = Evidence()
    for run in read_runs(text.splitlines()):
        evidence.add(run.evidence)
    return evidence


class _Reader:
    def __init__(self) -> None:
        self.run = Run()
        self.stage: _Stage | None = None
        self.columns: list[str] = []
        self.interrupted_row = ""
        self.after_footer = Evidence()
        self.finished: list[Run] = []

    def read_line(self, line: str) -> None:
        if start := _ROW_START.search(line):
            self.enter(_Stage.ROWS)
            self.run.broken_rows += bool(self.interrupted_row)
            self.row(line[start.start() :])
        elif self.interrupted_row and (rest := _REST_OF_ROW.search(line)) and "NCCL" not in line[: rest.start()]:
            self.row(f"{self.interrupted_row} {line[rest.start() :]}")
        elif not ((start := _STRUCTURE.search(line)) and self.structure(line[start.start() :])):
            self.remark(line)

    def finish(self) -> Run | None:
        self.run.broken_rows += bool(self.interrupted_row)
        self.run.evidence.add(self.after_footer)
        return self.run if self.stage or self.run.evidence != Evidence() else None

    def enter(self, stage: _Stage) -> None:
        if self.stage and (stage < self.stage or (stage == self.stage and stage not in _REPEATING)):
            self.run.broken_rows += bool(self.interrupted_row)
            self.finished.append(self.run)
            self.run = Run(evidence=self.after_footer)
            self.columns, self.interrupted_row, self.after_footer = [], "", Evidence()
        self.stage = stage

    def structure(self, line: str) -> bool:
        if line.startswith("nccl-tests version"):
            self.enter(_Stage.VERSION)
        elif line.startswith("Collective test starting:"):
            self.enter(_Stage.NAME)
            self.run.named_collective = re.sub(r"^.*[/:]\s*|_perf\w*$", "", line)
        elif line.startswith("nThread") and (limits := _LIMITS.search(line)):
            self.enter(_Stage.LIMITS)
            self.run.max_bytes = int(limits[1])
            self.run.step = (int(limits[2]), limits[3]) if limits[2] else None
        elif reduced := re.match(r"Reducing maxBytes to ([0-9]{1,18})", line):
            self.run.reduced_max_bytes = int(reduced[1])
        elif rank := _RANK.match(line):
            self.enter(_Stage.RANKS)
            self.run.repeats_rank_zero |= int(rank[1]) == 0 and 0 in self.run.hosts
            self.run.hosts[int(rank[1])] = rank[2]
        elif line.startswith(("size ", "bytes ")) and "busbw" in line:
            self.enter(_Stage.COLUMNS)
            self.columns = line.split()
            self.run.times_are_cpu = "cputime" in self.columns
        elif bounds := _OUT_OF_BOUNDS.match(line):
            self.enter(_Stage.FOOTER)
            self.run.out_of_bounds = max(self.run.out_of_bounds or 0, int(bounds[1]))
            self.run.footer_failed |= bounds[2] != "OK"
        elif average := _AVERAGE.match(line):
            self.enter(_Stage.FOOTER)
            self.run.avg_busbw = float(average[1])
        else:
            return False
        return True

    def row(self, line: str) -> None:
        # A row is printed in three pieces, and another rank's debug line can land between them.
        debug = _DEBUG_START.search(line) if "[" in line else None
        row = _parse_row(line[: debug.start()] if debug else line, self.columns)
        self.interrupted_row = line[: debug.start()] if debug and not row else ""
        if row:
            self.run.add_row(row)
        elif not debug:
            self.run.broken_rows += 1
        if debug or not row:
            self.remark(line)

    def remark(self, line: str) -> None:
        # After a footer, a remark opens the next run. If no run follows, the remark belongs to the last run.
        read_remark(line, self.after_footer if self.run.complete else self.run.evidence)


def _parse_row(line: str, columns: list[str]) -> Row | None:
    size, count, data_type, *fields = (_TIMESTAMP.sub("", line.rstrip()) if ":" in line else line).split()
    redop = fields.pop(0) if fields and fields[0] in _REDOPS else None
    has_root = "root" in columns if columns else len(fields) % 2 == 1
    root = fields.pop(0) if has_root and fields else None
    # `-I 1` adds four columns to each half.
    if data_type not in DATA_TYPES or len(fields) not in (8, 16) or not re.fullmatch(r"-1|[0-9]{1,7}", root or "0"):
        return None
    first, second = _parse_half(fields[:4]), _parse_half(fields[len(fields) // 2 :][:4])
    if not (first and second):
        return None
    counts_wrong = columns[-1] not in _ROUNDING_COLUMNS if columns else bool(redop and root)
    return Row(int(size), int(count), data_type, redop, int(root) if root else None, first, second, counts_wrong)


def _parse_half(fields: list[str]) -> Half | None:
    time, algbw, busbw, wrong = fields
    if not all(map(_NUMBER.fullmatch, fields[:3] if wrong == "N/A" else fields)):
        return None
    return Half(float(time), float(algbw), float(busbw), None if wrong == "N/A" else float(wrong))
