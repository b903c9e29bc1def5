"""A sentence cut into stretches, so that spans can be marked even where they overlap or nest."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

_CONTEXT = 30


@dataclass(frozen=True)
class Stretch:
    text: str
    inside: tuple[int, ...] = ()
    """The spans that cover it, numbered from 1."""
    ends: tuple[int, ...] = ()
    """Those that end with it."""


def stretches(words: Sequence[str], spans: Sequence[Sequence[int]]) -> list[Stretch]:
    """Words far from every span's ends are left out, since a record may be a whole document."""

    def place(index: int) -> tuple[tuple[int, ...], bool]:
        inside = tuple(n for n, (start, end) in enumerate(spans, 1) if start <= index < end)
        near = any(-_CONTEXT <= index - edge < _CONTEXT for span in spans for edge in span)
        return inside, near or not spans

    found = []
    for (inside, near), group in groupby(range(len(words)), place):
        indices = list(group)
        text = " ".join(words[index] for index in indices) if near else "…"
        ends = tuple(n for n in inside if spans[n - 1][1] == indices[-1] + 1)
        found.append(Stretch(text, inside, ends))
    return found
