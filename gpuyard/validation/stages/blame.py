"""After a pool fails, find out why in at most three rounds of pairs."""

import math
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from gpuyard.errors import some
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.spec import HEALTHY_PAIR
from gpuyard.validation.model.verdict import Pair, Reason

PAIR_ROUNDS = 3
UNKNOWN = math.nan
"""The reading of a pair that never ran, or whose log was lost. It counts neither for its nodes nor against them."""
_OF_MEDIAN = 0.85
_PARTNERS_TRIED = 64

Nodes = tuple[str, str]
Measure = Callable[[list[Nodes]], list[float | None] | None]
"""Runs pairs side by side. A failed run reads None; the whole answer is None if the round could not be run."""


@dataclass
class Blame:
    pairs: list[Pair] = field(default_factory=list)
    bad_nodes: dict[str, str] = field(default_factory=dict)
    """The evidence against each bad node."""
    reasons: list[Reason] = field(default_factory=list)


def find_blame(
    nodes: list[str],
    measure: Measure,
    published_pair: float | None,
    threshold: float,
    placement: Mapping[str, Sequence[str]] | None = None,
) -> Blame:
    if len(nodes) < 3:
        message = "Neither node fails a test of its own, and there is no third to compare with."
        return Blame(reasons=[reason("inconclusive", message, "Add a node, and validate again.")])
    search = _Search(nodes, placement or {})
    bar = published_pair * HEALTHY_PAIR if published_pair else threshold
    for number in range(2, 2 + PAIR_ROUNDS):
        pairs = search.next_pairs()
        readings = measure(pairs) if pairs else None
        if readings is None:
            break
        known = [
            (pair, busbw) for pair, busbw in zip(pairs, readings, strict=True) if busbw is None or not math.isnan(busbw)
        ]
        # Only the first round is a fair sample of the pool. Later rounds mostly test suspects.
        if number == 2 and len(finished := [busbw for _, busbw in known if busbw is not None]) > 1:
            bar = max(bar, statistics.median(finished) * _OF_MEDIAN)
        for pair, busbw in known:
            search.add(Pair(round=number, nodes=pair, busbw=busbw, healthy=busbw is not None and busbw >= bar))
    return search.conclusion(bar)


