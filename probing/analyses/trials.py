"""The behaviours that a task's edits are tried on, and which rows may help to fit those edits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from probing.analyses.breakdowns import Bins, Breakdowns
from probing.analyses.pair_breakdowns import pair_bins
from probing.analyses.setup import Setup
from probing.core.kin import Kin
from probing.core.splitter import Partition
from probing.interventions.asked import asked
from probing.interventions.behaviours import Behaviour, OwnLoss
from probing.probes.settings import ASK


class Part(NamedTuple):
    """Some rows of a behaviour, which one edit is tried on."""

    fold: int
    """The edit is fitted without this fold, from 1; or with 0, on all the training rows."""
    rows: np.ndarray
    behaviour: Behaviour
    """Of those rows alone."""


@dataclass(frozen=True, eq=False)
class Tried:
    """One behaviour, as a task's edits are tried on it."""

    behaviour: Behaviour
    parts: list[Part]
    bins: Mapping[str, Bins] = field(default_factory=dict)
    """By the name of their breakdown."""

    def joined(self, outputs: list[np.ndarray]) -> np.ndarray:
        """Its outputs, from each part's."""
        rows = np.concatenate([part.rows for part in self.parts])
        return np.concatenate(outputs)[np.argsort(rows)]


@dataclass(frozen=True, eq=False)
class Trials:
    setup: Setup

    @cached_property
    def by_name(self) -> dict[str, list[Tried]]:
        """By each name in `behaviours`: itself, or a group's members."""
        return {
            name: [self._of_pairs(task) for task in tasks] or [self._of_own_texts(name)]
            for name, tasks in self.setup.behaviours.items()
        }

    @cached_property
    def partitions(self) -> list[Partition]:
        """By `Part.fold`. None fits a row that its edit is tried on, or a copy of one."""
        splitter = self.setup.splitter
        on_all_rows, *folds = splitter.partitions(self.setup.seeds[0])
        tasks = {task.name: task for group in self.setup.behaviours.values() for task in group}
        if tasks:
            sentences = Kin.joined(
                [task.sentences(task.scored_splits[0]) for task in tasks.values()]
            )
            on_all_rows = splitter.apart_from(sentences, ", ".join(tasks), self.setup.seeds[0])
        return [on_all_rows, *folds]

    @property
    def left_out(self) -> int:
        """How many training rows are copies of the pairs' sentences, and so fit no edit."""
        usual = self.setup.splitter.partitions(self.setup.seeds[0])[0]
        return len(usual.fit.rows) - len(self.partitions[0].fit.rows)

    def _of_pairs(self, task: Any) -> Tried:
        split = task.scored_splits[0]
        behaviour = task.preference(split)
        whole = Part(0, np.arange(behaviour.n), behaviour)
        return Tried(behaviour, [whole], pair_bins(task, split))

    def _of_own_texts(self, name: str) -> Tried:
        """Those of the task's validation set, which under folds are its training texts too."""
        setup = self.setup
        task: Any = setup.task
        seed = setup.seeds[0]
        behaviour: Behaviour
        bins = {}
        if name == ASK:
            behaviour = asked(task, "val", setup.encoder)
            breakdowns = Breakdowns(task, setup.splitter)
            bins = {each: breakdowns.bins(each, "val", seed) for each in task.settings.breakdowns}
        else:
            behaviour = OwnLoss(name, task.name, task.splits["val"].texts, setup.encoder)
        targets = task.targets["val"]
        if not setup.splitter.folds:
            return Tried(behaviour, [Part(0, np.arange(len(targets.copies)), behaviour)], bins)
        fold_of_text = 1 + setup.splitter.parts(seed)[targets.offsets[:-1]]
        parts = []
        for fold in np.unique(fold_of_text).tolist():
            rows = np.flatnonzero(fold_of_text == fold)
            parts.append(Part(fold, rows, behaviour.take(rows)))
        return Tried(behaviour, parts, bins)
