"""After a pool fails, find out why in at most three rounds of pairs."""

import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from gpuyard.errors import some
from gpuyard.topology.model import shared_depth
from gpuyard.validation.verdict import Pair, Reason

PAIR_ROUNDS = 3
# Half a fabric still gives a pair 375 GB/s, so the pool's own threshold would let it through.
_OF_PUBLISHED = 0.8
_OF_MEDIAN = 0.85

Nodes = tuple[str, str]
Measure = Callable[[list[Nodes]], list[float | None] | None]
"""Runs pairs side by side. A failed run reads None; the whole answer is None if the round could not be run."""


@dataclass
class Blame:
    pairs: list[Pair] = field(default_factory=list)
    bad_nodes: dict[str, str] = field(default_factory=dict)
    """Each with its evidence."""
    reasons: list[Reason] = field(default_factory=list)


def find_blame(
    nodes: list[str],
    measure: Measure,
    published_pair: float | None,
    threshold: float,
    placement: Mapping[str, Sequence[str]] | None = None,
) -> Blame:
    if len(nodes) < 3:
        message = "With two nodes there is no third to compare with, so neither can be blamed."
        return Blame(reasons=[Reason(code="inconclusive", message=message, remedy="Add a node, and validate again.")])
    search = _Search(nodes, placement or {})
    bar = published_pair * _OF_PUBLISHED if published_pair else threshold
    for number in range(2, 2 + PAIR_ROUNDS):
        pairs = search.next_pairs() or search.far_pairs()
        readings = measure(pairs) if pairs else None
        if readings is None:
            break
        # Only the first round is a fair sample of the pool. Later ones are mostly suspects.
        if number == 2 and len(finished := [value for value in readings if value is not None]) > 1:
            bar = max(bar, statistics.median(finished) * _OF_MEDIAN)
        for pair, busbw in zip(pairs, readings, strict=True):
            search.add(Pair(round=number, nodes=pair, busbw=busbw, healthy=busbw is not None and busbw >= bar))
    return search.conclusion(bar)


