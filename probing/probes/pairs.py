"""Minimal pairs, as in BLiMP (Warstadt et al. 2020): does the language model prefer the good
one?"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

import numpy as np
import torch

from probing.activations.cloze import Cloze, Row, continuations, masked
from probing.activations.frozen import Activations
from probing.core.ragged import RaggedBuilder
from probing.data.corpus import Corpus
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Texts
from probing.encoder.interventions import Intervention
from probing.encoder.task_module import TaskModule
from probing.errors import UserError
from probing.files.hashing import digest
from probing.probes.settings import PairsSettings
from probing.training.evaluation import SplitScore
from probing.training.split import Split
from probing.training.task import Schema, Task

_TRIED = 4
"""So many of the longest pairs show whether the model can take both sentences in one row."""


@dataclass(frozen=True)
class Pairs(Split):
    good: Texts
    bad: Texts
    """Their `type_ids` aren't types, but number each piece's word; -1 is a special piece."""
    notes: Mapping[str, int] = field(default_factory=dict)

    @property
    def lengths(self) -> np.ndarray:
        return np.maximum(self.good.lengths, self.bad.lengths)

    def count(self, rows: np.ndarray | None = None) -> int:
        return len(self.good if rows is None else rows)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, good=self.good.take(rows), bad=self.bad.take(rows))

    def digest(self) -> str:
        return digest(self.good.keys, self.bad.keys)

    def text_keys(self) -> np.ndarray:
        return np.char.add(self.good.keys, self.bad.keys)


class _Head(TaskModule):
    """Holds a digest of the language model's head."""

    def __init__(self, head_digest: str) -> None:
        super().__init__()
        self.register_buffer("digest", torch.tensor(list(head_digest.encode()), dtype=torch.uint8))

    def forward(self, *_: Any) -> NoReturn:
        raise TypeError("a pairs task trains nothing")


