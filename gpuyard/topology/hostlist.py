"""Slurm's hostlists, such as gpu-[08-10,12]."""

import re
from collections import defaultdict
from collections.abc import Iterable

_DIGITS = "0123456789"
_SAFE = re.compile(r"\w[\w.-]*", re.ASCII)
# Slurm reads a name's last digits into 64 bits, and silently rewrites a longer number.
_MAX_DIGITS = 19
_MAX_RANGE = 65536


def name_problem(name: str, limit: int) -> str | None:
    """Why Slurm would misread this name."""
    if not _SAFE.fullmatch(name):
        return "Slurm takes letters, digits, dots, hyphens and underscores"
    if len(name) > limit:
        return f"Slurm takes {limit} characters at most"
    if len(name) - len(name.rstrip(_DIGITS)) > _MAX_DIGITS:
        return f"Slurm garbles a name that ends in more than {_MAX_DIGITS} digits"
    return None


def compress(names: Iterable[str]) -> str:
    """Only a name's last digits are folded, which every Slurm version reads."""
    groups: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for name in set(names):
        prefix = name.rstrip(_DIGITS) or name
        groups[prefix, prefix != name].append(name[len(prefix) :])
    return ",".join(
        prefix + (numbers[0] if len(numbers) == 1 else f"[{_ranges(numbers)}]")
        for (prefix, _), numbers in sorted(groups.items())
    )


def _ranges(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda text: (len(text), text)):
        # A range pads to the width of its first number, and 10 is another host than 010.
        if runs and len(runs[-1]) < _MAX_RANGE and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    return ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
