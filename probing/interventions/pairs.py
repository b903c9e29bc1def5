"""Minimal pairs, as in BLiMP (Warstadt et al. 2020): does the language model prefer the good
one?"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from probing.activations.cloze import Cloze, Question, continuations, left_to_right, masked
from probing.core.ragged import RaggedBuilder, common_length
from probing.core.scoring import Schema, SplitScore
from probing.data.corpus import Corpus
from probing.data.fields import groups_of
from probing.data.records import SentenceRecord
from probing.encoder.batching import Batching
from probing.encoder.chat import Markup
from probing.encoder.chat_template import TODAY
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Texts
from probing.errors import UserError
from probing.files.hashing import digest
from probing.interventions.behaviours import Behaviour
from probing.interventions.replies import after_chat
from probing.notice_table import Notice
from probing.probes.settings import PairsSettings
from probing.training.split import Split
from probing.training.task import ScoredTask

if TYPE_CHECKING:  # transformers' models are slow to import
    from probing.activations.language import LanguageModel


@dataclass(frozen=True)
class Pairs(Split):
    good: Texts
    bad: Texts
    """Their `type_ids` aren't types, but number each piece's word; -1 is a piece that isn't scored:
    a special one, or the prompt's."""
    notes: Mapping[str, int] = field(default_factory=dict)
    groups: np.ndarray | None = None
    """With `group_column`, a key for each pair's group."""

    @property
    def lengths(self) -> np.ndarray:
        return np.maximum(self.good.lengths, self.bad.lengths)

    def count(self, rows: np.ndarray | None = None) -> int:
        return len(self.good if rows is None else rows)

    def take(self, rows: np.ndarray) -> Self:
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, good=self.good.take(rows), bad=self.bad.take(rows), groups=groups)

    def digest(self) -> str:
        groups = [] if self.groups is None else [self.groups]
        return digest(self.good.keys, self.bad.keys, *groups)

    def unit_keys(self) -> np.ndarray:
        return self.text_keys() if self.groups is None else self.groups

    def text_keys(self) -> np.ndarray:
        return np.char.add(self.good.keys, self.bad.keys)