class PairsTask(Task[Pairs]):
    metric = "accuracy"
    scores_outputs = True

    def __init__(
        self,
        name: str,
        corpus: Corpus,
        settings: PairsSettings,
        encoder: Encoder,
        schema: Schema | None = None,
    ) -> None:
        self.name, self.corpus, self.schema, self._settings = name, corpus, {}, settings
        self._encoder, tokenizer = encoder.loaded, encoder.tokenizer
        self._causal, self._mask_id = encoder.windows.causal, tokenizer.mask_token_id
        self._start, self._end = encoder.pieces.prefix, encoder.pieces.suffix
        if self._causal:  # exactly one start token, so that the first word has a probability too
            ends = (i for i in (tokenizer.bos_token_id, tokenizer.eos_token_id) if i is not None)
            self._start, self._end = self._start or tuple(ends)[:1], ()
            if not self._start:
                self.notify("the tokenizer has no start token, so a first piece isn't scored")
        elif self._mask_id is None:
            raise UserError(
                f"{name}: the model is no decoder, and its tokenizer has no mask token, so it "
                "gives a sentence no probability; use a decoder or a masked language model"
            )
        self.splits = {split: self._read(split) for split in corpus.splits}

    def signed(self) -> str:
        masking = "pll-word" if self._settings.mask_rest_of_word else "pll-piece"
        return f"|scoring:{'log-probability' if self._causal else masking}"

    def given_head(self, activations: Activations) -> TaskModule:
        for notice in activations.language_model.notices:
            self.notify(notice)
        return _Head(activations.language_model.head_digest)

    def own_outputs(self, activations: Activations, examples: Pairs) -> np.ndarray:
        return self.scores(activations, examples, (), whole=True)[0]

    def scores(
        self,
        activations: Activations,
        pairs: Pairs,
        interventions: Sequence[Intervention],
        *,
        whole: bool = False,
    ) -> np.ndarray:
        """[1 + interventions, pairs, 2]: the good and the bad sentence's log probabilities. Unless
        `whole`, both lack those of their common prefix."""
        model, label = activations.language_model, f"Scoring {self.name}"
        if self._causal:
            longest = pairs.take(np.argsort(-pairs.lengths, kind="stable")[:_TRIED])
            joined = model.agree(*(_endings(longest, each, True) for each in (True, False)))
            found = model.log_probabilities(_endings(pairs, joined, whole), interventions, label)
            found = found.reshape(len(found), -1, 3)
            return found[..., :2] + found[..., 2:]
        both = [(texts, i) for i in range(len(pairs)) for texts in (pairs.good, pairs.bad)]
        keys = np.stack([pairs.good.keys, pairs.bad.keys], axis=1).ravel()
        _, distinct, places = np.unique(keys, return_index=True, return_inverse=True)
        rows = (
            row for slot, i in enumerate(distinct) for row in self._in_turn(*both[int(i)], slot)
        )
        found = model.log_probabilities(Cloze.of(rows, len(distinct)), interventions, label)
        return found[:, places].reshape(len(found), -1, 2)

    @staticmethod
    def terms(scores: np.ndarray) -> np.ndarray:
        """From [..., pairs, 2] of scores: twice each pair's credit, a tie being a half, and 2."""
        credit = 1 + np.sign(scores[..., 0] - scores[..., 1])
        return np.stack([credit, np.full_like(credit, 2)], axis=-1)

    def score_outputs(self, examples: Pairs, outputs: np.ndarray) -> SplitScore:
        terms = self.terms(outputs)
        if ties := int((terms[:, 0] == 1).sum()):
            self.notify(f"{ties:,} of {len(terms):,} pairs are ties, and each counts as a half")
        accuracy = {self.metric: float(terms[:, 0].mean() / 2)}
        return SplitScore(len(terms), math.nan, accuracy, {}, terms, outputs)

    def annotate(self, split: str, outputs: np.ndarray) -> Iterator[dict[str, Any]]:
        for record, (good, bad) in zip(self.corpus.read(split), outputs.tolist(), strict=True):
            yield record.to_json() | {"preds": {"good": good, "bad": bad}}

    def _untrainable(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError(f"{self.name} is of kind pairs, which trains nothing")

    batch = build_module = build_metrics = update_metrics = statistics = _untrainable

    def _read(self, split: str) -> Pairs:
        sides = [(RaggedBuilder(), RaggedBuilder()) for _ in range(2)]
        for record in self.corpus.read(split):
            for text, (ids, words) in zip((record.text, record.pair), sides, strict=True):
                own, numbers = self._pieces(text)
                if not 0 < len(own) <= self._encoder.windows.size - len(self._start + self._end):
                    raise UserError(
                        f"{record.place}: a sentence has {len(own)} pieces, and the model takes "
                        f"from 1 to {self._encoder.windows.size}; shorten or remove the pair"
                    )
                ids.append([*self._start, *own, *self._end])
                words.append([-1] * len(self._start) + numbers + [-1] * len(self._end))
        good, bad = (Texts(ids.build(), words.build()) for ids, words in sides)
        self.check_ids(split, np.append(good.ids.values, bad.ids.values), self._encoder)
        return Pairs(good, bad, self.count_unknown_pieces(split, good, self._encoder))

    def _pieces(self, text: str) -> tuple[list[int], list[int]]:
        """With the number of each one's word, where a punctuation mark is a word of its own."""
        pieces = self._encoder.pieces
        if self._causal or not self._settings.mask_rest_of_word:
            ids = pieces.encode_bare(text)
            return ids, list(range(len(ids)))
        ids, offsets = pieces.encode_with_offsets(text)
        starts = [word.start() for word in re.finditer(r"\w+|\S", text)]
        return ids, np.searchsorted(starts, [end for _, end in offsets]).tolist()

    def _in_turn(self, texts: Texts, row: int, slot: int) -> Iterator[Row]:
        """The pseudo-log-likelihood (Salazar et al. 2020): each piece masked in turn."""
        assert texts.type_ids is not None
        ids, words = texts.ids[row].tolist(), texts.type_ids[row]
        for i in np.flatnonzero(words >= 0).tolist():
            yield masked(ids, i + np.flatnonzero(words[i:] == words[i]), [i], self._mask_id, slot)


def _endings(pairs: Pairs, joined: bool, whole: bool) -> Cloze:
    sides = ((pairs.good.ids[i].tolist(), pairs.bad.ids[i].tolist()) for i in range(len(pairs)))
    rows = (continuations(*each, 3 * i, joined=joined, whole=whole) for i, each in enumerate(sides))
    return Cloze.of((row for own in rows for row in own), 3 * len(pairs))
