"""After a pool fails, find out why in at most three rounds of pairs."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from gpuyard.validation.verdict import Pair, Reason, some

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


def find_blame(nodes: list[str], measure: Measure, published_pair: float | None, threshold: float) -> Blame:
    if len(nodes) < 3:
        message = "With two nodes there is no third to compare with, so neither can be blamed."
        return Blame(reasons=[Reason(code="inconclusive", message=message, remedy="Add a node, and validate again.")])
    search = _Search(sorted(nodes))
    bar = published_pair * _OF_PUBLISHED if published_pair else threshold
    for number in range(2, 2 + PAIR_ROUNDS):
        pairs = search.next_pairs()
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

    def __init__(self, nodes: list[str]) -> None:
        self.nodes = nodes
        self.pairs: list[Pair] = []
        self.good: set[str] = set()
        self.history: dict[str, dict[str, list[Pair]]] = {node: {} for node in nodes}

    def add(self, pair: Pair) -> None:
        self.pairs.append(pair)
        for node, partner in (pair.nodes, pair.nodes[::-1]):
            self.history[node].setdefault(partner, []).append(pair)
        if pair.healthy:
            self.good.update(pair.nodes)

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
        # Good partners first. When they run out, suspects meet each other, which can still clear both.
        free = dict.fromkeys([*sorted(self.good), *waiting])
        pairs: list[Nodes] = []
        for node in waiting:
            partner = next((other for other in free if other != node and other not in self.history[node]), None)
            if node in free and partner:
                pairs.append((node, partner))
                del free[node], free[partner]
        return pairs + [path for path, tries in self.failed_paths().items() if tries == 1 and free.keys() >= set(path)]

    def conclusion(self, bar: float) -> Blame:
        blame = Blame(pairs=self.pairs)
        for node in self.nodes:
            if len(witnesses := self.witnesses(node)) >= 2:
                runs = ", ".join(f"{_reading(self.history[node][other][-1])} with {other}" for other in witnesses)
                blame.bad_nodes[node] = f"{runs}; each of those reached {bar:.0f} GB/s with another node"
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
