"""Rows of unequal length in two flat arrays, which keeps a corpus's index small."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq

import numpy as np


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of `arange(start, start + length)` for each pair."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - ends + lengths, lengths) + np.arange(ends[-1] if len(ends) else 0)


def length_mask(lengths: np.ndarray) -> np.ndarray:
    """[rows, longest]: true where a row has a value."""
    return np.arange(lengths.max(initial=0)) < lengths[:, None]


@dataclass(frozen=True)
class Ragged:
    values: np.ndarray
    offsets: np.ndarray
    """Row i is `values[offsets[i]:offsets[i + 1]]`."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the rows' values are in `values`, and the rows' lengths."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return ranges(starts, lengths), lengths

    def where(self, kept: np.ndarray) -> "Ragged":
        """With only the values at which `kept` is true."""
        return Ragged(self.values[kept], np.append(0, np.cumsum(kept))[self.offsets])

    def take(self, rows: np.ndarray) -> "Ragged":
        places, lengths = self.locate(rows)
        return Ragged(self.values[places], np.concatenate([[0], np.cumsum(lengths)]))


class RaggedBuilder:
    """Collects rows of 32-bit integers without a Python object per value."""

    def __init__(self) -> None:
        self._values = array("i")
        self._lengths = array("i")

    def append(self, row: Sequence[int]) -> None:
        self.extend(row, [len(row)])

    def extend(self, values: Iterable[int], lengths: Iterable[int]) -> None:
        """Several rows, end to end."""
        self._values.extend(values)
        self._lengths.extend(lengths)

    def build(self) -> Ragged:
        offsets = np.zeros(len(self._lengths) + 1, np.int64)
        np.cumsum(self._lengths, out=offsets[1:])
        return Ragged(np.asarray(self._values, np.int32), offsets)


def within_budget(lengths: np.ndarray, order: np.ndarray, budget: int) -> list[np.ndarray]:
    """`order`, which runs from long rows to short, in batches of rows x longest <= `budget`.

    A batch's size depends on its first row alone, and a row over the budget stands alone.
    """
    batches, start = [], 0
    while start < len(order):
        size = max(1, budget // int(lengths[order[start]]))
        batches.append(order[start : start + size])
        start += size
    return batches


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Of the prefix that they share."""
    return sum(1 for _ in takewhile(bool, map(eq, first, second)))
