"""Documents cut into instances: `[CLS] A [SEP]`, or `[CLS] A [SEP] B [SEP]`.

Every piece of a document is in exactly one instance, as part of an A or of the B that truly
follows it. Cuts fall between sentences where they can, and else between words.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from probing.data.formats.shards import Example, Masked, sentence_keys
from probing.data.records import Passage
from probing.encoder.pieces import PieceEncoder
from probing.errors import UserError
from probing.shaping.mlm.masking import Vocabulary
from probing.shaping.mlm.settings import DEFAULT_LENGTH, MaskingSettings

_BLOCK = 1_000_000
"""Characters."""


class Block(NamedTuple):
    number: int
    passages: list[Passage]
    spare: list[Passage]
    """If pairs are wanted and the block is all one document: a passage of another."""


def blocks(read: Callable[[], Iterator[Passage]], *, pairs: bool) -> Iterator[Block]:
    other = _second_document(read()) if pairs else None
    last: Passage | None = None
    for number, passages in enumerate(_groups(read())):
        place = passages[-1].place
        others = [each for each in (last, *passages) if each and each.place != place]
        other, last = others[-1] if others else other, passages[-1]
        alone = other is not None and passages[0].place == place
        yield Block(number, passages, [other] if other and alone else [])


def _groups(passages: Iterator[Passage]) -> Iterator[list[Passage]]:
    group: list[Passage] = []
    size = 0
    for passage in passages:
        if size >= _BLOCK:
            yield group
            group, size = [], 0
        group.append(passage)
        size += sum(map(len, passage.sentences))
    yield group


def _second_document(passages: Iterator[Passage]) -> Passage:
    first = next(passages)
    for passage in passages:
        if passage.place != first.place:
            return passage
    raise UserError(
        f"{first.place}: the text is a single document, so no pair can take its second half from "
        "another; put a blank line between documents, or go without sentence pairs"
    )


Encode = Callable[[Sequence[str]], list[list[int]]]


class Instance(NamedTuple):
    ids: np.ndarray
    segments: np.ndarray
    is_random: bool
    """Whether B is from another document."""
    sentences: np.ndarray
    """The `sentence_keys` of those that it holds, whole or in part."""

    def with_masks(self, masked: Masked) -> Example:
        return Example(masked, self.segments, self.is_random)


class _Segment(NamedTuple):
    ids: np.ndarray
    sentences: np.ndarray


class _Text(NamedTuple):
    document: str
    ids: np.ndarray
    cuts: tuple[np.ndarray, np.ndarray]
    """Where sentences begin, and where words do."""
    sentences: np.ndarray
    """Their keys."""

    def segment(self, start: int, end: int) -> _Segment:
        first = self.cuts[0].searchsorted(start, "right") - 1
        beyond = self.cuts[0].searchsorted(end)
        return _Segment(self.ids[start:end], self.sentences[first:beyond])

    def inner_cuts(self, start: int, end: int) -> np.ndarray:
        """The best kind of cut that there is strictly between the two."""
        for cuts in self.cuts:
            found = cuts[cuts.searchsorted(start, "right") : cuts.searchsorted(end)]
            if len(found):
                return found
        return np.arange(start + 1, end)

    def end_within(self, start: int, limit: int, least: int = 1) -> int:
        if start + limit >= len(self.ids):
            return len(self.ids)
        return int(self.inner_cuts(start + least - 1, start + limit + 1)[-1])


class Cutter:
    def __init__(
        self, pieces: PieceEncoder, vocabulary: Vocabulary, settings: MaskingSettings
    ) -> None:
        self._pieces = pieces
        self._vocabulary = vocabulary
        self._settings = settings
        self._least = 2 if settings.next_sentence else 1
        length = settings.max_seq_len or DEFAULT_LENGTH
        self._room = pieces.room(length, pair=settings.next_sentence)

    def cut(self, block: Block, encode: Encode, random: np.random.Generator) -> Iterator[Instance]:
        texts = self._encoded(block.passages, encode)
        donors = texts + self._encoded(block.spare, encode)
        if self._settings.next_sentence and len({text.document for text in donors}) == 1:
            raise UserError(
                f"{donors[0].document}: the documents around this one have no pieces in this "
                "vocabulary, so no pair can take its second half from them; remove them"
            )
        for text in texts:
            start = 0
            while start < len(text.ids):
                instance, start = self._next(text, start, donors, random)
                yield instance

    def _next(
        self, text: _Text, start: int, donors: Sequence[_Text], random: np.random.Generator
    ) -> tuple[Instance, int]:
        limit = self._room
        if random.random() < self._settings.short_rate:
            limit = int(random.integers(min(2, limit), limit + 1))
        end = text.end_within(start, limit, self._least)
        if not self._settings.next_sentence:
            return self._framed([text.segment(start, end)], is_random=False), end
        # A last piece on its own could have no true B, and would tilt the labels.
        end -= end == len(text.ids) - 1 and end - start > 2
        middle = int(random.choice(text.inner_cuts(start, end))) if end - start > 1 else end
        if middle < end and random.random() < 0.5:
            pair = text.segment(start, middle), text.segment(middle, end)
            return self._framed(pair, is_random=False), end
        middle += middle == len(text.ids) - 1 and middle + 1 - start < limit
        while (donor := donors[int(random.integers(len(donors)))]).document == text.document:
            pass
        # B begins as a true one would, lest that give the label away.
        kind = 0 if middle in text.cuts[0] else 1
        begin = int(random.choice(donor.cuts[kind]))
        second = donor.segment(begin, donor.end_within(begin, limit - (middle - start)))
        return self._framed([text.segment(start, middle), second], is_random=True), middle

    def _framed(self, parts: Sequence[_Segment], *, is_random: bool) -> Instance:
        second = parts[1].ids.tolist() if parts[1:] else None
        encoded = self._pieces.frame(parts[0].ids.tolist(), second)
        segments = np.array(encoded.type_ids or [0] * len(encoded.ids), np.int8)
        sentences = np.concatenate([part.sentences for part in parts])
        return Instance(np.array(encoded.ids, np.int32), segments, is_random, sentences)

    def _encoded(self, passages: Sequence[Passage], encode: Encode) -> list[_Text]:
        found = iter(encode([sentence for each in passages for sentence in each.sentences]))
        texts = []
        for passage in passages:
            encoded = [next(found) for _ in passage.sentences]
            if sentences := [ids for ids in encoded if ids]:
                keys = sentence_keys(compress(passage.sentences, encoded))
                flat = np.fromiter(chain.from_iterable(sentences), np.int32)
                starts = np.cumsum([0, *map(len, sentences[:-1])])
                words = np.union1d(starts, np.flatnonzero(self._vocabulary.starts_word[flat]))
                texts.append(_Text(passage.place, flat, (starts, words), keys))
        return texts
