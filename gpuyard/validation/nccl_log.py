"""Read nccl-tests output in one pass, whatever launcher or terminal it came through."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from itertools import groupby, islice
from operator import attrgetter

from gpuyard.validation.nccl_json import lines_of_json
from gpuyard.validation.nccl_lines import NUMBER, REDOPS, ROW_START, Kind, Layout, layouts_of
from gpuyard.validation.nccl_run import DATA_TYPES, Evidence, Half, Row, Run
from gpuyard.validation.signatures import signatures_in

# mpirun's tags also turn up in the middle of rows.
_ANYWHERE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\[[\w.@-]{1,200},\d+\] ?<std(?:out|err)>:")
_DEBUG_START = re.compile(r"[A-Za-z][\w.-]{0,253}:\d+:\d+ \[\d+\] ")
_TIMESTAMP = re.compile(r"\s\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$")
_REST_OF_ROW = re.compile(
    r"(?<!\S)(?:[0-9][0-9.e+-]*|N/A)(?: +(?:[0-9][0-9.e+-]*|N/A)){3,15}(?=$| *[A-Za-z][\w.-]*:\d)"
)
_LIMITS = re.compile(r"maxBytes ([0-9]{1,18})(?: step: ([0-9]{1,18})\((factor|bytes)\))?")
_OUT_OF_BOUNDS = re.compile(r"Out of bounds values\s*:\s*([0-9]{1,18})\s+(OK|FAILED)")
_AVERAGE = re.compile(rf"Avg bus bandwidth\s*:\s*({NUMBER.pattern})")
_QUOTE = 400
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
    """Yield each run as it ends. A log with known errors but no run gives one empty run that holds them."""
    remaining = iter(lines)
    return read_batches(iter(lambda: list(islice(remaining, 1000)), []))


def read_batches(batches: Iterable[list[str]]) -> Iterator[Run]:
    """As `read_runs`, for a pipe: each batch holds the lines that have come so far."""
    reader = _Reader()
    for batch in batches:
        lines, end = _cleaned(batch), 0
        for kind, group in groupby(layouts_of(lines), attrgetter("kind")):
            layouts = list(group)
            start, end = end, end + len(layouts)
            reader.feed(kind, lines[start:end], layouts)
            while reader.finished:
                yield reader.finished.pop(0)
    if last := reader.finish():
        yield last


def _cleaned(lines: list[str]) -> list[str]:
    text = "".join(lines)
    if "{" in text:
        lines = list(_unwrapped(lines))
    elif "<" not in text and "\x1b" not in text:
        return lines
    return [_ANYWHERE.sub("", line) if "<std" in line or "\x1b" in line else line for line in lines]


def _unwrapped(lines: Iterable[str]) -> Iterator[str]:
    """Docker's log driver wraps each line in JSON, and `-J` writes a whole run as one line of it."""
    for line in lines:
        if line.startswith('{"'):
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                document = json.loads(line)
                yield from [str(document["log"])] if "log" in document else lines_of_json(document)
                continue
        yield line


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

    def feed(self, kind: Kind, lines: list[str], layouts: list[Layout]) -> None:
        """Lines of one kind. They are read together where that gives the same result, since it is much faster."""
        if not self.interrupted_row:
            if kind is Kind.REMARK:
                return self.remarks(lines, layouts)
            if kind is Kind.RANK:
                return self.ranks(lines, layouts)
            if kind is Kind.USUAL_ROW and self.correct_rows(lines, layouts):
                return None
        for line, layout in zip(lines, layouts, strict=True):
            self.line(line.rstrip(), layout)
        return None

    def line(self, line: str, layout: Layout) -> None:
        if line[layout.row] and (start := ROW_START.search(line)):
            self.enter(_Stage.ROWS)
            self.run.broken_rows += bool(self.interrupted_row)
            self.row(line[start.start() :])
        elif self.interrupted_row and (rest := _REST_OF_ROW.search(line)) and "NCCL" not in line[: rest.start()]:
            self.row(f"{self.interrupted_row} {line[rest.start() :]}")
        elif line[layout.rank]:
            self.ranks([line], [layout])
        elif not (layout.structure and self.structure(line[layout.structure])):
            self.remarks([line], [layout])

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

    def ranks(self, lines: list[str], layouts: list[Layout]) -> None:
        self.enter(_Stage.RANKS)
        hosts = self.run.hosts
        for line, layout in zip(lines, layouts, strict=True):
            rank = int(line[layout.rank])
            if rank == 0 and 0 in hosts:
                self.run.repeats_rank_zero = True
            hosts[rank] = line[layout.host]

    def correct_rows(self, lines: list[str], layouts: list[Layout]) -> bool:
        """Read usual rows by column. False, with nothing read, unless all have no root and no wrong value."""
        if self.columns and ("root" not in self.columns or self.columns[-1] in _ROUNDING_COLUMNS):
            return False
        rows = [line[layout.row].split() for line, layout in zip(lines, layouts, strict=True)]
        sizes, _, types, _, roots, _, _, busbw, wrong, _, _, busbw_in_place, wrong_in_place = zip(*rows, strict=True)
        if {*roots} != {"-1"} or {*wrong, *wrong_in_place} != {"0"} or not DATA_TYPES.issuperset(types):
            return False
        self.enter(_Stage.ROWS)
        self.run.add_correct_rows(
            list(map(int, sizes)),
            list(map(float, busbw)),
            max(map(float, busbw_in_place)),
            lambda index: _usual_row(*rows[index]),
        )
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
            self.remarks([line], layouts_of([line]))

    def remarks(self, lines: list[str], layouts: list[Layout]) -> None:
        # After a footer, these lines open the next run. If none follows, they belong to the last.
        evidence = self.after_footer if self.run.complete else self.run.evidence
        for line, layout in zip(lines, layouts, strict=True):
            if layout.networks:
                evidence.networks.update(layout.networks)
            if layout.channel:
                host, has_gpudirect = layout.channel
                if (key := (line[host], has_gpudirect)) not in evidence.channels:
                    evidence.channels[key] = line.strip()[:_QUOTE]
            elif layout.adapters:
                evidence.add(Evidence(adapters=int(line[layout.adapters])))
            elif layout.nccl_version:
                evidence.nccl_version = line[layout.nccl_version]
            if layout.may_have_signature:
                for signature in signatures_in(line):
                    evidence.signatures.setdefault(signature.code, line.strip()[:_QUOTE])
                    evidence.explained.update(signature.explains)


def _usual_row(size: str, count: str, data_type: str, redop: str, root: str, *figures: str) -> Row:
    first, second = Half(*map(float, figures[:4])), Half(*map(float, figures[4:]))
    return Row(int(size), int(count), data_type, redop, int(root), first, second, counts_wrong=True)


def _parse_row(line: str, columns: list[str]) -> Row | None:
    size, count, data_type, *fields = (_TIMESTAMP.sub("", line.rstrip()) if ":" in line else line).split()
    redop = fields.pop(0) if fields and fields[0] in REDOPS else None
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
    if not all(map(NUMBER.fullmatch, fields[:3] if wrong == "N/A" else fields)):
        return None
    return Half(float(time), float(algbw), float(busbw), None if wrong == "N/A" else float(wrong))
