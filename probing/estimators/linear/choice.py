"""Choosing a point of the path of l2: by all the validation rows, and by all but each part of them.

Each of those sets of rows is a *judge*. Judge 0 has every row, and judge 1 + p lacks part p. No
judge's choice, or the moment at which it has seen enough, depends on a row that it lacks.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from probing.estimators.linear.problem import Problem

_CLEAR_RISE = 1.03
"""A loss has clearly risen where it is this many times its best."""
_FAR_RISE = 1.2


def judges_of(problems: Sequence[Problem], rows: np.ndarray) -> Tensor:
    """[judges, problems, rows]: 1 where the judge has that validation row."""
    parts = np.full((len(problems), len(rows)), -1)
    for number, problem in enumerate(problems):
        if problem.val_parts is not None:
            parts[number] = problem.val_parts[rows]
    without_each = [parts != part for part in range(parts.max() + 1)]
    return torch.from_numpy(np.stack([np.ones_like(parts, bool), *without_each])).float()


class Choice:
    """Each judge's best point so far. Its tensors begin with [judges, layers, problems]."""

    def __init__(self, judges: int, at: Tensor, l2: Tensor, is_settled: Tensor) -> None:
        """`at` and `l2` stand until a point is recorded, and for good where `is_settled`."""
        self.at = at.repeat(judges, 1, 1, 1, 1)
        self.l2 = l2.expand(judges, *at.shape[:2], 1, 1).clone()
        self._lowest = torch.full_like(self.l2, torch.inf)
        self._has_ended = is_settled.expand_as(self.l2).clone()

    @property
    def is_over(self) -> Tensor:
        """[layers, problems, 1, 1]: whether no judge wants another point."""
        return self._has_ended.all(0)

    def record(self, which: Tensor, at: Tensor, l2: Tensor, loss: Tensor) -> None:
        """Take in a point of the problems numbered in `which`, with each judge's loss there."""
        has_ended = self._has_ended[:, :, which]
        is_better = (loss < self._lowest[:, :, which]) & ~has_ended
        for best, new in (self.at, at), (self.l2, l2), (self._lowest, loss):
            best[:, :, which] = torch.where(is_better, new, best[:, :, which])

    def has_risen(self, which: Tensor, loss: Tensor) -> Tensor:
        """For each judge that still looks on: whether this loss is clearly above its best."""
        return (loss > _CLEAR_RISE * self._lowest[:, :, which]) & ~self._has_ended[:, :, which]

    def is_best(self, which: Tensor, loss: Tensor) -> Tensor:
        """For each judge: whether no point that it has recorded has a lower loss than this."""
        return loss <= self._lowest[:, :, which]

    def is_far_from_best(self, which: Tensor, loss: Tensor) -> Tensor:
        """Whether every judge's loss is so high that the next point can hardly be its best."""
        return (loss > _FAR_RISE * self._lowest[:, :, which]).all(0)

    def end(self, which: Tensor, where: Tensor) -> None:
        self._has_ended[:, :, which] |= where
