"""Errors whose messages are shown to users without a traceback."""

from collections.abc import Iterable


class GpuyardError(Exception):
    """Something outside the user's input went wrong."""


class Problem(str):
    """One error message, as a string that also keeps its parts: the setting's path, what is wrong, and the remedy."""

    path: str
    message: str
    remedy: str

    def __new__(cls, path: str, message: str = "", remedy: str = "") -> "Problem":
        problem = super().__new__(cls, f"{path}: {message} {remedy}".strip())
        problem.path, problem.message, problem.remedy = path, message, remedy
        return problem

    def __getnewargs__(self) -> tuple[str, str, str]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.path, self.message, self.remedy


class InputError(GpuyardError):
    """A setting, argument or file is invalid. Each entry of `problems` says where the fault is and how to fix it."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class ConsentNeeded(GpuyardError):
    """The update would restart nodes or delete work. The message gives the token that allows it."""


class StateUnreadable(GpuyardError):
    """The update was refused, because without the stack's state gpuyard cannot tell what the update would destroy."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Advice for an unknown name: the closest match, if any, and the list of known names."""
    import difflib  # Only failures pay for the import.

    choices = sorted(known)
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.75)
    hint = f"Did you mean {by_lower[close[0]]!r}? " if close else ""
    return f"{hint}Known: {', '.join(choices) or 'none'}."


def some(names: list[str], limit: int = 5) -> str:
    """Join the first `limit` names and count the others, so that a message stays short on a large pool."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
