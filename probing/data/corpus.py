"""A task's data: its splits, as streams of records."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from probing.data.notices import HasNotices


class Corpus(HasNotices, ABC):
    splits: tuple[str, ...]
    """Those of `train`, `val` and `test` that it has, in that order."""
    declared_labels: tuple[str, ...] | None = None
    """The labels of a `labels.txt` beside edge JSON files."""
    has_gold = True
    """False if its labels or targets only fill the records, and nothing is scored against them."""
    divides_labels = False
    """Whether `label_separator` lets a sentence have any number of labels."""
    is_table = False
    """Whether its labels are in a table's cells."""
    folds_case = False
    """Whether labels that differ only in case are one."""
    missing_labels: tuple[str, ...] | None = None
    """As the task's settings name them."""
    annotation: str | None = None
    """As the task's settings name it."""
    outputs = 1
    """How many columns of labels it has."""
    label_columns: tuple[str, ...] = ()
    """Their names, if it has several and they are named."""
    folds: int | None = None
    """If it is cross-validated, in how many. Its `val` is then all of `train`."""
    group_column: str | None = None
    groups_by_row = False
    """Whether a row has a text for each class, and those are one group with no `group_column`."""
    holds_out = False
    """Whether `val` is a share of the training files."""
    keeps_overlap = False
    """Whether its task may train on text that is scored too."""
    strips = True
    """Whether the spaces around a text are to be dropped."""

    @abstractmethod
    def read(self, split: str) -> Iterator[Any]:
        """Stream the split's records, or its `Shard`s, in the same order every time."""

    @abstractmethod
    def digest(self, split: str) -> str:
        """A hash of all that determines the split's records. Paths and times are not in it."""

    @abstractmethod
    def describe(self, split: str) -> str:
        """Where the split comes from, for messages."""

    def unstripped(self) -> "Corpus":
        """The same data, whose records keep the spaces around their texts."""
        return self


class GivenCorpus(Corpus):
    """A caller's own records, to be predicted for."""

    splits = ("test",)
    has_gold = False

    def __init__(self, records: list[Any], *, strips: bool = True) -> None:
        self._records, self.strips = records, strips

    def read(self, split: str) -> Iterator[Any]:
        return iter(self._records)

    def digest(self, split: str) -> str:
        return ""

    def describe(self, split: str) -> str:
        return "the sentences given"
