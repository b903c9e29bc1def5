"""A behaviour: some texts, and how a language model's output on them is scored."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from probing.activations.cloze import Cloze, Question, left_to_right, masked
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Texts
from probing.errors import UserError
from probing.files.hashing import derive_seed, digest

if TYPE_CHECKING:  # transformers' models are slow to import
    from probing.activations.language import LanguageModel

_MASKED_SHARE = 0.15


class Behaviour(ABC):
    name: str
    metric: str
    higher_is_better = True
    answers: np.ndarray | None = None
    """If every row is one question with the same two answers: 1 where the first is right, and -1
    where the second is."""

    @property
    @abstractmethod
    def key(self) -> str:
        """A digest of its texts, and of how they are put to the model."""

    @property
    @abstractmethod
    def n(self) -> int:
        """How many things it scores."""

    @property
    @abstractmethod
    def unit_keys(self) -> np.ndarray:
        """For each row of its `terms`, a key that the rows share which are sampled together."""

    @property
    @abstractmethod
    def signed(self) -> str:
        """What a signature says in words of how it is scored."""

    @abstractmethod
    def questions(self, model: "LanguageModel") -> Cloze: ...

    def take(self, rows: np.ndarray) -> Self:
        """With only those rows of its `terms`."""
        raise NotImplementedError

    def last_positions(self, cloze: Cloze) -> np.ndarray:
        """For each of its `questions`, where `positions = last` edits it: at the piece that the
        answer is predicted from."""
        raise UserError(
            f"positions = last edits the piece before an answer, and {self.name} has none; set "
            "`behaviours` to pairs or to ask, or set positions = all"
        )

    def outputs(self, nats: np.ndarray) -> np.ndarray:
        """What is kept of a pass, from the summed log probabilities in its questions' slots."""
        return nats

    @abstractmethod
    def terms(self, outputs: np.ndarray) -> np.ndarray:
        """[rows, 2]: the metric is the first column's sum over the second's."""

    def margins(self, outputs: np.ndarray) -> np.ndarray | None:
        """If it chooses between two answers: for each row, how many nats the first leads by."""
        return None


@dataclass(frozen=True, eq=False)
class OwnLoss(Behaviour):
    """The model's loss in bits a piece, on a task's validation texts as its probe reads them. Each
    is cut to the model's limit."""

    name: str
    task: str
    texts: Texts
    encoder: Encoder
    metric = "loss_bits"
    higher_is_better = False

    @property
    def key(self) -> str:
        return digest(self.metric, self.texts.keys)

    @property
    def n(self) -> int:
        return int(self._counts.sum())

    @property
    def unit_keys(self) -> np.ndarray:
        return self.texts.keys

    @property
    def signed(self) -> str:
        return f"|scoring:{'log-probability' if self.encoder.windows.causal else 'masked-15%'}"

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, texts=self.texts.take(rows))

    def questions(self, model: "LanguageModel") -> Cloze:
        if not self.n:
            raise UserError(f"{self.task}: no text in val has a piece to predict; set `behaviours`")
        return Cloze.of(self._questions(), len(self.texts))

    def terms(self, outputs: np.ndarray) -> np.ndarray:
        return np.stack([-outputs / math.log(2), self._counts], axis=-1)

    @cached_property
    def _counts(self) -> np.ndarray:
        """How many pieces of each text are predicted."""
        return np.array([len(question.reads) for question in self._questions()])

    def _questions(self) -> Iterator[Question]:
        """A decoder predicts each piece after the first. A masked model predicts a seeded 15% of
        each text's, and at least one, all of them masked at once."""
        windows = self.encoder.windows
        random = np.random.default_rng(derive_seed("masks"))
        for slot in range(len(self.texts)):
            ids = self.texts.ids[slot].tolist()
            if windows.causal:
                yield left_to_right(ids[: windows.size], slot)
                continue
            del ids[windows.size - windows.suffix : len(ids) - windows.suffix]
            ordinary = np.arange(windows.prefix, len(ids) - windows.suffix)
            count = max(1, round(_MASKED_SHARE * len(ordinary)))
            chosen = random.permutation(ordinary)[:count].tolist()
            yield masked(ids, chosen, chosen, self.encoder.tokenizer.mask_token_id, slot)
