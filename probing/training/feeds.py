"""A split as batches on a device. `TokenFeed` gives token ids, for a module with an encoder."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from probing.devices.placement import Placement
from probing.encoder.inputs import Batch
from probing.files.hashing import derive_seed
from probing.training.settings import TrainingSettings
from probing.training.split import Split
from probing.training.task import Task


class Feed(ABC):
    pads: bool
    """Whether a batch costs by its longest text, so that like lengths should go together."""

    def __init__(self, task: Task[Any], examples: Split, placement: Placement) -> None:
        self.task = task
        self.examples = examples
        self.placement = placement

    @abstractmethod
    def batch(self, rows: np.ndarray) -> Batch: ...

    @abstractmethod
    def scoring_batches(self, settings: TrainingSettings, limit: int = -1) -> Sequence[np.ndarray]:
        """At most `limit` rows, or all, in batches that suit evaluation."""

    def in_epoch(self, seed: int, epoch: int) -> "Feed":
        return self

    def sample(self, limit: int) -> np.ndarray:
        """In the file's order, and the same rows each time. They are drawn at random, since a file
        may be sorted by label, or repeat its labels in a cycle that a fixed stride would follow."""
        size = len(self.examples)
        if not 0 < limit < size:
            return np.arange(size)
        random = np.random.default_rng(derive_seed("sample"))
        return np.sort(random.choice(size, limit, replace=False))


class TokenFeed(Feed):
    pads = True

    def batch(self, rows: np.ndarray) -> Batch:
        return self.placement.move(self.task.batch(self.examples, rows))

    def scoring_batches(self, settings: TrainingSettings, limit: int = -1) -> Sequence[np.ndarray]:
        # What fits in memory with gradients fits without.
        sample = self.sample(limit)
        pieces = settings.batch_size * math.ceil(self.examples.lengths[sample].mean())
        return self.examples.batches(sample, settings.batch_tokens or pieces)

    def in_epoch(self, seed: int, epoch: int) -> "Feed":
        return TokenFeed(self.task, self.examples.in_epoch(seed, epoch), self.placement)
