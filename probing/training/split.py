"""What training knows of a task's split, whatever it holds."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Self

import numpy as np

from probing.core.ragged import within_budget


class Split(ABC):
    """A row is what a batch has one or more of: a sentence, a question, a pair."""

    notes: Mapping[str, int]
    """Counts that a reader of the scores should know of, such as texts that were cut."""

    @property
    @abstractmethod
    def lengths(self) -> np.ndarray:
        """For each row, how many pieces it takes up in a batch."""

    @abstractmethod
    def count(self, rows: np.ndarray | None = None) -> int:
        """How many targets these rows, or all, have: what the loss is averaged over."""

    @abstractmethod
    def take(self, rows: np.ndarray) -> Self: ...

    @abstractmethod
    def digest(self) -> str: ...

    @abstractmethod
    def text_keys(self) -> np.ndarray:
        """For each row, a value that rows share if they are about one text. Their scores aren't
        independent."""

    def unit_keys(self) -> np.ndarray:
        """For each row of `Task.statistics`, a value that rows share if they are sampled
        together."""
        return self.text_keys()

    def __len__(self) -> int:
        return len(self.lengths)

    def in_epoch(self, seed: int, epoch: int) -> Self:
        """The same rows, with whatever is drawn afresh for each pass over them."""
        return self

    def in_full(self) -> Self:
        """The same rows, for the full evaluation, which may do more than a validation does."""
        return self

    def batches(self, rows: np.ndarray, pieces: int) -> list[np.ndarray]:
        """For scoring: rows of like length together, up to so many pieces."""
        return within_budget(
            self.lengths, rows[np.argsort(-self.lengths[rows], kind="stable")], pieces
        )


_NOTABLE_IN_TRAIN = 0.01
"""Real corpora repeat a few short texts, so a smaller share of a split goes unremarked."""


def overlap_notices(keys: Mapping[str, np.ndarray]) -> Iterator[str]:
    """`keys` has, for each split in the order train, val, test, a key for each text."""
    for earlier, later in combinations(keys, 2):
        shared = np.isin(keys[later], keys[earlier])
        if shared.any() and (earlier != "train" or shared.mean() >= _NOTABLE_IN_TRAIN):
            notice = (
                f"{shared.sum():,} of the {len(shared):,} texts in {later} ({shared.mean():.1%}) "
                f"are in {earlier} too"
            )
            yield notice if earlier == "train" else f"{notice}, which chooses what {later} scores"
