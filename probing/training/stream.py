"""A resumable source of training batches, and the learners that read it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from probing.core.scoring import SplitScore
from probing.files.hashing import derive_seed
from probing.training.feeds import Feed
from probing.training.learner import Learner
from probing.training.settings import TrainingSettings

S = TypeVar("S", np.ndarray, list[Any])

_POOL_STEPS = 50
"""Texts are sorted by length within pools of this many steps, where padding costs."""


def steps_per_epoch(feed: Feed, settings: TrainingSettings) -> int:
    batches = math.ceil(len(feed.examples) / settings.batch_size)
    if feed.pads and settings.batch_tokens:
        batches = len(feed.examples.batches(np.arange(len(feed.examples)), settings.batch_tokens))
    return math.ceil(batches / settings.accumulation_steps)


@dataclass(eq=False)
class Stream:
    train: Feed
    val: Feed
    settings: TrainingSettings
    seed: int
    learners: list[Learner]
    head: int = 0
    """Which of a learner's probes reads this stream."""
    loss_scale: float = 1.0
    decides: bool = True
    """Whether its validation score counts towards its learners' own."""
    by_loss: bool = False
    """Whether that score is minus the loss, in place of the task's metric."""
    stacks: Callable[..., Iterable[tuple[Sequence[Learner], Tensor]]] | None = None
    """From learners, a batch and a seed: their summed losses, several at a time."""
    val_parts: Mapping[int, Feed] = field(default_factory=dict)
    """If learners are to be judged without each part too: by part, the rows of `val` that a
    validation reads. A negative number has those that are in no part."""
    position: int = 0
    """Steps taken. With the seed this is the whole state, dropout's included."""
    _epoch: int = field(default=-1, repr=False)
    _steps: list[list[np.ndarray]] = field(default_factory=list, repr=False)

    @property
    def name(self) -> str:
        return f"{self.train.task.name}/{self.seed}"

    def judge(self, result: SplitScore) -> float:
        return -result.loss if self.by_loss else self.val.task.judge(result.metrics)

    def advance(self) -> list[np.ndarray]:
        """The next step's rows, a list for each micro-batch."""
        epoch, place = divmod(self.position, self._epoch_steps)
        if self._epoch != epoch:
            self._epoch, self._steps = epoch, self._shuffle(epoch)
            self.train = self.train.in_epoch(self.seed, epoch)
        self.position += 1
        return self._steps[place]

    @cached_property
    def _epoch_steps(self) -> int:
        return steps_per_epoch(self.train, self.settings)

    def _shuffle(self, epoch: int) -> list[list[np.ndarray]]:
        examples, settings = self.train.examples, self.settings
        random = np.random.default_rng(derive_seed("order", self.seed, epoch))
        rows = random.permutation(len(examples))
        if self.train.pads and settings.batch_tokens:
            # Only rows of equal length change places, so every epoch has as many batches.
            batches = examples.batches(rows, settings.batch_tokens)
            shuffled = [batches[i] for i in random.permutation(len(batches))]
            return _cut(shuffled, settings.accumulation_steps)
        size = settings.batch_size * settings.accumulation_steps
        steps = _cut(rows, size)
        if self.train.pads:
            pools = np.arange(len(rows)) // (size * _POOL_STEPS)
            steps = _cut(rows[np.lexsort((examples.lengths[rows], pools))], size)
            steps = [steps[i] for i in random.permutation(len(steps))]
        return [_cut(step, settings.batch_size) for step in steps]


def _cut(items: S, size: int) -> list[S]:
    return [items[start : start + size] for start in range(0, len(items), size)]
