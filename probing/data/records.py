"""What the readers yield."""

from dataclasses import dataclass
from typing import Any, NamedTuple

Span = tuple[int, int]
"""A half-open range of words, from 0."""


class Target(NamedTuple):
    spans: tuple[Span, ...]
    """One span or two, each non-empty and inside the sentence."""
    labels: tuple[str, ...]
    """Distinct labels: any number in a multi-label task, otherwise one."""


@dataclass(frozen=True, slots=True)
class EdgeRecord:
    words: tuple[str, ...]
    targets: tuple[Target, ...]
    place: str
    """`file:line`, for messages."""
    original: dict[str, Any] | None = None
    """The JSON object that this was read from, if any."""

    def to_json(self) -> dict[str, Any]:
        """A new edge JSON object, with its `targets` in the order of `self.targets`."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class SentenceRecord:
    text: str
    label: str | None
    """None in an unlabelled test set."""
    place: str
    pair: str | None = None
    """The second sentence of a pair."""

    def to_json(self) -> dict[str, Any]:
        raise NotImplementedError
