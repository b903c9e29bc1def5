"""Dealing training rows into folds: stratified, and with related rows in one fold."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from probing.core.kin import Kin
from probing.core.targets import Targets, groups_of
from probing.files.hashing import derive_seed

_QUANTILES = 10
"""Real labels are stratified by so many."""


@dataclass(frozen=True, eq=False)
class Dealer:
    """For one task's training set; or for those of several that have rows in common, which are
    dealt together so that a group has the same fold in all of them."""

    trains: Sequence[Targets]
    folds: int
    joins_copies: bool = True
    """Whether groups that share a text stay together."""
    _dealt: dict[int, list[np.ndarray]] = field(default_factory=dict, init=False)

    def deal(self, train: Targets, seed: int) -> np.ndarray:
        """The fold, from 1, of each row of one of its `trains`; or 0, if there are too few."""
        if seed not in self._dealt:
            ends = np.cumsum([len(each) for each in self.trains])
            self._dealt[seed] = np.split(self._deal_all(seed), ends[:-1])
        return self._dealt[seed][self.trains.index(train)]

    def _deal_all(self, seed: int) -> np.ndarray:
        from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

        units = shuffled(self._kin.units if self.joins_copies else self._kin.groups, seed)
        unit_count = units.max() + 1
        fold_of_row = np.zeros(len(units), np.int64)
        if unit_count < self.folds:
            return fold_of_row
        # The units are numbered in a random order, so scikit-learn needn't shuffle.
        order = np.argsort(units, kind="stable")
        dealer = StratifiedGroupKFold if unit_count < len(units) else StratifiedKFold
        with warnings.catch_warnings(action="ignore"):  # of a class with fewer rows than folds
            dealt = dealer(self.folds).split(order, self._strata[order], units[order])
            for fold, (_, places) in enumerate(dealt, 1):
                fold_of_row[order[places]] = fold
        return fold_of_row

    @cached_property
    def _kin(self) -> Kin:
        return Kin.joined([train.kin for train in self.trains])

    @cached_property
    def _strata(self) -> np.ndarray:
        """Each task's labels are strata of their own."""
        count = len(self.trains)
        by_task = [_strata(train, self.folds) * count + i for i, train in enumerate(self.trains)]
        return np.concatenate(by_task)


def shuffled(units: np.ndarray, seed: int) -> np.ndarray:
    """For each row, the number of its unit, from 0, with the units in a random order."""
    numbers = np.unique(groups_of(units), return_inverse=True)[1]
    random = np.random.default_rng(derive_seed("folds", seed))
    return random.permutation(numbers.max() + 1)[numbers]


def _strata(train: Targets, folds: int) -> np.ndarray:
    """A row's first label, or the quantile of its first value. Rare ones go together."""
    first_labels = np.append(train.labels.values, 0)[train.labels.offsets[:-1]]
    if train.label_values is None:
        strata = np.where(train.labels.lengths > 0, first_labels, -1)
    else:
        values = train.label_values[first_labels]
        bins = max(1, min(_QUANTILES, len(values) // folds))
        strata = np.sort(values).searchsorted(values) * bins // len(values)
    _, strata, counts = np.unique(strata, return_inverse=True, return_counts=True)
    if counts.max() < folds:
        return np.zeros_like(strata)
    return np.where(counts[strata] < folds, -1, strata)
