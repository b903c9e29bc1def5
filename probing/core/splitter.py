"""Which rows each job fits, chooses on and scores.

Every job's rows come from here, so this file alone answers for whether a scored row helped to make
the probe that scores it.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from probing.core.ragged import ranges
from probing.core.targets import Targets, groups_of
from probing.errors import UserError
from probing.files.hashing import derive_seed, digest

_INNER_SHARE = 0.2
"""In cross-validation, this share of the groups that a probe fits also chooses its penalty."""
_QUANTILES = 10
"""Real labels are stratified by so many."""


@dataclass(frozen=True, eq=False)
class Subset:
    """Some rows of one split."""

    split: str
    rows: np.ndarray

    @cached_property
    def key(self) -> str:
        return digest(self.rows)


@dataclass(frozen=True, eq=False)
class Partition:
    """The rows of one job."""

    fit: Subset
    choose: Subset
    """Where the penalty, the rate and the moment to stop are chosen. In cross-validation this is
    part of `fit`: the rest is fitted to choose, and then all of `fit`."""
    scored: Mapping[str, Subset]
    """By the split that a row of results will name."""
    training: Subset
    """All the training rows in use, of which `fit` may be a part."""
    fold: int = 0
    """The fold that it scores, from 1; 0 if it scores none."""
    share: float | None = None
    """For a block of the online code: the fraction of the training set that it fits."""
    parts: np.ndarray | None = None
    """If the rows that choose are scored too: the part, from 0, that each of them is in. A plain
    probe's outcome then also has what would have been chosen without each part."""


