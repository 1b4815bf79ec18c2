"""Errors that are shown to users as they are, without a traceback."""

from collections.abc import Iterable


class GpuyardError(Exception):
    """Something outside the user's input went wrong."""


class Problem(str):
    """One refusal, as text that also keeps its parts: the setting, what is wrong with it, and what to do."""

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
    """Bad input. Each problem says where it is and how to fix it."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class ConsentNeeded(GpuyardError):
    """The update would restart nodes or delete work. The message gives the token that allows it."""


class StateUnreadable(GpuyardError):
    """The update was refused, since without the stack's state nothing says what it would destroy."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among the known ones."""
    import difflib  # Only failures pay for the import.

    choices = sorted(known)
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.75)
    hint = f"Did you mean {by_lower[close[0]]!r}? " if close else ""
    return f"{hint}Known: {', '.join(choices) or 'none'}."


def some(names: list[str], limit: int = 5) -> str:
    """A list for a message, however large the pool."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
