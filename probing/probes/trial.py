"""What is to be fitted: a task's `Sweep` of plain probes, and the `Trial`s that are made of it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from probing.activations.frozen import Activations, EncoderChange
from probing.encoder.encoder import Encoder
from probing.encoder.settings import ViewSettings
from probing.encoder.task_module import TaskModule
from probing.probes.examples import Examples
from probing.probes.feed import VectorFeed, request_for
from probing.probes.folds import Folds
from probing.probes.labelling import LabellingTask
from probing.probes.saved import SavedProbe
from probing.probes.settings import SolverSettings
from probing.probes.specs import ProbeSpec, build_probe
from probing.training.learner import Learner
from probing.training.settings import TrainingSettings
from probing.training.task import Task

logger = logging.getLogger(__name__)

Splits = Mapping[str, Any]
MAIN = "probes"
"""The name of the trial with the plain probes."""


@dataclass(frozen=True, eq=False)
class Sweep:
    """A task's plain probes, one a layer and seed, with the settings that build and fit them."""

    task: Task[Any]
    specs: Sequence[ProbeSpec]
    view: ViewSettings
    training: TrainingSettings
    solving: SolverSettings
    structure: dict[str, Any]
    """The settings that a probe's file records."""
    top: int
    """The last layer that may be read."""
    random_seed: int
    rows: np.ndarray | None = None
    """The training texts in use, if not all."""
    start: SavedProbe | None = None
    """The head from pretraining that the plain probes start from, if any."""
    fold_count: int = 0
    """If its probes are cross-validated, in how many folds."""
    behaviours: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """What erasure measures: by name, some `PairsTask`s, or none for the model's own loss."""
    _folds: dict[int, Folds] = field(default_factory=dict)

    @property
    def probed(self) -> LabellingTask:
        """The task, where the encoder is frozen: the config allows that only for probes."""
        return cast(LabellingTask, self.task)

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(spec.seed for spec in self.specs))

    @cached_property
    def splits(self) -> Splits:
        return self.trimmed(self.task.splits)

    def trimmed(self, splits: Splits) -> Splits:
        """With only the training texts in use."""
        return splits if self.rows is None else {**splits, "train": splits["train"].take(self.rows)}

    def whole(self, split: str) -> Any:
        """All of the split that anything is fitted or scored on."""
        return (self.task.splits if self.fold_count else self.splits)[split]

    def folds(self, seed: int) -> Folds:
        if seed not in self._folds:
            train = self.task.splits["train"]
            self._folds[seed] = Folds(self.task.name, train, self.fold_count, seed)
        return self._folds[seed]

    def partitions(self, split: str, seed: int) -> list[Splits]:
        """How a split is scored by what is fitted on the training set: for each part of it, `next`,
        the `train` and `val` that may be used. There are several only in cross-validation."""
        splits = {**self.splits, "next": self.splits[split]}
        if not self.fold_count:
            return [splits]
        if split != "val":
            return [self.folds(seed).tuned(splits)]
        return [self.folds(seed).part(splits, fold) for fold in range(1, self.fold_count + 1)]

    def specs_for(self, condition: str, block: int = 0) -> list[ProbeSpec]:
        """A probe beside each plain one."""
        return [replace(spec, condition=condition, block=block) for spec in self.specs]

    def feed(
        self, activations: Activations, examples: Examples, specs: Sequence[ProbeSpec]
    ) -> VectorFeed:
        request = request_for(self.probed, examples, specs)
        return VectorFeed(self.probed, examples, activations, request)

    def new_module(self, spec: ProbeSpec, encoder: Encoder, *, frozen: bool) -> TaskModule:
        """Unless `frozen`, `encoder` is the copy that will be trained with it."""
        module, name = build_probe(self.task, spec, self.view, encoder, frozen), self.task.name
        if fresh := module.fresh_weights:
            listing = fresh[0] + ", ..." * (len(fresh) > 1)
            logger.info(
                "%s: %d of its head's weights start at random: %s", name, len(fresh), listing
            )
        # Only a plain probe: a head that has seen the labels would spoil a control or a code.
        if self.start and spec.condition == "probe":
            self.start.initialize(module, name)
        return module

    def pack(
        self,
        spec: ProbeSpec,
        module: TaskModule,
        read: Activations,
        learner: Learner | None = None,
        *,
        frozen: bool = True,
    ) -> SavedProbe:
        """The fitted module, ready for its file. `read` has the encoder that it reads."""
        is_hooked = bool(read.encoder.alterations.code)
        return SavedProbe(
            *(spec.layer, spec.layers, spec.seed),
            frozen=frozen,
            settings=self.structure,
            schema=dict(self.task.schema),
            encoder=read.fingerprint,
            signature="",
            standing=asdict(learner.stopping) if learner else {},
            chosen={"lr": learner.lr, "l2": learner.settings.l2 or 0.0} if learner else {},
            weights={key: value.cpu() for key, value in module.own_weights().items()},
            head=spec.head,
            lexical_pooling=module.lexical_pooling,
            described_encoder=read.encoder.fingerprint(unique=False) if is_hooked else None,
        )


@dataclass(frozen=True, eq=False)
class Trial:
    """Probes that are fitted together: on the same rows, and reading the same encoder."""

    sweep: Sweep
    name: str
    specs: Sequence[ProbeSpec]
    own_splits: Callable[[int], Splits] | None = None
    """For a seed, what stands in for the task's splits. The texts must be among the task's own,
    so that nothing new is encoded."""
    relabels: bool = False
    """Whether those have other labels than the task's."""
    encoder: EncoderChange | None = None
    """None for the run's encoder as it is."""
    train_share: float | None = None
    """MDL only: the fraction of the data trained on."""
    is_scored: bool = True
    """Whether each of its probes gets a row on val and test."""
    fold: int = 0
    """`ProbeSpec.fold` of its probes."""
    _fitting: dict[int, Splits] = field(default_factory=dict, init=False)

    @property
    def solver(self) -> str:
        """A learnt mix of layers takes gradient descent, whatever fits the other probes."""
        chosen = self.sweep.solving.solver
        is_mix = any(spec.mixes for spec in self.specs)
        return "sgd" if is_mix and chosen == "exact" else chosen

    def splits(self, seed: int) -> Splits:
        return self.own_splits(seed) if self.own_splits else self.sweep.splits

    def fitting(self, seed: int) -> Splits:
        """What a solver may see. In cross-validation `val` is part of `train`, as in `Folds.tuned`,
        and a fold's own targets are `next`."""
        if seed not in self._fitting:
            splits = self.splits(seed)
            if self.sweep.fold_count:
                folds = self.sweep.folds(seed)
                splits = folds.part(splits, self.fold) if self.fold else folds.tuned(splits)
            self._fitting[seed] = splits
        return self._fitting[seed]

    def in_fold(self, fold: int) -> "Trial":
        specs = [replace(spec, fold=fold) for spec in self.specs]
        return replace(
            self, name=f"{self.name}-fold{fold}", specs=specs, is_scored=False, fold=fold
        )

    def by_seed(self) -> dict[int, list[ProbeSpec]]:
        groups: dict[int, list[ProbeSpec]] = {}
        for spec in self.specs:
            groups.setdefault(spec.seed, []).append(spec)
        return groups
