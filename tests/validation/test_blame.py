import random

import pytest

from gpuyard.validation.stages.blame import UNKNOWN, find_blame
from tests.support import codes


def search(size, bad=(), paths=(), *, seed=0, level=684.0, published=684, share=0.55):
    """A simulated pool with 5% noise. A bad node leaves a pair `share` of its bandwidth, or kills the run."""
    noise, rounds = random.Random(seed), []
    nodes = [f"n{index:03}" for index in range(size)]
    bad_nodes, bad_paths = {nodes[index] for index in bad}, [{nodes[a], nodes[b]} for a, b in paths]

    def reading(pair):
        factor = share if bad_nodes & set(pair) or set(pair) in bad_paths else 1
        return factor and level * factor * noise.uniform(0.95, 1.05)

    def measure(pairs):
        assert len({node for pair in pairs for node in pair}) == 2 * len(pairs), "pairs of one round must be disjoint"
        rounds.append(pairs)
        return list(map(reading, pairs))

    blame = find_blame(nodes, measure, published, 350)
    assert len(rounds) <= 3
    return blame, bad_nodes


@pytest.mark.parametrize("size", range(2, 257))
def test_no_healthy_node_is_blamed_and_a_lone_bad_one_is_named(size):
    chance = random.Random(size)
    for count in (0, 1, 1, 2, 3, chance.randint(0, size)):
        bad = chance.sample(range(size), min(count, size))
        blame, bad_nodes = search(size, bad, seed=chance.random(), share=chance.choice([None, 0.1, 0.55, 0.7]))
        assert blame.bad_nodes.keys() <= bad_nodes
        if count == 1 and size >= 3:
            assert (blame.bad_nodes.keys(), blame.reasons) == (bad_nodes, [])
        elif blame.bad_nodes.keys() != bad_nodes or not bad_nodes:
            assert set(codes(blame)) & {"inconclusive", "common-fault"}


@pytest.mark.parametrize(("size", "bad"), [(size, bad) for size in range(3, 10) for bad in range(size)])
def test_a_lone_bad_node_is_named_wherever_it_sits(size, bad):
    blame, bad_nodes = search(size, [bad])
    assert blame.bad_nodes.keys() == bad_nodes


@pytest.mark.parametrize("size", [4, 5, 9])
def test_one_slow_pair_is_a_path(size):
    blame, _ = search(size, paths=[(0, 1)])
    assert (blame.bad_nodes, codes(blame)) == ({}, ["bad-path"])


@pytest.mark.parametrize("size", [3, 4, 9])
def test_all_pairs_slow_is_common_even_above_the_threshold(size):
    blame, _ = search(size, level=400)
    assert (blame.bad_nodes, codes(blame)) == ({}, ["common-fault"])


def test_without_a_published_figure_the_median_finds_the_slow_pair():
    blame, bad_nodes = search(8, [3], published=None, share=0.7)
    assert blame.bad_nodes.keys() == bad_nodes


def test_two_nodes_cannot_be_told_apart():
    blame, _ = search(2, [0])
    assert (blame.bad_nodes, blame.pairs, codes(blame)) == ({}, [], ["inconclusive"])


def test_a_round_that_cannot_run_blames_nobody():
    blame = find_blame(list("abcd"), lambda pairs: None, 684, 350)
    assert (blame.bad_nodes, codes(blame)) == ({}, ["inconclusive"])


def placed_search(leaves, is_slow):
    """`leaves` gives each leaf's size, and two leaves share a spine."""
    placement = {
        f"n{slot}-{leaf}": ["core", f"spine{leaf // 2}", f"leaf{leaf}"]
        for leaf, size in enumerate(leaves)
        for slot in range(size)
    }

    def measure(pairs):
        return [270 if is_slow(pair, [placement[node][-1] for node in pair]) else 684 for pair in pairs]

    return find_blame(list(placement), measure, 684, 350, placement)


@pytest.mark.parametrize("leaves", [(2, 2), (4, 4), (3, 3), (4, 3, 2, 5), (3, 1, 1, 3)])
def test_slow_links_between_leaves_are_named_and_blame_no_node(leaves):
    blame = placed_search(leaves, lambda pair, above: above[0] != above[1])
    assert (blame.bad_nodes, codes(blame)[0]) == ({}, "cross-switch")


def test_one_slow_uplink_is_named():
    blame = placed_search((4, 4, 4, 4), lambda pair, above: above.count("leaf0") == 1)
    assert (blame.bad_nodes, codes(blame)) == ({}, ["cross-switch"])
    assert "leaf0" in blame.reasons[0].message


@pytest.mark.parametrize("seed", range(40))
def test_placement_never_hides_a_lone_bad_node(seed):
    chance = random.Random(seed)
    leaves = [chance.randint(1, 5) for _ in range(chance.randint(4, 8))]
    leaf = chance.randrange(len(leaves))
    bad = f"n{chance.randrange(leaves[leaf])}-{leaf}"
    blame = placed_search(leaves, lambda pair, above: bad in pair)
    # A node that is alone under its switch looks the same as that switch.
    assert list(blame.bad_nodes) == [bad] or (
        not blame.bad_nodes and leaves[leaf] < 3 and bad in blame.reasons[0].message
    )


@pytest.mark.parametrize("seed", range(300))
def test_slow_switches_and_lost_logs_blame_no_healthy_node(seed):
    chance = random.Random(seed)
    leaves = [chance.randint(1, 4) for _ in range(chance.randint(2, 6))]
    placement = {
        f"n{leaf}-{slot}": [f"spine{leaf // 2}", f"leaf{leaf}"]
        for leaf, size in enumerate(leaves)
        for slot in range(size)
    }
    slow = set(chance.sample(sorted({switch for path in placement.values() for switch in path}), chance.randint(0, 2)))
    bad, silent = (set(chance.sample(sorted(placement), chance.randint(0, 1))) for _ in "ab")

    def reading(first, second):
        is_slow = bad & {first, second} or slow & (set(placement[first]) ^ set(placement[second]))
        return UNKNOWN if silent & {first, second} else 270 if is_slow else 684

    blame = find_blame(list(placement), lambda pairs: [reading(*pair) for pair in pairs], 684, 350, placement)
    assert blame.bad_nodes.keys() <= bad


def test_flaky_nodes_almost_never_get_a_healthy_one_blamed():
    """Pairs alone cannot rule it out: two flaky partners may pass every run but those with one healthy node."""
    chance, wrongly = random.Random(0), 0
    for _ in range(2000):
        nodes = [f"n{index:02}" for index in range(chance.randint(4, 16))]
        flaky = set(chance.sample(nodes, chance.randint(2, len(nodes) // 2)))

        def measure(pairs, flaky=flaky):
            return [270 if any(node in flaky and chance.random() < 0.5 for node in pair) else 684 for pair in pairs]

        wrongly += bool(find_blame(nodes, measure, 684, 350).bad_nodes.keys() - flaky)
    print(wrongly)
    assert wrongly <= 4
