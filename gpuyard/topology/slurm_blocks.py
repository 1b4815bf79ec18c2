"""Slurm blocks: one for each NVLink domain, in the order of the network."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuyard.errors import InputError
from gpuyard.topology.model import Node
from gpuyard.topology.slurm_tree import require_safe_names

_MAX_DOUBLINGS = 15
_NVL72_NODES = 18


class Block(NamedTuple):
    name: str
    domain: str
    nodes: list[str]


@dataclass(frozen=True)
class Blocks:
    blocks: list[Block]
    sizes: list[int]

    @property
    def segments(self) -> list[int]:
        """The segment sizes that divide a base block evenly, and the largest power of two that fits in the block."""
        base = self.sizes[0]
        return sorted(
            {*(size for size in range(1, min(base, 1024) + 1) if base % size == 0), 2 ** (base.bit_length() - 1)}
        )

    @property
    def short(self) -> list[Block]:
        return [block for block in self.blocks if len(block.nodes) < self.sizes[0]]

    def lowered(self) -> "Blocks":
        """The same blocks with the smallest block's size as the base size, so that no block is short of nodes."""
        return Blocks(self.blocks, _doublings(min(len(block.nodes) for block in self.blocks), len(self.blocks)))


def slurm_blocks(nodes: Sequence[Node], sizes: Sequence[int] = ()) -> Blocks:
    require_safe_names(nodes)
    racks: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.domain:
            racks[node.domain].append(node)
    if all(len(members) == 1 for members in racks.values()):
        raise InputError(
            "--plugin block: no two nodes share an NVLink domain. Blocks are for racks such as GB200 NVL72. An 8-GPU "
            "B200 node is its own domain, so only the switches between nodes matter: use --plugin tree."
        )

    def place(domain: str) -> tuple[object, ...]:
        paths = [node.switches for node in racks[domain] if node.switches]
        return not paths, min(paths, default=()), domain

    # Slurm merges neighbouring lines into the larger blocks.
    blocks = [
        Block(f"block{number:03}", domain, sorted(node.name for node in racks[domain]))
        for number, domain in enumerate(sorted(racks, key=place), start=1)
    ]
    counts = [len(block.nodes) for block in blocks]
    return Blocks(blocks, _checked(sizes) if sizes else _doublings(_full_rack(counts), len(blocks)))


def _full_rack(counts: list[int]) -> int:
    """The base block size: the node count of a typical full rack, so that missing nodes do not shrink the base."""
    usual = statistics.median_high(counts)
    base = max(count for count in counts if count < 2 * usual)
    return _NVL72_NODES if base == _NVL72_NODES - 1 else base


def _doublings(base: int, racks: int) -> list[int]:
    return [base * 2**level for level in range(min(racks.bit_length(), _MAX_DOUBLINGS + 1))]


def _checked(sizes: Sequence[int]) -> list[int]:
    base, later = sizes[0], list(sizes[1:])
    if base < 1:
        raise InputError(f"--block-sizes: {base} is refused. The first size is a rack's number of nodes, such as 18.")
    allowed = [base * 2**level for level in range(1, _MAX_DOUBLINGS + 1)]
    for before, size in zip(sizes, later, strict=False):
        if size not in allowed or size <= before:
            raise InputError(
                f"--block-sizes: {size} is refused. Sizes must rise, each {base} times a power of two up to "
                f"2^{_MAX_DOUBLINGS}, as in {base},{allowed[0]},{allowed[1]}."
            )
    return [base, *later]