class _Search:
    """A node is good once it has been in a healthy pair, and bad once it has failed with two good partners."""

    def __init__(self, nodes: list[str], placement: Mapping[str, Sequence[str]]) -> None:
        self.paths = {node: tuple(placement.get(node, ())) for node in nodes}
        self.nodes = sorted(nodes, key=lambda node: (self.paths[node], node))
        self.pairs: list[Pair] = []
        self.good: set[str] = set()
        self.history: dict[str, dict[str, list[Pair]]] = {node: {} for node in nodes}

    def add(self, pair: Pair) -> None:
        self.pairs.append(pair)
        for node, partner in (pair.nodes, pair.nodes[::-1]):
            self.history[node].setdefault(partner, []).append(pair)
        if pair.healthy:
            self.good.update(pair.nodes)

    def closeness(self, first: str, second: str) -> int:
        return shared_depth(self.paths[first], self.paths[second])

    def witnesses(self, node: str) -> list[str]:
        return [] if node in self.good else [partner for partner in self.history[node] if partner in self.good]

    def unsettled(self) -> list[str]:
        return [node for node in self.nodes if node not in self.good and len(self.witnesses(node)) < 2]

    def failed_paths(self) -> dict[Nodes, int]:
        """Pairs of good nodes that have never worked together, with the number of tries."""
        tries = {pair.nodes: self.history[pair.nodes[0]][pair.nodes[1]] for pair in self.pairs}
        return {
            nodes: len(runs)
            for nodes, runs in tries.items()
            if self.good.issuperset(nodes) and not any(run.healthy for run in runs)
        }

    def next_pairs(self) -> list[Nodes]:
        waiting = sorted(self.unsettled(), key=lambda node: len(self.history[node]))
        good, suspects = dict.fromkeys(sorted(self.good)), dict.fromkeys(waiting)
        pairs: list[Nodes] = []
        for node in waiting:
            if node not in suspects:
                continue
            # Good partners first. When they run out, suspects meet each other, which can still clear both.
            if partner := self.nearest_untried(node, good) or self.nearest_untried(node, suspects):
                pairs.append((node, partner))
                del suspects[node], (good if partner in good else suspects)[partner]
        return pairs + [path for path, tries in self.failed_paths().items() if tries == 1 and good.keys() >= set(path)]

    def nearest_untried(self, node: str, others: Collection[str]) -> str | None:
        """A near partner tests the node, where a far one would also test the links between them."""
        path = self.paths[node]
        for depth in range(len(path), -1, -1):
            for other in others:
                if self.paths[other][:depth] == path[:depth] and other != node and other not in self.history[node]:
                    return other
        return None

    def far_pairs(self) -> list[Nodes]:
        """When every pair so far was healthy, the links between switches are what is left to try."""
        if not all(pair.healthy for pair in self.pairs):
            return []
        pairs = zip(self.nodes[: len(self.nodes) // 2], self.nodes[(len(self.nodes) + 1) // 2 :], strict=True)
        return [
            (one, other)
            for one, other in pairs
            if self.paths[one] != self.paths[other] and other not in self.history[one]
        ]

    def slow_crossing(self) -> Reason | None:
        """Set if every slow pair, and no healthy one, leaves some switch."""
        slow, healthy = ([pair.nodes for pair in self.pairs if pair.healthy == wanted] for wanted in (False, True))
        if not (slow and healthy and all(self.paths.values())):
            return None
        deepest = max(self.closeness(*nodes) for nodes in slow)
        if deepest < min(self.closeness(*nodes) for nodes in healthy):
            switches = {self.paths[node][deepest:][0] for nodes in slow for node in nodes if self.paths[node][deepest:]}
        else:
            switches = set(filter(self.explains, {*self.paths[slow[0][0]], *self.paths[slow[0][1]]}))
        if not switches:
            return None
        message = f"The slow pairs are the ones that cross a switch: {some(sorted(switches))}. No healthy pair does."
        return Reason(code="cross-switch", message=message, remedy="Report these switches to the cloud provider.")

    def explains(self, switch: str) -> bool:
        """Whether the slow pairs are exactly those with one node under it."""
        return all(pair.healthy != (sum(switch in self.paths[node] for node in pair.nodes) == 1) for pair in self.pairs)

    def conclusion(self, bar: float) -> Blame:
        crossing = self.slow_crossing()
        blame = Blame(pairs=self.pairs, reasons=[crossing] if crossing else [])
        # A node that is alone under its switch looks the same as that switch, and can at least be replaced.
        if crossing and not set(self.nodes).intersection(*(pair.nodes for pair in self.pairs if not pair.healthy)):
            return blame
        for node in self.nodes:
            if len(witnesses := self.witnesses(node)) >= 2:
                runs = ", ".join(f"{_reading(self.history[node][other][-1])} with {other}" for other in witnesses)
                blame.bad_nodes[node] = f"{runs}; each of those reached at least {bar:.0f} GB/s with another node"
        for (first, second), tries in self.failed_paths().items():
            times = "twice" if tries > 1 else "in their one run"
            message = f"{first} and {second} failed together {times}, and each is healthy with another node."
            remedy = "If it repeats, report the two instances to the cloud provider, or replace either one."
            blame.reasons.append(Reason(code="bad-path", message=message, remedy=remedy))
        if not self.good and len({pair.round for pair in self.pairs}) == PAIR_ROUNDS:
            message = f"All {len(self.pairs)} pairs failed or stayed below {bar:.0f} GB/s, whatever the partner."
            remedy = "Look at what the nodes share: security group, image, driver and plugin."
            blame.reasons.append(Reason(code="common-fault", message=message, remedy=remedy))
        elif unsettled := self.unsettled():
            message = f"The pairs that could be run neither clear nor blame {some(unsettled)}."
            blame.reasons.append(Reason(code="inconclusive", message=message, remedy="Validate again."))
        elif not (blame.bad_nodes or blame.reasons):
            blame.reasons.append(
                Reason(
                    code="inconclusive",
                    message="Every node is healthy in a pair. The fault shows only at full size, or it has passed.",
                    remedy="Check that the threshold suits this many nodes, and validate again.",
                )
            )
        return blame


def _reading(pair: Pair) -> str:
    return "a failed run" if pair.busbw is None else f"{pair.busbw:.0f} GB/s"
