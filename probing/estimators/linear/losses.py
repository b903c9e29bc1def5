"""Labels on the device, and the losses of linear maps against them.

Parameters are [layers, problems, outputs, width + 1], with the bias last. Logits are
[layers, problems, outputs, rows].
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from probing.core.ragged import Ragged
from probing.devices.cpu import product
from probing.estimators.linear.problem import Labels, Problem, with_absent

LOGITS = 2**20
"""The most logits that are computed at once."""
CACHED = 2**20
"""The most numbers of a layer's vectors that a CPU takes at once."""


class LabelTable:
    """Some rows' labels for problems of one kind, kept compact until a block is wanted."""

    weights: Tensor | None = None
    """[problems, classes, 1], or for each label's absence and presence [problems, labels, 2]."""
    row_weights: Tensor | None = None
    """[rows], with a mean of 1."""

    def __init__(
        self, kind: Problem, labels: Sequence[Labels], rows: np.ndarray, device: torch.device
    ) -> None:
        self.kind, self.problems, self.count = kind, len(labels), len(rows)
        if kind.loss == "labels":
            lists = [own.take(rows) for own in labels if isinstance(own, Ragged)]
            cells = [
                (np.repeat(np.arange(len(rows)), own.lengths) * len(lists) + i) * kind.outputs
                + own.values
                for i, own in enumerate(lists)
            ]
            known = np.concatenate([(o.values >= 0) & (o.values < kind.outputs) for o in lists])
            table = self.cells = np.unique(np.concatenate(cells)[known])
        else:
            table = np.stack([np.asarray(own)[rows] for own in labels])
            table = table.astype(np.int64 if kind.loss == "classes" else np.float32)
            table = table.reshape(len(labels), len(rows), -1).transpose(0, 2, 1)
        self.table = torch.from_numpy(np.ascontiguousarray(table)).to(device)

    def balancing(self) -> Tensor:
        """`weights` under which the classes weigh the same, and all the rows as much as before."""
        counts = self.masses()
        if self.kind.loss == "classes":
            return self.count / ((counts > 0).sum(1, keepdim=True) * counts.where(counts > 0, 1))
        both = torch.cat([self.count - counts, counts], -1)
        return torch.where(both.amin(-1, keepdim=True) > 0, self.count / (2 * both), 1.0)

    def weigh(self, labels: Tensor, which: Tensor) -> Tensor | None:
        """For a `block` of the problems numbered in `which`: each cell's weight, in its shape."""
        if self.weights is None:
            return None
        own = self.weights.index_select(0, which)
        if self.kind.loss == "classes":
            return own.gather(1, labels.clamp(0, self.kind.outputs - 1).mT).mT
        return torch.where(labels > 0, own[..., 1:], own[..., :1])

    def block(self, start: int, stop: int) -> Tensor:
        """[problems, 1, rows] of class numbers, or [problems, outputs, rows] of floats."""
        if self.kind.loss != "labels":
            return self.table[..., start:stop]
        row = self.problems * self.kind.outputs
        first, last = self.cells.searchsorted([start * row, stop * row])
        dense = torch.zeros((stop - start) * row, device=self.table.device)
        dense.index_fill_(0, self.table[first:last] - start * row, 1.0)
        return dense.view(stop - start, self.problems, -1).permute(1, 2, 0)

    def counts(self) -> Tensor:
        """[problems, outputs, 1]: how many rows have each class or label."""
        counts = torch.zeros(self.problems, self.kind.outputs, device=self.table.device)
        if self.kind.loss == "labels":
            ones = counts.new_ones(len(self.table))
            counts.view(-1).index_add_(0, self.table % counts.numel(), ones)
        else:
            counts.scatter_add_(1, self.table[:, 0], counts.new_ones(self.problems, self.count))
        return counts[..., None]

    def masses(self) -> Tensor:
        """`counts`, by the rows' weights."""
        if self.row_weights is None:
            return self.counts()
        classes = torch.arange(self.kind.outputs, device=self.table.device)[:, None]
        return ((self.table == classes) * self.row_weights).sum(2, keepdim=True)


