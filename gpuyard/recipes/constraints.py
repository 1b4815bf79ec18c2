"""Constraint expressions: `>= 1.33`, `ubuntu`, `>= 1.33 < 1.37`, `== 22.04 || == 24.04`."""

import operator
import re
from collections.abc import Mapping
from typing import Any

from gpuyard.errors import InputError

_COMPARE = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_OPERATOR = re.compile(r"(?:^|\s)(>=|<=|==|!=|>|<)")
_VERSION = re.compile(r"v?([0-9]{1,18}(?:\.[0-9]{1,18}){0,2})(?:-gke\.([0-9]{1,18})|[-+][^<>=,]*)?")
_NUMBER = re.compile(r"[0-9]{1,18}(\.[0-9]+)?")

BANDWIDTH = "nccl-all-reduce-bw"
Term = tuple[str, str]


def parse(expression: str) -> list[list[Term]]:
    """Split at `||` into lists of (operator, operand) terms that must all be true. No operator means exact text."""
    alternatives = []
    for text in (part.strip() for part in expression.split("||")):
        if slip := re.match(r"=>|=<|~>|≥|≤", text):
            raise InputError(f"{expression!r}: {slip[0]} is no operator. Use one of {' '.join(_COMPARE)}.")
        before, *rest = _OPERATOR.split(text)
        terms = [("", text)] if before or not rest else list(zip(rest[::2], map(str.strip, rest[1::2]), strict=True))
        if not all(operand for _, operand in terms):
            raise InputError(f"{expression!r} has nothing to compare with.")
        alternatives.append(terms)
    return alternatives


def satisfies(expression: str, actual: str) -> bool:
    results = [[_term_is_met(term, actual.strip()) for term in terms] for terms in parse(expression)]
    return any(map(all, results))


def is_too_coarse(expression: str, actual: str) -> bool:
    """Whether `actual` has too few parts to be compared with a bound, as 1.33 has for `>= 1.33.4`."""
    have = _version(actual)
    bounds = [_version(operand) for terms in parse(expression) for sign, operand in terms if sign[:1] in ("<", ">")]
    return have is not None and any(
        bound and bound[0][: len(have[0])] == have[0] and any(bound[0][len(have[0]) :]) for bound in bounds
    )


def is_metric(name: str) -> bool:
    """Facts are named `Type.subtype.key`. A bare name, such as nccl-all-reduce-bw, is a measurement."""
    return "." not in name


def bandwidth_floor(constraint: Mapping[str, Any]) -> tuple[float, bool] | None:
    """The bandwidth floor, or None for other constraints. A misspelt name is refused: a lower floor would apply."""
    import difflib  # `gpuyard recipe` never comes here.

    name = constraint["name"]
    if name == BANDWIDTH:
        return metric_floor(constraint, "GB/s")
    if difflib.get_close_matches(name.lower().replace("_", "-"), [BANDWIDTH], cutoff=0.92):
        raise InputError(f"nothing measures {name!r}. Did you mean {BANDWIDTH!r}?")
    return None


def metric_floor(constraint: Mapping[str, Any], unit: str) -> tuple[float, bool]:
    """The number in `>= N` or `> N`, and whether N itself passes."""
    match = re.fullmatch(rf"\s*(>=?)\s*({_NUMBER.pattern})\s*(.*?)\s*", constraint["value"])
    if not match or not float(match[2]):
        raise InputError(
            f"{constraint['name']} is {constraint['value']!r}. Write a floor above zero, such as `>= 350`."
        )
    for written in (match[4], constraint.get("unit")):
        if written and written != unit:
            raise InputError(f"{constraint['name']} is in {written!r}, but is measured in {unit}. Convert it.")
    return float(match[2]), match[1] == ">="


def loosens(earlier: str, later: str, name: str) -> bool:
    """Whether the later expression lowers or drops a floor, or raises or drops a ceiling."""
    has_only_bounds = later.lstrip()[:1] in ("<", ">") and "||" not in later
    for side, looser in ((">", operator.lt), ("<", operator.gt)):
        old, new = _bound(earlier, side, name), _bound(later, side, name)
        if old is not None and (looser(new, old) if new is not None else has_only_bounds):
            return True
    return False


def _bound(expression: str, side: str, name: str) -> tuple[float, ...] | None:
    try:
        first, *others = parse(expression)
    except InputError:
        return None
    for sign, operand in [] if others else first:
        if sign.startswith(side):
            if is_metric(name):
                number = _NUMBER.match(operand)
                return (float(number[0]),) if number else None
            version = _version(operand)
            return (*_padded(version[0]), version[1] or 0) if version else None
    return None


def _version(text: str) -> tuple[tuple[int, ...], int | None] | None:
    """The numeric parts, and the build number of a GKE version."""
    match = _VERSION.fullmatch(text)
    return (tuple(map(int, match[1].split("."))), int(match[2]) if match[2] else None) if match else None


def _padded(parts: tuple[int, ...]) -> tuple[int, ...]:
    return (*parts, 0, 0)[:3]


def _term_is_met(term: Term, actual: str) -> bool:
    sign, operand = term
    if not sign:
        return actual == operand
    have, want = _version(actual), _version(operand)
    if sign in ("==", "!=") and not (have and want and "." in operand):
        return _COMPARE[sign](actual, operand)
    if not have or not want:
        raise InputError(f"{operand if have else actual!r} is not a version, so `{sign}` cannot compare it.")
    if sign in ("==", "!="):
        left, right = _padded(have[0]), _padded(want[0])
    else:
        shared = min(len(have[0]), len(want[0]))
        left, right = have[0][:shared], want[0][:shared]
    if have[1] is not None and want[1] is not None:
        left, right = (*left, have[1]), (*right, want[1])
    return _COMPARE[sign](left, right)
