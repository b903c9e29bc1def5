"""Minimal pairs, as in BLiMP (Warstadt et al. 2020): does the language model prefer the good
one?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from probing.activations.cloze import Cloze, Question, continuations, left_to_right, masked
from probing.core.kin import Kin, copy_keys
from probing.core.ragged import common_length
from probing.core.scoring import Schema, SplitScore
from probing.data.corpus import Corpus
from probing.data.fields import groups_of
from probing.data.messages import chat_text
from probing.data.records import SentenceRecord
from probing.encoder.batching import Batching
from probing.encoder.encoder import Encoder
from probing.files.hashing import digest
from probing.interventions.behaviours import Behaviour
from probing.interventions.pair_pieces import PairEncoder, Pairs
from probing.notice_table import Notice
from probing.probes.settings import PairsSettings
from probing.training.task import ScoredTask

if TYPE_CHECKING:  # transformers' models are slow to import
    from probing.activations.language import LanguageModel

_SLOTS_A_PAIR = 3
"""In a decoder: the two endings, and the common prefix."""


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

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, pairs=self.pairs.take(rows))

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

    def last_positions(self, cloze: Cloze) -> np.ndarray:
        """In a decoder, the prompt's last piece; without a prompt, the last that the two sentences
        share. In a masked model, the mask that is read."""
        first_reads = cloze.reads.offsets[:-1]
        if self.mask_id is not None:
            return cloze.reads.values[first_reads].astype(np.int64)
        pairs = self.pairs
        lengths = [
            pairs.first_scored(i)
            if pairs.is_prompted[i]
            else common_length(pairs.good.ids[i].tolist(), pairs.bad.ids[i].tolist())
            for i in range(len(pairs))
        ]
        slots = cloze.reads.values[first_reads + 2]
        return np.array(lengths)[slots // _SLOTS_A_PAIR] - 1

    def outputs(self, nats: np.ndarray) -> np.ndarray:
        if self.mask_id is None:
            by_pair = nats.reshape(-1, _SLOTS_A_PAIR)
            return by_pair[:, :2] + by_pair[:, 2:]
        _, slots = self._distinct_sentences
        return nats[slots].reshape(-1, 2)

    def terms(self, outputs: np.ndarray) -> np.ndarray:
        return credit_terms(outputs[:, 0] - outputs[:, 1])

    def margins(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0] - outputs[:, 1]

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


def credit_terms(leads: np.ndarray) -> np.ndarray:
    """From how far each pair's right answer leads: twice its credit, a tie being a half, and 2."""
    credit = 1 + np.sign(leads)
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
        self.settings = settings
        self.schema = {}
        self._encoder = encoder.loaded
        # Exactly one start token, so that the first word has a probability too.
        started = self._encoder.with_start_token()
        self._pair_encoder = PairEncoder(name, started, self.notify, settings.mask_rest_of_word)
        self.splits = {split: self._read(split) for split in corpus.splits}

    def preference(self, split: str, *, whole: bool = False) -> Preference:
        encoder = self._pair_encoder
        return Preference(self.name, self.splits[split], encoder.scoring, encoder.mask_id, whole)

    def sentences(self, split: str) -> Kin:
        """Every good and bad one, with its prompt. A probe's rows may be their copies."""
        texts = (
            _with_prompt(record, sentence)
            for record in self.corpus.read(split)
            for sentence in (record.text, record.pair or "")
        )
        keys = copy_keys(texts)
        return Kin.of(keys, np.arange(len(keys)), None)

    def score_outputs(self, examples: Pairs, outputs: np.ndarray) -> SplitScore:
        margins = outputs[:, 0] - outputs[:, 1]
        terms = credit_terms(margins)
        if ties := int((margins == 0).sum()):
            self.notify(Notice.TIED_PAIRS(ties=ties, pairs=len(terms)))
        metrics = {self.metric: float(terms[:, 0].mean() / 2), "margin": float(margins.mean())}
        return SplitScore(len(terms), math.nan, metrics, {}, terms, outputs)

    def annotate(self, split: str, outputs: np.ndarray) -> Iterator[dict[str, Any]]:
        for record, (good, bad) in zip(self.corpus.read(split), outputs.tolist(), strict=True):
            yield record.to_json() | {"preds": {"good": good, "bad": bad}}

    def _read(self, split: str) -> Pairs:
        records = list(self.corpus.read(split))
        pairs = self._pair_encoder.encode(records)
        self.check_ids(split, np.append(pairs.good.ids.values, pairs.bad.ids.values), self._encoder)
        pairs = replace(pairs, notes=self.count_unknown_pieces(split, pairs.good, self._encoder))
        if column := self.corpus.group_column:
            groups = [digest(groups_of(record, column)) for record in records]
            pairs = replace(pairs, groups=np.array(groups, "S"))
        return pairs


def _with_prompt(record: SentenceRecord, sentence: str) -> str:
    """As a sentence task's row would have it."""
    if record.prompt is None or isinstance(record.prompt, str):
        return (record.prompt or "") + sentence
    reply = {"role": "assistant", "content": sentence}
    return chat_text([*record.prompt, reply], record.template_args)


def _endings(pairs: Pairs, batching: Batching, whole: bool) -> Cloze:
    questions = []
    for i in range(len(pairs)):
        good = pairs.good.ids[i].tolist()
        bad = pairs.bad.ids[i].tolist()
        start = pairs.first_scored(i)
        first_slot = _SLOTS_A_PAIR * i
        if batching.switches and max(len(good), len(bad)) > batching.switches[0] and good != bad:
            # A sentence's whole length decides how even the common prefix is read.
            for slot, ids in enumerate((good, bad), first_slot):
                questions.append(left_to_right(ids, slot, start)._replace(ids=ids))
            continue
        first, second = continuations(good, bad, first_slot, whole=whole, start=start)
        if first.ids == second.ids:  # Only their last pieces differ, so one pass gives both.
            questions.append(Question(first.ids, first.reads + second.reads))
        else:
            questions += [first, second]
    return Cloze.of(questions, _SLOTS_A_PAIR * len(pairs))
