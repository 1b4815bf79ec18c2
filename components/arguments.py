"""Refuse a component's unknown, missing or inconsistent arguments, all at once and before it declares anything."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from types import UnionType
from typing import Any, ForwardRef, Literal, NotRequired, Required, Union, get_args, get_origin

import pulumi

from gpuyard.errors import InputError, Problem, suggest

ArgumentRules = Callable[[Any], Iterable[tuple[str, str, str]]]
"""Takes the arguments that are valid alone. Yields an argument's name, what is wrong with it, and the remedy."""


def check_arguments(
    component: object, name: str, args: Mapping[str, Any], kind: Any, rules: ArgumentRules | None = None
) -> None:
    """Raise one InputError that lists every problem in `args`. `kind` is the TypedDict that describes `args`."""
    found = list(_each_alone(args, kind))
    refused = {key for key, _, _ in found}
    if rules:
        valid = {key: value for key, value in args.items() if key not in refused and value is not None}
        found += [problem for problem in rules(valid) if problem[0] not in refused]
    if found:
        label = f"{type(component).__name__}({name!r})"
        raise InputError(*(Problem(f"{label}.{key}", what, remedy) for key, what, remedy in found))


def _each_alone(args: Mapping[str, Any], kind: Any) -> Iterator[tuple[str, str, str]]:
    known = kind.__annotations__
    for key, value in args.items():
        if key not in known:
            yield key, "unknown argument.", suggest(str(key), known)
        elif not (_fits(value, known[key]) or (value is None and key in kind.__optional_keys__)):
            shown = "the value" if key == "kubeconfig" or isinstance(value, pulumi.Output) else f"{value!r:.80}"
            yield key, f"{shown} is refused.", f"Give {' or '.join(dict.fromkeys(_names(known[key])))}."
    for key in sorted(kind.__required_keys__ - args.keys()):
        yield key, "missing.", f"Give {' or '.join(dict.fromkeys(_names(known[key])))}."


def _choices(kind: Any) -> Iterator[Any]:
    if get_origin(kind) in (NotRequired, Required, Union, UnionType):
        for choice in get_args(kind):
            yield from _choices(choice)
    else:
        # pulumi.Input names Output only as text.
        yield pulumi.Output if isinstance(kind, ForwardRef) else kind


def _fits(value: Any, kind: Any) -> bool:
    """Compare only the value's outer type, since its items may be Outputs that are not known yet."""
    for choice in _choices(kind):
        outer = get_origin(choice) or choice
        if outer is Literal:
            fits = isinstance(value, str) and value in get_args(choice)
        elif outer in (int, float):
            fits = isinstance(value, int | float) and not isinstance(value, bool) and outer(value) == value
        else:
            fits = outer is Any or (isinstance(value, outer) and (outer is str or not isinstance(value, str)))
        if fits:
            return True
    return False


def _names(kind: Any) -> Iterator[str]:
    for choice in _choices(kind):
        if get_origin(choice) is Literal:
            yield from map(repr, get_args(choice))
        elif (name := (get_origin(choice) or choice).__name__) not in ("Awaitable", "NoneType"):
            yield name