class Sums:
    """Sums over rows, which come a block at a time, of the problems numbered in `which`."""

    row_weights: Tensor | None = None
    """Those of the block in hand."""

    def __init__(self, at: Tensor, targets: LabelTable, which: Tensor) -> None:
        self.shape, self.targets, self.which = at.shape[:3], targets, which
        self.skipped = int(targets.kind.softmax and self.shape[2] > 1)
        """A softmax heeds only differences, so its first class needs no products."""
        weight = at[:, :, 1:, :-1] - at[:, :, :1, :-1] if self.skipped else at[..., :-1]
        self.weight, self.bias = weight.flatten(1, 2).contiguous(), at[..., -1:]
        self.loss = at.new_zeros(at.shape[:2])
        self.rows = at.new_zeros(at.shape[1])
        self.step = max(64, LOGITS // self.shape.numel())
        if at.device.type == "cpu":  # the block's second product finds it in the cache
            self.step = min(self.step, max(512, CACHED // at.shape[3]))

    def add(self, start: int, vectors: Tensor) -> None:
        for first in range(0, vectors.shape[1], self.step):
            block = vectors[:, first : first + self.step]
            logits = product(self.weight, block.mT).view(*self.shape[:2], -1, block.shape[1])
            logits = (pad(logits, (0, 0, 1, 0)) if self.skipped else logits).add_(self.bias)
            rows = slice(start + first, start + first + block.shape[1])
            labels = self.targets.block(rows.start, rows.stop)
            if self.targets.row_weights is not None:
                self.row_weights = self.targets.row_weights[rows]
            self.take(block, logits, labels.index_select(0, self.which))

    def take(self, block: Tensor, logits: Tensor, labels: Tensor) -> None:
        raise NotImplementedError


class Training(Sums):
    """The cross-entropy, its gradient, and each output's absolute error."""

    def __init__(self, at: Tensor, targets: LabelTable, which: Tensor) -> None:
        super().__init__(at, targets, which)
        self._by_weight = torch.zeros_like(self.weight)
        self._by_bias = torch.zeros_like(self.bias)
        self.error = torch.zeros_like(self.bias)

    def gradient(self) -> Tensor:
        by_weight = self._by_weight.unflatten(1, (self.shape[1], -1))
        if self.skipped:  # A row's errors add up to nothing.
            by_weight = torch.cat([-by_weight.sum(2, keepdim=True), by_weight], 2)
        return torch.cat([by_weight, self._by_bias], -1)

    def take(self, block: Tensor, logits: Tensor, labels: Tensor) -> None:
        weights = self.targets.weigh(labels, self.which)
        if self.targets.kind.softmax:
            labels = labels.expand(len(logits), -1, -1, -1)
            logs = logits.log_softmax(2)
            gold = logs.gather(2, labels)
            losses = -gold
            # The clamp keeps out subnormal numbers, on which a CPU is very slow.
            errors = logs.clamp_(min=-40).exp_().scatter_(2, labels, gold.expm1())
        else:
            sign = 1 - 2 * labels
            wrong = logits.mul_(sign).clamp_(min=-40)
            losses = torch.nn.functional.softplus(wrong)
            errors = wrong.sigmoid_().mul_(sign)
        for factor in weights, self.row_weights:
            if factor is not None:
                losses, errors = losses.mul_(factor), errors.mul_(factor)
        self.loss += losses.sum((2, 3))
        self._by_weight += product(errors[:, :, self.skipped :].flatten(1, 2), block)
        self._by_bias += errors.sum(3, keepdim=True)
        self.error += errors.abs_().sum(3, keepdim=True)


class Validation(Sums):
    """The loss of the final logits. With `skip`, rows of absent classes are not counted."""

    def __init__(
        self,
        at: Tensor,
        targets: LabelTable,
        which: Tensor,
        absent: Tensor,
        trained: int,
        skip: bool,
    ) -> None:
        super().__init__(at, targets, which)
        self.absent, self.trained, self.skip = absent, trained, skip

    def take(self, block: Tensor, logits: Tensor, labels: Tensor) -> None:
        losses, counted = self.terms(logits, labels)
        self.loss += losses.sum(2)
        self.rows += counted.sum(1)

    def terms(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's loss, [layers, problems, rows], and how much it counts, [problems, rows]."""
        kind, weights = self.targets.kind, self.targets.weigh(labels, self.which)
        counted = torch.ones_like(labels[:, :1], dtype=torch.bool)
        if kind.loss == "classes":
            counted = (labels >= 0) & (labels < kind.outputs)
            labels = labels * counted
            if self.skip:
                counted &= ~self.absent.gather(1, labels.mT).mT
        if self.row_weights is not None:
            counted = counted * self.row_weights
        if kind.softmax:
            logs = with_absent(logits, self.absent, self.trained, -2)
            losses = -logs.gather(2, labels.expand(len(logits), -1, -1, -1))
        elif kind.loss == "values":
            losses = (logits - labels).square() / kind.outputs
        else:
            labels = labels.float().expand_as(logits)
            losses = binary_cross_entropy_with_logits(logits, labels, reduction="none")
        return (losses * (counted if weights is None else counted * weights)).sum(2), counted[:, 0]


class Judged(Validation):
    """The validation loss on each of several sets of the rows, which are added in order."""

    _blocks: tuple[tuple[Tensor, Tensor], ...] = ()

    def means(self, sets: Tensor) -> Tensor:
        """From [sets, problems, rows] of 0 and 1, to [sets, layers, problems]. A set in which no
        row counts has NaN."""
        losses, counted = (torch.cat(blocks, -1) for blocks in zip(*self._blocks, strict=True))
        return torch.stack([(losses * rows).sum(2) / (counted * rows).sum(1) for rows in sets])

    def take(self, block: Tensor, logits: Tensor, labels: Tensor) -> None:
        self._blocks += (self.terms(logits, labels),)
