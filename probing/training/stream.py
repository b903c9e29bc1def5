"""A resumable source of training batches, and the learners that read it."""

import math
from dataclasses import dataclass, field

import numpy as np

from probing.hashing import derive_seed
from probing.training.feeds import Feed
from probing.training.learner import Learner
from probing.training.scoring import Score
from probing.training.settings import TrainingSettings

_POOL_STEPS = 50
"""Texts are sorted by length within pools of this many steps, where padding costs."""


def steps_per_epoch(feed: Feed, settings: TrainingSettings) -> int:
    return math.ceil(len(feed.examples) / (settings.batch_size * settings.accumulation_steps))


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
    position: int = 0
    """Steps taken. With the seed this is the whole state, dropout's included."""
    _epoch: tuple[int, list[np.ndarray]] = field(default=(-1, []), repr=False)

    @property
    def name(self) -> str:
        return f"{self.train.task.name}/{self.seed}"

    def judge(self, result: Score) -> float:
        return -result.loss if self.by_loss else result.metrics[self.val.task.metric]

    def advance(self) -> list[np.ndarray]:
        """The next step's rows, a list for each micro-batch."""
        epoch, place = divmod(self.position, steps_per_epoch(self.train, self.settings))
        if self._epoch[0] != epoch:
            self._epoch = epoch, self._shuffle(epoch)
        self.position += 1
        return _cut(self._epoch[1][place], self.settings.batch_size)

    def _shuffle(self, epoch: int) -> list[np.ndarray]:
        random = np.random.default_rng(derive_seed("order", self.seed, epoch))
        rows = random.permutation(len(self.train.examples))
        size = self.settings.batch_size * self.settings.accumulation_steps
        if not self.train.pads:
            return _cut(rows, size)
        pools = np.arange(len(rows)) // (size * _POOL_STEPS)
        steps = _cut(rows[np.lexsort((self.train.examples.texts.lengths[rows], pools))], size)
        return [steps[i] for i in random.permutation(len(steps))]


def _cut(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
