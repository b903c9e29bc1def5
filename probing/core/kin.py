"""Which rows are related: copies of one text, or members of one group.

A probe that has seen a row can often tell the label of its relatives by memory alone. So relatives
stay on one side of every division of the data, and are resampled together.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xxhash

from probing.core.copies import folded

_LARGEST_UNIT = 0.2
"""The share of the rows that copies may join into one unit."""


def copy_keys(texts: Iterable[str]) -> np.ndarray:
    """For each text, a key that it shares with its copies."""
    keys = [xxhash.xxh3_128_digest(folded(text).encode(errors="replace")) for text in texts]
    return np.array(keys, "S16")


def group_keys(names: Iterable[str]) -> np.ndarray:
    """By their names alone, so that two files' or tasks' groups are the same where those are."""
    hashes = (xxhash.xxh3_64_intdigest(name.encode(errors="replace")) >> 1 for name in names)
    return np.fromiter(hashes, np.int64)


@dataclass(frozen=True, eq=False)
class Kin:
    """Two numbers for each row. Rows are related if they agree in either."""

    copies: np.ndarray
    groups: np.ndarray
    """Where the user named no groups, these are the `copies` again."""
    by_groups_alone: bool = False
    """Whether sharing a text doesn't relate two rows: as where the groups part the words of one
    text on purpose, as lemmas do."""

    @classmethod
    def of(cls, copies: np.ndarray, owners: np.ndarray, groups: np.ndarray | None) -> "Kin":
        """`copies` has a key for each text, and `owners` each row's text."""
        if copies.dtype.kind == "S":
            copies = copies.astype("S8").view(np.int64)
        if groups is None:
            return cls(copies[owners], copies[owners])
        is_same_text = np.diff(owners) == 0
        return cls(copies[owners], groups, bool(np.diff(groups)[is_same_text].any()))

    @classmethod
    def joined(cls, parts: Sequence["Kin"]) -> "Kin":
        """Their rows, one after another."""
        copies = np.concatenate([part.copies for part in parts])
        groups = np.concatenate([part.groups for part in parts])
        return cls(copies, groups, all(part.by_groups_alone for part in parts))

    def __len__(self) -> int:
        return len(self.groups)

    def take(self, rows: np.ndarray) -> "Kin":
        return replace(self, copies=self.copies[rows], groups=self.groups[rows])

    def relatives_in(self, other: "Kin") -> np.ndarray:
        """For each row, the number of a row of `other` that is related to it, or -1."""
        relatives = _first_equal(self.groups, other.groups)
        if self.by_groups_alone and other.by_groups_alone:
            return relatives
        return np.where(relatives >= 0, relatives, _first_equal(self.copies, other.copies))

    def is_related_to(self, others: Iterable["Kin"]) -> np.ndarray:
        """For each row, whether any row of the others is related to it."""
        is_related = np.zeros(len(self), bool)
        for other in others:
            is_related |= self.relatives_in(other) >= 0
        return is_related

    @cached_property
    def families(self) -> np.ndarray:
        """For each row, a key that it shares with its relatives, with theirs, and so on: the least
        of their groups' keys."""
        if self.by_groups_alone or np.array_equal(self.copies, self.groups):
            return self.groups
        # SciPy is slow to import, and is needed only for named groups.
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        groups, group_of_row = np.unique(self.groups, return_inverse=True)
        texts, text_of_row = np.unique(self.copies, return_inverse=True)
        size = len(groups) + len(texts)
        ends = group_of_row, len(groups) + text_of_row
        links = coo_array((np.ones(len(self)), ends), shape=(size, size))
        family_of_group = connected_components(links, directed=False)[1][: len(groups)]
        return groups[_first_equal(family_of_group, family_of_group)][group_of_row]

    @cached_property
    def units(self) -> np.ndarray:
        """For each row, a key of what is dealt and resampled as one: its family. But where copies
        chain many groups together, as when each text has several annotators, too few families are
        left. Then it is the row's group, and whoever deals must leave the copies out."""
        return self.groups if self.is_chained else self.families

    @cached_property
    def is_chained(self) -> bool:
        """Whether its `units` share texts."""
        if self.families is self.groups:
            return False
        largest_family = np.unique(self.families, return_counts=True)[1].max()
        largest_group = np.unique(self.groups, return_counts=True)[1].max()
        return bool(largest_family > max(_LARGEST_UNIT * len(self), 2 * largest_group))


def _first_equal(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each key, its first place in `among`, or -1."""
    if not len(among):
        return np.full(len(keys), -1)
    distinct, firsts = np.unique(among, return_index=True)
    places = distinct.searchsorted(keys).clip(max=len(distinct) - 1)
    return np.where(distinct[places] == keys, firsts[places], -1)