class _Search:
    """A node is bad once it has never worked, and has failed with two partners that nothing else speaks against.

    A partner could be flaky itself, or sit behind a slow switch. So the nodes that are spare keep testing each other.
    """

    def __init__(self, nodes: list[str], placement: Mapping[str, Sequence[str]]) -> None:
        self.paths = {node: tuple(placement.get(node, ())) for node in nodes}
        self.nodes = sorted(nodes, key=lambda node: (self.paths[node], node))
        self.pairs: list[Pair] = []
        self.passes = dict.fromkeys(nodes, 0)
        self.cleared: set[str] = set()
        """The switches that a healthy pair has crossed."""
        self.history: dict[str, dict[str, list[Pair]]] = {node: {} for node in nodes}

    def add(self, pair: Pair) -> None:
        self.pairs.append(pair)
        for node, partner in (pair.nodes, pair.nodes[::-1]):
            self.history[node].setdefault(partner, []).append(pair)
            self.passes[node] += pair.healthy
        if pair.healthy:
            self.cleared |= self.crossed(*pair.nodes)

    def crossed(self, first: str, second: str) -> set[str]:
        """The switches whose uplinks carry traffic between the two nodes."""
        return set(self.paths[first]) ^ set(self.paths[second])

    def is_steady(self, node: str) -> bool:
        """Whether the node has passed, and has failed only with partners that have never passed."""
        failed_with = (other for other, runs in self.history[node].items() if not all(run.healthy for run in runs))
        return bool(self.passes[node]) and not any(self.passes[other] for other in failed_with)

    def witnesses(self, node: str) -> list[str]:
        partners = [] if self.passes[node] else self.history[node]
        return [other for other in partners if self.is_steady(other) and self.crossed(node, other) <= self.cleared]

    def failed_paths(self) -> dict[Nodes, int]:
        """Pairs of nodes that each work with another and never together, with the number of tries."""
        tries = {pair.nodes: self.history[pair.nodes[0]][pair.nodes[1]] for pair in self.pairs}
        return {
            nodes: len(runs)
            for nodes, runs in tries.items()
            if all(map(self.passes.get, nodes)) and not any(run.healthy for run in runs)
        }

    def next_pairs(self) -> list[Nodes]:
        unproven = sorted(
            (node for node in self.nodes if not self.passes[node]), key=lambda node: len(self.history[node])
        )
        if not unproven and all(pair.healthy for pair in self.pairs):
            return self.far_pairs(self.nodes, only_new=True)
        # The partners that have proved the most come first.
        proven = sorted(
            filter(self.passes.get, self.nodes), key=lambda node: (not self.is_steady(node), -self.passes[node])
        )
        good, suspects = _Candidates(proven, self.paths), _Candidates(unproven, self.paths)
        pairs: list[Nodes] = []
        for node in unproven:
            # When good partners run out, suspects meet each other, which can still clear both.
            if suspects.take(node) and (partner := self.partner(node, good) or self.partner(node, suspects)):
                pairs.append((node, partner))
        for path, tries in self.failed_paths().items():
            if tries == 1 and all(node in good.free for node in path):
                pairs.append(path)
                good.take(path[0])
                good.take(path[1])
        spare = [node for node in self.nodes if node in good.free]
        return pairs + self.far_pairs(spare, only_new=False) if pairs else []

    def partner(self, node: str, among: "_Candidates") -> str | None:
        """Take the nearest untried partner. A distant partner would also test the switches between the two nodes."""
        path = self.paths[node]
        for depth in range(len(path), -1, -1):
            near = [other for other in among.under(path[:depth]) if other not in self.history[node]]
            if near:
                best = min(near, key=lambda other: len(self.crossed(node, other) - self.cleared))
                among.take(best)
                return best
        return None

    def far_pairs(self, nodes: list[str], *, only_new: bool) -> list[Nodes]:
        """Pair the nodes across switches where possible. With an odd number, the node with most passes sits out."""
        if len(nodes) % 2:
            resting = max(nodes, key=lambda node: (self.passes[node], not self.failed(node)))
            nodes = [node for node in nodes if node != resting]
        pairs = zip(nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :], strict=True)
        return [
            (one, other)
            for one, other in pairs
            if not only_new or (self.crossed(one, other) and other not in self.history[one])
        ]

    def failed(self, node: str) -> bool:
        return any(not run.healthy for runs in self.history[node].values() for run in runs)

    def slow_switches(self, bad_nodes: Collection[str]) -> set[str]:
        """The switches to blame, if every slow pair crosses a switch that no healthy pair has crossed."""
        slow = [pair.nodes for pair in self.pairs if not pair.healthy and not set(pair.nodes) & set(bad_nodes)]
        doubted = [self.crossed(*nodes) - self.cleared for nodes in slow]
        if not (slow and all(doubted) and any(pair.healthy for pair in self.pairs)):
            return set()
        return set.intersection(*doubted) or set.union(*doubted)

    def conclusion(self, bar: float) -> Blame:
        blame = Blame(pairs=self.pairs)
        # Once any node is seen to work only at times, two partners are too few.
        is_flaky = any(self.passes[node] and not self.is_steady(node) for node in self.nodes)
        # With three nodes, the other two can meet only once.
        enough = 2 if len(self.nodes) == 3 else 4
        for node in self.nodes:
            witnesses = self.witnesses(node)
            are_proven = not is_flaky and sum(self.passes[other] for other in witnesses) >= enough
            if len(witnesses) >= (2 if are_proven else 3):
                runs = ", ".join(f"{_reading(self.history[node][other][-1])} with {other}" for other in witnesses)
                blame.bad_nodes[node] = f"{runs}; each of those reached at least {bar:.0f} GB/s with another node"
        unsettled = [node for node in self.nodes if not self.passes[node] and node not in blame.bad_nodes]
        if switches := self.slow_switches(blame.bad_nodes):
            message = (
                f"The slow pairs are the ones that cross a switch: {some(sorted(switches))}. No healthy pair does."
            )
            if unsettled:
                message += f" The fault may instead be in {some(unsettled)}, which worked with no partner."
            blame.reasons.append(reason("cross-switch", message))
            return blame
        if paths := self.failed_paths():
            named = [
                f"{first} and {second} {'twice' if tries > 1 else 'once'}" for (first, second), tries in paths.items()
            ]
            blame.reasons.append(
                reason("bad-path", f"Failed together, though each is healthy with another node: {some(named)}.")
            )
        if not any(self.passes.values()) and len({pair.round for pair in self.pairs}) == PAIR_ROUNDS:
            message = f"All {len(self.pairs)} pairs failed or stayed below {bar:.0f} GB/s, whatever the partner."
            blame.reasons.append(reason("common-fault", message))
        elif unsettled:
            blame.reasons.append(
                reason("inconclusive", f"The pairs that could be run neither clear nor blame {some(unsettled)}.")
            )
        elif not (blame.bad_nodes or blame.reasons):
            message = "Every node is healthy in a pair. The fault shows only at full size, or it has passed."
            blame.reasons.append(
                reason("inconclusive", message, "Check that the threshold suits this many nodes, and validate again.")
            )
        return blame


class _Candidates:
    """The nodes that are still free for a round, by the switches above them, in the order given."""

    def __init__(self, nodes: list[str], paths: Mapping[str, tuple[str, ...]]) -> None:
        self.free, self._paths = set(nodes), paths
        self._under: dict[tuple[str, ...], dict[str, None]] = {}
        for node in nodes:
            for depth in range(len(paths[node]) + 1):
                self._under.setdefault(paths[node][:depth], {})[node] = None

    def under(self, switches: tuple[str, ...]) -> list[str]:
        return [node for node, _ in zip(self._under.get(switches, {}), range(_PARTNERS_TRIED), strict=False)]

    def take(self, node: str) -> bool:
        """Reserve the node for this round. Returns False if the node is already taken."""
        if node not in self.free:
            return False
        self.free.remove(node)
        for depth in range(len(self._paths[node]) + 1):
            del self._under[self._paths[node][:depth]][node]
        return True


def _reading(pair: Pair) -> str:
    return "a failed run" if pair.busbw is None else f"{pair.busbw:.0f} GB/s"
