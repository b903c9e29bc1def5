"""The errors that the library raises on purpose."""

import difflib
from collections.abc import Iterable


class ProbingError(Exception):
    """A failure that its message explains in full, so that no traceback is needed."""


class UserError(ProbingError):
    """The user's input or config is at fault. The message gives place, value and remedy."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of a message that suggests the closest known word, or "" if none is close."""
    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f"; did you mean {by_lower[matches[0]]!r}?" if matches else ""
