"""What one command is to do with one task: its sweep, its trials, and where they are saved."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from probing.activations.frozen import Activations
from probing.analyses.base import Analysis, named, plan_trials
from probing.analyses.breakdowns import Breakdowns
from probing.analyses.transfer import suits
from probing.core.site import RESIDUAL
from probing.experiment.config import ExperimentConfig, TaskConfig
from probing.experiment.folder import RunFolder
from probing.experiment.saved_weights import ProbeOrigin
from probing.files.hashing import derive_seed, digest
from probing.probes.saved import SavedProbe
from probing.probes.specs import ProbeSpec, plan_probes, top_layer
from probing.probes.trial import Sweep, Trial
from probing.training.task import Task


@dataclass(frozen=True, eq=False)
class TaskPlan:
    experiment: ExperimentConfig
    task: Task[Any]
    activations: Activations
    """Of the encoder that the task's probes read, or start from."""
    origin: ProbeOrigin
    lender: "TaskPlan | None" = None
    """The plan of the task whose probes it borrows, if this command trains them."""
    start: SavedProbe | None = None
    """The head from pretraining that its probes start from."""
    peers: Mapping[str, "TaskPlan"] = field(default_factory=dict)
    """The plans of all the tasks that this command scores."""
    tasks: Mapping[str, Task[Any]] = field(default_factory=dict)
    """All that it has read."""

    @property
    def name(self) -> str:
        return self.task.name

    @property
    def config(self) -> TaskConfig:
        return self.experiment.tasks[self.name]

    @property
    def owner(self) -> TaskConfig:
        """The task that its probes are trained on: itself, unless it borrows them."""
        return self.experiment.tasks[self.origin.owner]

    @property
    def folder(self) -> RunFolder:
        return self.experiment.folder

    @property
    def has_own_probes(self) -> bool:
        """Whether target training made its probes from its own data, as the analyses require."""
        has_data = {"train", "val"} <= self.task.splits.keys()
        return self.origin.owner == self.name and has_data and self.origin.is_target

    @cached_property
    def sweep(self) -> Sweep:
        owner, seed = self.owner, self.experiment.run.random_seed
        view, seeds, encoder = owner.view, owner.sweep.seeds or [seed], self.activations.encoder
        if not self.origin.is_target:
            # Pretraining has one head a task, on the output mode's layers.
            view, seeds = view.model_copy(update={"layers": None, "sites": (RESIDUAL,)}), [seed]
        share = owner.training.training_data_fraction if self.has_own_probes else 1
        return Sweep(
            *(self.task, plan_probes(view, seeds, encoder), view),
            *(owner.training, owner.sweep, owner.structure),
            top=top_layer(view, encoder.depth),
            random_seed=seed,
            rows=self.training_rows(share, seed),
            start=self.start,
            fold_count=(self.task.corpus.folds or 0) if self.has_own_probes else 0,
            behaviours={
                name: [self.tasks[member] for member in members if member in self.tasks]
                for name, members in self.config.behaviours.items()
            },
        )

    @cached_property
    def analyses(self) -> list[Analysis]:
        found = named(self.config.sweep.analyses if self.has_own_probes else ())
        return [*found, Breakdowns()] if getattr(self.config.head, "breakdowns", ()) else found

    @property
    def sources(self) -> list["TaskPlan"]:
        """The other tasks whose probes are transferred to this one."""
        return [
            other
            for other in self.peers.values()
            if "transfer" in other.config.sweep.analyses and other.has_own_probes
            if other.name != self.name and other.config.records == self.config.records
            if suits(other.task, self.task)
        ]

    @cached_property
    def trials(self) -> list[Trial]:
        return plan_trials(self.sweep, self.analyses)

    @property
    def specs(self) -> list[ProbeSpec]:
        return [spec for trial in self.trials for spec in trial.specs]

    @property
    def predictions(self) -> dict[str, Path]:
        """By split, the files of predictions that are asked for."""
        wanted = (each for each in self.experiment.phases.write_preds if each in self.task.splits)
        return {split: self.folder.predictions(self.name, split) for split in wanted}

    def training_rows(self, fraction: float, seed: int) -> np.ndarray | None:
        """None for all. Under one seed, a smaller fraction is part of every larger one."""
        if fraction == 1:
            return None
        size = len(self.task.splits["train"])
        random = np.random.default_rng(derive_seed("fraction", seed))
        return np.sort(random.permutation(size)[: max(1, math.ceil(round(fraction * size, 6)))])

    @cached_property
    def training_digest(self) -> str:
        """`Provenance.training` of its probes from target training."""
        return digest(training_digest([self]), self.sweep.rows)


def training_digest(plans: Iterable[TaskPlan]) -> str:
    """Hash of the encoder, and of these tasks' training and validation data."""
    first, *_ = plans = list(plans)
    data = [plan.task.splits[split].digest() for plan in plans for split in ("train", "val")]
    return digest(first.activations.fingerprint, *data)
