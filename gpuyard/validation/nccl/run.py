"""One run of an nccl-tests binary, as its log tells it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

_TYPE_BYTES = {"half": 2, "bfloat16": 2, "float": 4, "double": 8, "int8": 1, "uint8": 1, "char": 1, "int": 4}
_TYPE_BYTES |= {"int32": 4, "uint32": 4, "int64": 8, "uint64": 8, "f8e4m3": 1, "f8e5m2": 1}
DATA_TYPES = frozenset(_TYPE_BYTES)
_MAX_CURVE_POINTS, _MAX_WARNINGS = 512, 3
# Old versions print a rounding error where #wrong now stands. Healthy ones are near 1e-06.
_MAX_ROUNDING_ERROR = 0.01


class Half(NamedTuple):
    """The out-of-place or the in-place columns of a row."""

    microseconds: float
    algbw: float
    busbw: float
    wrong: float | None


class Row(NamedTuple):
    size: int
    elements: int
    data_type: str
    redop: str | None
    root: int | None
    out_of_place: Half
    in_place: Half
    counts_wrong: bool

    @property
    def spans_buffer(self) -> bool:
        """False for collectives that split the buffer between ranks."""
        return self.elements * _TYPE_BYTES[self.data_type] == self.size


@dataclass
class Evidence:
    """What the lines around the table say."""

    networks: set[str] = field(default_factory=set)
    signatures: dict[str, str] = field(default_factory=dict)
    """The first line that showed each code."""
    explained: set[str] = field(default_factory=set)
    """Codes that a more telling line accounts for."""
    channels: dict[tuple[str, bool], str] = field(default_factory=dict)
    """The first network channel of each host, with GPUDirect and without."""
    adapters: int | None = None
    """The fewest fabric adapters that any rank opened."""
    nccl_version: str | None = None
    warnings: tuple[str, ...] = ()
    """The last few `NCCL WARN` texts that no signature knows."""
    clique_sizes: set[int] = field(default_factory=set)
    """For ranks that used NVLink between nodes, how many ranks they shared it with."""

    def add(self, other: "Evidence") -> None:
        self.networks |= other.networks
        self.signatures = other.signatures | self.signatures
        self.explained |= other.explained
        self.clique_sizes |= other.clique_sizes
        self.channels = other.channels | self.channels
        self.adapters = min(filter(None, [self.adapters, other.adapters]), default=None)
        self.nccl_version = self.nccl_version or other.nccl_version
        self.warnings = tuple(dict.fromkeys([*self.warnings, *other.warnings]))[-_MAX_WARNINGS:]

    @property
    def gpudirect_off(self) -> str | None:
        """The log line that shows GPUDirect to be off. A healthy host may lack it on some channels, but not on all."""
        plain = (line for (host, _), line in self.channels.items() if (host, True) not in self.channels)
        return self.signatures.get("gpudirect-off") or next(plain, None)

    @property
    def transport(self) -> str:
        """The network that NCCL used. One rank on sockets slows all the others, so sockets take precedence."""
        return next((name for name in ("socket", "ib", "efa") if name in self.networks), "unknown")


@dataclass
class Run:
    named_collective: str | None = None
    max_bytes: int | None = None
    reduced_max_bytes: int | None = None
    """The size to which nccl-tests lowered `max_bytes`, for lack of GPU memory."""
    step: tuple[int, str] | None = None
    hosts: dict[int, str] = field(default_factory=dict)
    """By rank."""
    repeats_rank_zero: bool = False
    times_are_cpu: bool = False
    rows: int = 0
    broken_rows: int = 0
    unchecked_rows: int = 0
    wrong_rows: int = 0
    wrong_count: int | None = None
    largest: Row | None = None
    peak_busbw: float | None = None
    curve: dict[int, float] = field(default_factory=dict)
    out_of_bounds: int | None = None
    footer_failed: bool = False
    avg_busbw: float | None = None
    evidence: Evidence = field(default_factory=Evidence)

    def add_row(self, row: Row) -> None:
        self.rows += 1
        halves = row.out_of_place, row.in_place
        errors = [half.wrong for half in halves if half.wrong is not None]
        self.unchecked_rows += len(errors) < len(halves)
        self.wrong_rows += any(error > (0 if row.counts_wrong else _MAX_ROUNDING_ERROR) for error in errors)
        if errors and row.counts_wrong:
            self.wrong_count = (self.wrong_count or 0) + round(sum(errors))
        self.peak_busbw = max(self.peak_busbw or 0, *(half.busbw for half in halves))
        # Where a size is repeated, the slowest reading stands.
        best = self.largest
        if best is None or (row.size, -row.out_of_place.busbw) > (best.size, -best.out_of_place.busbw):
            self.largest = row
        if len(self.curve) < _MAX_CURVE_POINTS:
            self.curve.setdefault(row.size, row.out_of_place.busbw)

    @property
    def complete(self) -> bool:
        return self.out_of_bounds is not None and self.avg_busbw is not None

    @property
    def ranks(self) -> int | None:
        return max(self.hosts) + 1 if self.hosts else None

    @property
    def nodes(self) -> int | None:
        return len(set(self.hosts.values())) if len(self.hosts) == self.ranks else None

    @property
    def busbw(self) -> float | None:
        return self.largest.out_of_place.busbw if self.largest else None

    @property
    def collective(self) -> str | None:
        """The name in the log, or else the only collective that prints such rows."""
        row = self.largest
        if self.named_collective or row is None:
            return self.named_collective
        rooted = row.root is not None and row.root >= 0
        if row.redop not in (None, "none"):
            return "reduce" if rooted else "all_reduce" if row.spans_buffer else "reduce_scatter"
        if rooted:
            return "broadcast" if row.spans_buffer else None
        return "all_gather" if row.root is None else None

    def summary(self) -> dict[str, Any]:
        return {
            "collective": self.collective,
            "collective_named_in_log": self.named_collective is not None,
            "ranks": self.ranks,
            "nodes": self.nodes,
            "rows": self.rows,
            "largest_size_bytes": self.largest.size if self.largest else None,
            "busbw_out_of_place": self.busbw,
            "busbw_in_place": self.largest.in_place.busbw if self.largest else None,
            "peak_busbw": self.peak_busbw,
            "avg_busbw": self.avg_busbw,
            "wrong_count": self.wrong_count,
            "out_of_bounds": self.out_of_bounds,
            "complete": self.complete,
            "transport": self.evidence.transport,
        }
