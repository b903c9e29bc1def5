"""Minimal pairs as the pieces that a language model reads, and which of those are scored."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from probing.core.ragged import RaggedBuilder, common_length
from probing.data.records import SentenceRecord
from probing.encoder.chat import Markup
from probing.encoder.chat_template import TODAY
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Texts
from probing.errors import UserError
from probing.files.hashing import digest
from probing.interventions.replies import after_chat
from probing.notice_table import Notice
from probing.training.split import Split

Pieces = tuple[list[int], list[int]]
"""A sentence's ids, and a number for each, which those that are masked together share."""


@dataclass(frozen=True)
class Pairs(Split):
    good: Texts
    bad: Texts
    """Their `type_ids` aren't types, but number each piece's word; -1 is a piece that isn't scored:
    a special one, or the prompt's."""
    is_prompted: np.ndarray
    """For each pair, whether its sentences follow a prompt."""
    notes: Mapping[str, int] = field(default_factory=dict)
    groups: np.ndarray | None = None
    """With `group_column`, a key for each pair's group."""

    @property
    def lengths(self) -> np.ndarray:
        return np.maximum(self.good.lengths, self.bad.lengths)

    def count(self, rows: np.ndarray | None = None) -> int:
        return len(self.good if rows is None else rows)

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            good=self.good.take(rows),
            bad=self.bad.take(rows),
            is_prompted=self.is_prompted[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    def digest(self) -> str:
        groups = [] if self.groups is None else [self.groups]
        return digest(self.good.keys, self.bad.keys, *groups)

    def unit_keys(self) -> np.ndarray:
        return self.text_keys() if self.groups is None else self.groups

    def text_keys(self) -> np.ndarray:
        return np.char.add(self.good.keys, self.bad.keys)

    def first_scored(self, pair: int) -> int:
        """The position of both sentences' first piece that is scored."""
        assert self.good.type_ids is not None
        return int(np.argmax(self.good.type_ids[pair] >= 0))


@dataclass(frozen=True, eq=False)
class PairEncoder:
    task: str
    """Its name, for messages."""
    encoder: Encoder
    """Whose `pieces` put the start token, if any, before a text."""
    notify: Callable[[str], None]
    mask_rest_of_word: bool = False
    parses: Callable[[str], bool] = lambda prompt: False
    """Whether the special tokens that a prompt spells are read as such."""

    def __post_init__(self) -> None:
        if self.mask_id is None and not self.encoder.windows.causal:
            raise UserError(
                f"{self.task}: the model is no decoder, and its tokenizer has no mask token, so it "
                "gives a sentence no probability; use a decoder or a masked language model"
            )

    @property
    def mask_id(self) -> int | None:
        """None for a decoder."""
        return None if self.encoder.windows.causal else self.encoder.tokenizer.mask_token_id

    @property
    def scoring(self) -> str:
        """The name of the method that scores a sentence."""
        if self.encoder.windows.causal:
            return "log-probability"
        return "pll-word" if self.mask_rest_of_word else "pll-piece"

    @cached_property
    def markup(self) -> Markup:
        return Markup(self.encoder.tokenizer, self.encoder.pieces)

    def encode(self, records: Iterable[SentenceRecord]) -> Pairs:
        """A record's `text` is the good sentence, and its `pair` the bad."""
        sides = [(RaggedBuilder(), RaggedBuilder()) for _ in range(2)]
        is_prompted = []
        for record in records:
            for (ids, words), (all_ids, all_words) in zip(self._pair(record), sides, strict=True):
                all_ids.append(ids)
                all_words.append(words)
            is_prompted.append(bool(record.prompt))
        good, bad = (Texts(ids.build(), words.build()) for ids, words in sides)
        return Pairs(good, bad, np.array(is_prompted))

    def _pair(self, record: SentenceRecord) -> Iterator[Pieces]:
        """For the good sentence and the bad, all the ids that the model reads, and their words as
        in `Pairs`."""
        is_causal = self.encoder.windows.causal
        start, prompt_ids, encoded = self._with_prompt(record)
        end = () if is_causal else self.encoder.pieces.suffix
        # A piece may join the prompt's end to a sentence. Both are then scored from that piece on.
        given = min(common_length(prompt_ids, ids) for ids, _ in encoded)
        (good, _), (bad, _) = encoded
        if is_causal and not start and good[:1] != bad[:1]:
            raise UserError(
                f"{record.place}: the sentences differ in their first piece, which has no "
                "probability, as the tokenizer has no start token; remove the pair, or name a "
                "`tokenizer` that has one"
            )
        size = self.encoder.windows.size
        for ids, words in encoded:
            if not given < len(ids) <= size - len(start) - len(end):
                after = f" after its prompt's {given}" if given else ""
                raise UserError(
                    f"{record.place}: a sentence has {len(ids) - given} pieces{after}, and the "
                    f"model takes from 1 to {size}; shorten or remove the row"
                )
            unscored = [-1] * (len(start) + given)
            yield [*start, *ids, *end], unscored + words[given:] + [-1] * len(end)

    def _with_prompt(self, record: SentenceRecord) -> tuple[list[int], list[int], list[Pieces]]:
        """The special pieces that come first, the prompt's pieces, and the prompt with each
        sentence."""
        prompt = record.prompt or ""
        sentences = (record.text, record.pair or "")
        start = list(self.encoder.pieces.prefix)
        if isinstance(prompt, str) and not self.parses(prompt):
            prompt_ids = self.encoder.pieces.encode_bare(prompt) if prompt else []
            return start, prompt_ids, [self._pieces(prompt + sentence) for sentence in sentences]
        if isinstance(prompt, str):
            prompt_ids, *replies = (self.markup.encode(prompt + x)[0] for x in ("", *sentences))
            start = [] if self.markup.special_ids & {*prompt_ids[:1]} else start
        else:
            prompt_ids, *replies = after_chat(self.markup, prompt, ("", *sentences), record)
            start = []  # The template writes all that a chat begins with.
            if place := self.markup.template.dropped_reasoning:
                self.notify(Notice.EARLIER_REASONING(place=place))
            if self.markup.template.was_dated:
                self.notify(Notice.DATED_TEMPLATE(date=TODAY))
        return start, prompt_ids, [(ids, list(range(len(ids)))) for ids in replies]

    def _pieces(self, text: str) -> Pieces:
        pieces = self.encoder.pieces
        if self.encoder.windows.causal or not self.mask_rest_of_word:
            ids = pieces.encode_bare(text)
            return ids, list(range(len(ids)))
        return pieces.encode_with_words(text)
