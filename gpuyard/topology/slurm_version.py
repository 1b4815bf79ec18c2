"""Slurm's versions, and the first to accept each thing that we write."""

import re
from collections.abc import Callable
from typing import NamedTuple

from gpuyard.errors import InputError, some
from gpuyard.topology.slurm_blocks import Blocks


class SlurmVersion(NamedTuple):
    year: int
    month: int

    def __str__(self) -> str:
        return f"{self.year}.{self.month:02}"


BLOCK_SIZES = SlurmVersion(24, 5)
SHORT_BLOCKS = SlurmVersion(25, 5)
TOPOLOGY_YAML = SlurmVersion(25, 5)


def parse_version(text: str) -> SlurmVersion:
    """Parse a version such as 24.11, or the whole output of `sinfo --version`."""
    found = re.fullmatch(r"(?:slurm\S* )?(\d\d)\.(0?[1-9]|1[0-2])(?:\.\d\S*)?", text.strip(), re.ASCII)
    if not found:
        raise InputError(f"--slurm-version: {text!r} is refused. Give what `sinfo --version` prints, such as 24.11.")
    return SlurmVersion(int(found[1]), int(found[2]))


def require_support(version: SlurmVersion, plugins: tuple[str, ...], output_format: str) -> None:
    if "block" in plugins and version < BLOCK_SIZES:
        raise InputError(f"--plugin block: our blocks need Slurm {BLOCK_SIZES}, not {version}. Use --plugin tree.")
    if version >= TOPOLOGY_YAML:
        return
    if len(set(plugins)) > 1 and output_format in ("conf", "yaml"):
        raise InputError(f"--plugin: two topologies need Slurm {TOPOLOGY_YAML}, not {version}. Choose one.")
    if output_format == "yaml":
        raise InputError(f"--format yaml: topology.yaml needs Slurm {TOPOLOGY_YAML}, not {version}. Use --format conf.")


def loadable_by(
    version: SlurmVersion | None, blocks: Blocks, warn: Callable[[str], None], *, sizes_given: bool
) -> Blocks:
    """An older slurmctld exits when it reads a block with fewer nodes than the base size."""
    if not blocks.short or (version and version >= SHORT_BLOCKS):
        return blocks
    short = some([f"{block.name} ({len(block.nodes)})" for block in blocks.short])
    problem = f"Fewer than {blocks.sizes[0]} nodes are in {short}. That needs Slurm {SHORT_BLOCKS} or later"
    if not version:
        warn(f"{problem}: an older slurmctld stops on this file. For an older Slurm, add --slurm-version.")
        return blocks
    lowered = blocks.lowered()
    base = lowered.sizes[0]
    if sizes_given:
        raise InputError(f"--block-sizes: {problem}, not {version}. Start with {base} or less, or leave the sizes out.")
    warn(f"{problem}, so the base size is {base}. A larger job may span racks, and no --segment may be larger.")
    return lowered