@dataclass(frozen=True, eq=False)
class Preference(Behaviour):
    """Its outputs are [pairs, 2]: the good and the bad sentence's log probabilities."""

    name: str
    pairs: Pairs
    scoring: str
    """The method's name."""
    mask_id: int | None
    """None for a decoder."""
    whole: bool
    """Without this, a decoder's two scores both lack that of the sentences' common prefix."""
    metric = "accuracy"

    @property
    def key(self) -> str:
        return digest(self.scoring, self.whole, self.pairs.digest())

    @property
    def n(self) -> int:
        return len(self.pairs)

    @property
    def unit_keys(self) -> np.ndarray:
        return self.pairs.unit_keys()

    @property
    def signed(self) -> str:
        return f"|scoring:{self.scoring}"

    def questions(self, model: "LanguageModel") -> Cloze:
        pairs = self.pairs
        if self.mask_id is None:
            return _endings(pairs, model.batching, self.whole)
        firsts, _ = self._distinct_sentences
        questions = (
            question
            for slot, sentence in enumerate(firsts.tolist())
            for question in self._masked_in_turn(sentence, slot)
        )
        return Cloze.of(questions, len(firsts))

    def outputs(self, nats: np.ndarray) -> np.ndarray:
        if self.mask_id is None:
            by_pair = nats.reshape(-1, 3)  # the two endings, and the common prefix
            return by_pair[:, :2] + by_pair[:, 2:]
        _, slots = self._distinct_sentences
        return nats[slots].reshape(-1, 2)

    def terms(self, outputs: np.ndarray) -> np.ndarray:
        return credit_terms(outputs)

    @cached_property
    def _distinct_sentences(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each first occurs, and each sentence's place among them. Pair i has the sentences
        2i and 2i + 1."""
        keys = np.stack([self.pairs.good.keys, self.pairs.bad.keys], axis=1).ravel()
        return np.unique(keys, return_index=True, return_inverse=True)[1:]

    def _masked_in_turn(self, sentence: int, slot: int) -> Iterator[Question]:
        """The pseudo-log-likelihood (Salazar et al. 2020)."""
        pair, is_bad = divmod(sentence, 2)
        texts = self.pairs.bad if is_bad else self.pairs.good
        assert texts.type_ids is not None and self.mask_id is not None
        ids = texts.ids[pair].tolist()
        words = texts.type_ids[pair]
        for i in np.flatnonzero(words >= 0).tolist():
            yield masked(ids, i + np.flatnonzero(words[i:] == words[i]), [i], self.mask_id, slot)


def credit_terms(scores: np.ndarray) -> np.ndarray:
    """From [pairs, 2] of scores: twice each pair's credit, a tie being a half, and 2."""
    credit = 1 + np.sign(scores[:, 0] - scores[:, 1])
    return np.stack([credit, np.full_like(credit, 2)], axis=-1)


class PairsTask(ScoredTask[Pairs]):
    """Reads pairs. It trains nothing: each split is a behaviour of the model as it is."""

    metric = Preference.metric

    def __init__(
        self,
        name: str,
        corpus: Corpus,
        settings: PairsSettings,
        encoder: Encoder,
        schema: Schema | None = None,
    ) -> None:
        self.name = name
        self.corpus = corpus
        self.schema = {}
        self._settings = settings
        self._encoder = encoder.loaded
        self._causal = encoder.windows.causal
        tokenizer = encoder.tokenizer
        self._mask_id = None if self._causal else tokenizer.mask_token_id
        self._start = encoder.pieces.prefix
        self._end = encoder.pieces.suffix
        if self._causal:  # exactly one start token, so that the first word has a probability too
            ends = (i for i in (tokenizer.bos_token_id, tokenizer.eos_token_id) if i is not None)
            self._start = self._start or tuple(ends)[:1]
            self._end = ()
        elif self._mask_id is None:
            raise UserError(
                f"{name}: the model is no decoder, and its tokenizer has no mask token, so it "
                "gives a sentence no probability; use a decoder or a masked language model"
            )
        self.splits = {split: self._read(split) for split in corpus.splits}

    def preference(self, split: str, *, whole: bool = False) -> Preference:
        scoring = "log-probability"
        if not self._causal:
            scoring = "pll-word" if self._settings.mask_rest_of_word else "pll-piece"
        return Preference(self.name, self.splits[split], scoring, self._mask_id, whole)

    def score_outputs(self, examples: Pairs, outputs: np.ndarray) -> SplitScore:
        terms = credit_terms(outputs)
        if ties := int((terms[:, 0] == 1).sum()):
            self.notify(Notice.TIED_PAIRS(ties=ties, pairs=len(terms)))
        accuracy = {self.metric: float(terms[:, 0].mean() / 2)}
        return SplitScore(len(terms), math.nan, accuracy, {}, terms, outputs)

    def annotate(self, split: str, outputs: np.ndarray) -> Iterator[dict[str, Any]]:
        for record, (good, bad) in zip(self.corpus.read(split), outputs.tolist(), strict=True):
            yield record.to_json() | {"preds": {"good": good, "bad": bad}}

    def _read(self, split: str) -> Pairs:
        sides = [(RaggedBuilder(), RaggedBuilder()) for _ in range(2)]
        column = self.corpus.group_column
        groups = []
        for record in self.corpus.read(split):
            for (ids, words), (all_ids, all_words) in zip(self._pair(record), sides, strict=True):
                all_ids.append(ids)
                all_words.append(words)
            if column:
                groups.append(digest(groups_of(record, column)))
        good, bad = (Texts(ids.build(), words.build()) for ids, words in sides)
        self.check_ids(split, np.append(good.ids.values, bad.ids.values), self._encoder)
        notes = self.count_unknown_pieces(split, good, self._encoder)
        return Pairs(good, bad, notes, np.array(groups, "S") if column else None)

    def _pair(self, record: SentenceRecord) -> Iterator[tuple[list[int], list[int]]]:
        """For the good sentence and the bad, all the ids that the model reads, and their words as
        in `Pairs`."""
        prompt = record.prompt or ""
        sentences = (record.text, record.pair or "")
        start = list(self._start)
        if isinstance(prompt, str):
            prompt_ids = self._encoder.pieces.encode_bare(prompt) if prompt else []
            encoded = [self._pieces(prompt + sentence) for sentence in sentences]
        else:
            prompt_ids, *replies = after_chat(self._markup, prompt, ("", *sentences), record)
            encoded = [(ids, list(range(len(ids)))) for ids in replies]
            start = []  # The template writes all that a chat begins with.
            if place := self._markup.template.dropped_reasoning:
                self.notify(Notice.EARLIER_REASONING(place=place))
            if self._markup.template.was_dated:
                self.notify(Notice.DATED_TEMPLATE(date=TODAY))
        # A piece may join the prompt's end to a sentence. Both are then scored from that piece on.
        given = min(common_length(prompt_ids, ids) for ids, _ in encoded)
        (good, _), (bad, _) = encoded
        if self._causal and not start and good[:1] != bad[:1]:
            raise UserError(
                f"{record.place}: the sentences differ in their first piece, which has no "
                "probability, as the tokenizer has no start token; remove the pair, or name a "
                "`tokenizer` that has one"
            )
        size = self._encoder.windows.size
        for ids, words in encoded:
            if not given < len(ids) <= size - len(start) - len(self._end):
                after = f" after its prompt's {given}" if given else ""
                raise UserError(
                    f"{record.place}: a sentence has {len(ids) - given} pieces{after}, and the "
                    f"model takes from 1 to {size}; shorten or remove the pair"
                )
            unscored = [-1] * (len(start) + given)
            yield [*start, *ids, *self._end], unscored + words[given:] + [-1] * len(self._end)

    @cached_property
    def _markup(self) -> Markup:
        return Markup(self._encoder.tokenizer, self._encoder.pieces)

    def _pieces(self, text: str) -> tuple[list[int], list[int]]:
        """With a number for each, which those that are masked together share."""
        pieces = self._encoder.pieces
        if self._causal or not self._settings.mask_rest_of_word:
            ids = pieces.encode_bare(text)
            return ids, list(range(len(ids)))
        return pieces.encode_with_words(text)


def _endings(pairs: Pairs, batching: Batching, whole: bool) -> Cloze:
    questions = []
    for i in range(len(pairs)):
        good = pairs.good.ids[i].tolist()
        bad = pairs.bad.ids[i].tolist()
        assert pairs.good.type_ids is not None
        start = int((pairs.good.type_ids[i] < 0).sum())
        if batching.switches and max(len(good), len(bad)) > batching.switches[0] and good != bad:
            # A sentence's whole length decides how even the common prefix is read.
            for slot, ids in enumerate((good, bad), 3 * i):
                questions.append(left_to_right(ids, slot, start)._replace(ids=ids))
        else:
            questions += continuations(good, bad, 3 * i, whole=whole, start=start)
    return Cloze.of(questions, 3 * len(pairs))