@dataclass(frozen=True, eq=False)
class Splitter:
    task: str
    """The task's name, for messages."""
    targets: Mapping[str, Targets]
    """By split. In cross-validation `val` is `train` again."""
    folds: int = 0
    training_texts: np.ndarray | None = None
    """Those in use, if not all."""
    _partitions: dict[int, list[Partition]] = field(default_factory=dict, init=False)

    def whole(self, split: str) -> Subset:
        return Subset(split, np.arange(len(self.targets[split])))

    @cached_property
    def training(self) -> Subset:
        if self.training_texts is None:
            return self.whole("train")
        return Subset("train", self.targets["train"].rows_of(self.training_texts))

    @cached_property
    def held_out(self) -> dict[str, Subset]:
        """The splits that are scored. A test set may come without labels."""
        splits = [split for split in ("val", "test") if split in self.targets]
        return {split: self.whole(split) for split in splits if self.targets[split].is_labelled}

    def partitions(self, seed: int) -> list[Partition]:
        """Those that score every held-out row once between them. The first fits all the training
        rows. In cross-validation it scores only the test set, and one follows for each fold."""
        if not self.folds:
            seed = 0  # Nothing is drawn, so all the seeds share their rows.
        if seed not in self._partitions:
            self._partitions[seed] = self._partition(seed)
        return self._partitions[seed]

    def online_blocks(self, seed: int, fractions: Sequence[float]) -> list[Partition]:
        """The shuffled training set is cut at these fractions, between whole texts or groups. Each
        block but the first is scored, as `train`, by what was fitted on the blocks before it."""
        train = self.targets["train"]
        rows = self.training.rows
        units = train.owners[rows] if train.groups is None else groups_of(train.groups[rows])
        sizes = np.unique(units, return_counts=True)[1]
        order = np.random.default_rng(derive_seed("mdl", seed)).permutation(len(sizes))
        starts = np.cumsum(sizes) - sizes
        shuffled = rows[np.argsort(units, kind="stable")][ranges(starts[order], sizes[order])]
        ends = np.cumsum(sizes[order])
        # One group's rows may be nearly equal, and features that were standardised on them alone
        # would be enormous in the next block.
        fewest = 2 if train.groups is not None and len(sizes) > 2 else 1
        # A small set has fewer blocks: none is empty.
        cuts = sorted({max(fewest, round(fraction * len(sizes))) for fraction in fractions})
        blocks = []
        for before, through in pairwise(cuts):
            fit = Subset("train", shuffled[: ends[before - 1]])
            scored = {"train": Subset("train", shuffled[ends[before - 1] : ends[through - 1]])}
            choose = self._choosing_rows(fit, seed)
            blocks.append(Partition(fit, choose, scored, self.training, share=before / len(sizes)))
        return blocks

    def _partition(self, seed: int) -> list[Partition]:
        training = self.training
        if not self.folds:
            # A task that borrows its probes may have no validation set.
            choose = self.whole("val") if "val" in self.targets else training
            return [Partition(training, choose, self.held_out, training)]
        fold_of_row = self._deal(seed)
        test = {split: subset for split, subset in self.held_out.items() if split != "val"}
        partitions = [Partition(training, self._choosing_rows(training, seed), test, training)]
        for fold in range(1, self.folds + 1):
            fit = Subset("train", training.rows[fold_of_row[training.rows] != fold])
            if not len(fit.rows):
                raise UserError("a fold leaves nothing to train on; raise training_data_fraction")
            scored = {"val": Subset("val", np.flatnonzero(fold_of_row == fold))}
            choose = self._choosing_rows(fit, seed)
            partitions.append(Partition(fit, choose, scored, training, fold))
        return partitions

    def _choosing_rows(self, fit: Subset, seed: int) -> Subset:
        return self.inner_share(fit, seed) if self.folds else self.whole("val")

    def inner_share(self, fit: Subset, seed: int) -> Subset:
        """Where there is no validation set: the part of `fit` to choose on, by whole groups."""
        groups = self._shuffled_groups(seed)[fit.rows]
        last = np.quantile(groups, _INNER_SHARE, method="lower")
        is_inner = groups <= last if last < groups.max() else groups < last
        return Subset("train", fit.rows[is_inner]) if is_inner.any() else fit

    @cached_property
    def _groups(self) -> np.ndarray:
        """For each training row, the number of its group, from 0. Unless the user named groups, one
        is a text with its copies."""
        train = self.targets["train"]
        keys = train.copies[train.owners] if train.groups is None else train.groups
        return np.unique(groups_of(keys), return_inverse=True)[1]

    def _shuffled_groups(self, seed: int) -> np.ndarray:
        random = np.random.default_rng(derive_seed("folds", seed))
        return random.permutation(self._groups.max() + 1)[self._groups]

    def _deal(self, seed: int) -> np.ndarray:
        """Each training row's fold, from 1: stratified, and with each group in one fold."""
        from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

        groups = self._shuffled_groups(seed)
        group_count = groups.max() + 1
        fold_of_row = np.zeros(len(groups), np.int64)
        if group_count >= self.folds:
            # The groups are numbered in a random order, so scikit-learn needn't shuffle.
            order = np.argsort(groups, kind="stable")
            strata = _strata(self.targets["train"], self.folds)
            dealer = StratifiedGroupKFold if group_count < len(groups) else StratifiedKFold
            with warnings.catch_warnings(action="ignore"):  # of a class with fewer rows than folds
                dealt = dealer(self.folds).split(order, strata[order], groups[order])
                for fold, (_, places) in enumerate(dealt, 1):
                    fold_of_row[order[places]] = fold
        if len(np.unique(fold_of_row)) < self.folds:
            raise UserError(
                f"{self.task}: its {group_count} independent texts or groups don't fill "
                f"{self.folds} folds; lower `folds`"
            )
        return fold_of_row


def sample_texts(count: int, fraction: float, seed: int) -> np.ndarray | None:
    """That fraction of so many training texts, or None for all. Under one seed, a smaller fraction
    is part of every larger one."""
    if fraction == 1:
        return None
    size = max(1, math.ceil(round(fraction * count, 6)))
    random = np.random.default_rng(derive_seed("fraction", seed))
    return np.sort(random.permutation(count)[:size])


def in_order(outputs: Sequence[np.ndarray], subsets: Sequence[Subset]) -> np.ndarray:
    """Join the outputs for the parts of one split, such as its folds, in the order of its rows."""
    rows = np.concatenate([subset.rows for subset in subsets])
    return np.concatenate(outputs)[np.argsort(rows)]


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
