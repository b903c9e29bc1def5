"""What training knows of a task's split, whatever it holds."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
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

    def select(self, target_rows: np.ndarray) -> Self:
        """Those rows of the task's `targets`, which by default are its own rows."""
        return self if len(target_rows) == len(self) else self.take(target_rows)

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
