"""What the readers yield."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

from probing.data.messages import Message

Span = tuple[int, int]
"""A half-open range of words, from 0."""

_SEPARATOR = re.compile("[ \t\r\n]")


def split_words(text: str) -> tuple[str, ...]:
    """The words of edge JSON's `text`. A no-break space is part of a word."""
    return tuple(filter(None, _SEPARATOR.split(text)))


def join_words(words: Iterable[str]) -> str:
    """A `text` that splits into as many words: a space inside a word becomes a no-break space."""
    return " ".join(_SEPARATOR.sub("\u00a0", word) for word in words)


class Target(NamedTuple):
    spans: tuple[Span, ...]
    """One span or two, each non-empty and inside the sentence."""
    labels: tuple[str, ...]
    """Distinct labels: any number in a multi-label task, otherwise one."""

    def to_json(self) -> dict[str, Any]:
        spans = {f"span{number}": list(span) for number, span in enumerate(self.spans, 1)}
        return {**spans, "label": self.labels[0] if len(self.labels) == 1 else list(self.labels)}


@lru_cache(maxsize=2**15)
def word_target(position: int, label: str) -> Target:
    """The target for one word. A treebank repeats a few thousand, so they are made once."""
    return Target(((position, position + 1),), (label,))


@dataclass(frozen=True, slots=True)
class EdgeRecord:
    words: tuple[str, ...]
    targets: tuple[Target, ...]
    place: str
    """`file:line`, for messages."""
    original: dict[str, Any] | None = None
    """The JSON object that this was read from, if any."""
    info: dict[str, Any] | None = None
    """What identifies the record in a format other than edge JSON."""
    about: Callable[[int, str], Any] | None = field(default=None, compare=False)
    """From a word's position and a column's name: the file's value there, or None if it has no
    such column."""
    number: int = field(default=-1, compare=False)
    """Its place among its file's records, from 0."""

    def keeping(self, kept: Sequence[bool]) -> "EdgeRecord":
        """With only some of its targets."""
        original = self.original
        if original is not None:
            original = {**original, "targets": list(compress(original["targets"], kept))}
        return replace(self, targets=tuple(compress(self.targets, kept)), original=original)

    def respelt(self, spellings: Mapping[str, str]) -> "EdgeRecord":
        """With each label that is among the keys of `spellings` replaced."""
        targets = [Target(spans, _respelt(labels, spellings)) for spans, labels in self.targets]
        return replace(self, targets=tuple(targets))

    def to_json(self) -> dict[str, Any]:
        """A new edge JSON object, with its `targets` in the order of `self.targets`.

        Keys can be added to it and to its targets. If a word holds a space, `words` lists them all.
        """
        if self.original is not None:
            return {**self.original, "targets": [dict(t) for t in self.original["targets"]]}
        record: dict[str, Any] = {"text": join_words(self.words)}
        if record["text"] != " ".join(self.words):
            record["words"] = list(self.words)
        record["targets"] = [target.to_json() for target in self.targets]
        return {**record, "info": self.info} if self.info else record


class RegionText(NamedTuple):
    """One of a swap's two texts."""

    regions: tuple[str, ...]
    """Each with any space that parts it from the one before."""
    label: str
    """The word that should follow, likewise."""
    type: str
    """Its class."""

    @property
    def text(self) -> str:
        return "".join(self.regions)


@dataclass(frozen=True, slots=True)
class SentenceRecord:
    text: str
    """Of a chat, its `chat_text`."""
    label: str | None
    """None in an unlabelled test set."""
    place: str
    pair: str | None = None
    """The second sentence of a pair."""
    original: dict[str, Any] | None = None
    """The JSON object, or the row under its header's names, that this was read from, if any."""
    parts: tuple[str, ...] | None = None
    """Of a list, or with `label_separator`: the distinct labels in `label`, of which there may be
    none. With several label columns: the value in each."""
    messages: tuple[Message, ...] | None = None
    span: tuple[int, int] | None = None
    """A half-open range of the text's characters."""
    spans: tuple[tuple[int, int], ...] | None = None
    """With `spans_column`: the positive ranges of the text, or of a chat's last message."""
    prompt: str | tuple[Message, ...] | None = None
    """The text or the chat that both sentences of a minimal pair follow. They then begin with any
    space that parts them from it."""
    group: str | None = None
    """Its group's name, where no cell has that: its row's, if the row has a text for each class;
    or its cell's, as an earlier row spells that in another case."""
    number: int = field(default=-1, compare=False)
    """Its place among its file's records, from 0."""
    template_args: dict[str, Any] | None = None
    """The chat template's variables, such as `tools`, for its chat or its prompt."""
    swap: tuple[RegionText, RegionText] | None = None
    """The base and the source, which are then its `text` and its `pair`."""

    @property
    def labels(self) -> tuple[str, ...]:
        if self.parts is not None:
            return self.parts
        return () if self.label is None else (self.label,)

    def respelt(self, spellings: Mapping[str, str]) -> "SentenceRecord":
        """With each label that is among the keys of `spellings` replaced."""
        if spellings.keys().isdisjoint(self.labels):
            return self
        labels = _respelt(self.labels, spellings)
        return replace(self, label=labels[0]) if self.parts is None else replace(self, parts=labels)

    def with_label_field(self) -> "SentenceRecord":
        """With a label that no cell holds among its fields, for `where` and the predictions."""
        fields = self.to_json()
        name = "label" if fields.get("label", self.label) == self.label else "probed_label"
        return replace(self, original=fields | {name: self.label})

    def to_json(self) -> dict[str, Any]:
        """A new object with the user's own fields, else with `text`, `pair` and `label`."""
        if self.original is not None:
            return dict(self.original)
        fields = {"text": self.text, "pair": self.pair, "label": self.label}
        return {name: value for name, value in fields.items() if value is not None}


def _respelt(labels: Iterable[str], spellings: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(spellings.get(label, label) for label in labels))


class Answer(NamedTuple):
    text: str
    start: int
    """In characters of the context."""


@dataclass(frozen=True, slots=True)
class QuestionRecord:
    id: str
    question: str
    context: str
    answers: tuple[Answer, ...]
    """None at all, if the context doesn't answer the question."""
    place: str


@dataclass(frozen=True, slots=True)
class TranslationRecord:
    source: str
    target: str
    place: str


@dataclass(frozen=True, slots=True)
class Passage:
    """A document, or part of a long one."""

    sentences: tuple[str, ...]
    place: str
    """Where the document begins, which tells it from the others."""


Labelled = EdgeRecord | SentenceRecord
Record = Labelled | QuestionRecord | TranslationRecord | Passage


def text_of(record: Record) -> str:
    """What two splits shouldn't share: for a probe, all that the encoder reads."""
    match record:
        case EdgeRecord():
            return " ".join(record.words)
        case QuestionRecord():
            return record.context
        case TranslationRecord():
            return record.source
        case Passage():
            return "\n".join(record.sentences)
    return record.text if record.pair is None else f"{record.text}\t{record.pair}"
