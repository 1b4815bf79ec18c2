"""Say what a line of an nccl-tests log may hold, and where.

A log says the same few things again and again with other numbers. So the patterns are tried on a line's shape, in
which every digit is 0, and the answer is kept for the next line of that shape.
"""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from gpuyard.validation.nccl_run import DATA_TYPES
from gpuyard.validation.signatures import SIGNATURES

NUMBER = re.compile(r"[0-9]{1,18}(\.[0-9]*)?(e[-+][0-9]{1,2})?")
REDOPS = ("sum", "prod", "max", "min", "avg", "mulsum", "none")

_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_LONGEST_KEPT = 400
_EMPTY = slice(0)
# Launchers, container runtimes and CI systems put anything at all before a line, so these are searched for.
_ROW_START = r"(?<![\w.-])[0-9]{1,18} +[0-9]{1,18} +(?:%s)\b"
ROW_START = re.compile(_ROW_START % "|".join(sorted(DATA_TYPES)))
_ROW_SHAPE = re.compile(_ROW_START % re.sub("[0-9]", "0", "|".join(sorted(DATA_TYPES))))
_USUAL_ROW = re.compile(rf"0+ +0+ +\w+ +(?:{'|'.join(REDOPS)}) +-0(?: +{NUMBER.pattern}){{8}}")
_STRUCTURE = re.compile(
    r"nccl-tests version|Collective test starting:|nThread|Reducing maxBytes|Rank +[0-9]|(?:size|bytes) .*busbw"
    r"|Out of bounds values|Avg bus bandwidth"
)
_RANK = re.compile(r"Rank\s+([0-9]{1,7})\s.*?\bon\s+(\S+)\s+device")
_HOST = re.compile(r"([\w.-]{1,253}):\d+:\d+ \[")
_ADAPTERS = re.compile(r"found ([0-9]{1,4}) nics")
_NCCL_VERSION = re.compile(r"NCCL version ([\w.+]{1,40})")
_NETWORKS = {
    "socket": re.compile(r"Using network Socket|via NET/Socket|Selected [Pp]rovider is (tcp|sockets)"),
    "ib": re.compile(r"(Using network |via NET/)(g?IB|NCCL RDMA Plugin)"),
    "efa": re.compile(r"Selected [Pp]rovider is efa\b"),
}
_SIGNATURE = re.compile(
    "|".join(re.escape(re.sub("[0-9]", "0", text)) for signature in SIGNATURES for text in signature.texts)
)


class Kind(Enum):
    """Lines of one kind that follow each other can be read together."""

    USUAL_ROW = auto()
    """Whole, with an operation, a negative root and eight numbers."""
    RANK = auto()
    REMARK = auto()
    OTHER = auto()


class Layout(NamedTuple):
    """Each slice is a part of the line."""

    kind: Kind
    row: slice
    """Empty if there is none. It may still be none, since int8 and int9 have one shape."""
    structure: slice | None
    rank: slice
    """Its number. Empty, like its host, if the line lists no rank."""
    host: slice
    networks: tuple[str, ...]
    channel: tuple[slice, bool] | None
    """Its host, and whether it has GPUDirect."""
    adapters: slice | None
    nccl_version: slice | None
    may_have_signature: bool


def layouts_of(lines: list[str]) -> list[Layout]:
    shapes = [line.encode("utf-8", "surrogatepass").translate(_ZEROS) for line in lines]
    return [_kept_layout(shape) if len(shape) <= _LONGEST_KEPT else _layout(shape) for shape in shapes]


def _layout(shape: bytes) -> Layout:
    line = shape.decode("utf-8", "surrogatepass").rstrip()
    row, structure = _ROW_SHAPE.search(line), _STRUCTURE.search(line)
    rank = structure and _RANK.match(line, structure.start())
    is_network = "NET/" in line or "Using network" in line or "Selected " in line
    is_channel = "via NET/" in line and "Socket" not in line
    if row:
        kind = Kind.USUAL_ROW if _USUAL_ROW.fullmatch(line, row.start()) else Kind.OTHER
    else:
        kind = Kind.RANK if rank else Kind.OTHER if structure else Kind.REMARK
    return Layout(
        kind=kind,
        row=slice(row.start(), len(line)) if row else _EMPTY,
        structure=slice(structure.start(), len(line)) if structure else None,
        rank=slice(*rank.span(1)) if rank else _EMPTY,
        host=slice(*rank.span(2)) if rank else _EMPTY,
        networks=tuple(name for name, pattern in _NETWORKS.items() if is_network and pattern.search(line)),
        channel=(_part(_HOST, line) or _EMPTY, "GDRDMA" in line) if is_channel else None,
        adapters=_part(_ADAPTERS, line) if is_network and not is_channel else None,
        nccl_version=None if is_network else _part(_NCCL_VERSION, line),
        may_have_signature=bool(_SIGNATURE.search(line)),
    )


_kept_layout = lru_cache(maxsize=1024)(_layout)


def _part(pattern: re.Pattern[str], line: str) -> slice | None:
    found = pattern.search(line)
    return slice(*found.span(1)) if found else None
