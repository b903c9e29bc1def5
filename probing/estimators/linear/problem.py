"""What the exact solver is asked, and what it answers."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from probing.core.ragged import Ragged

Labels = np.ndarray | Ragged
"""For each row of a source: a class number, a list of label numbers, or `outputs` real values."""


@dataclass(frozen=True, eq=False)
class Problem:
    loss: Literal["classes", "labels", "values"]
    outputs: int
    """The number of classes, labels or values."""
    labels: Labels
    val_labels: Labels | None = None
    """A number outside `range(outputs)` is left out of the validation loss."""
    rows: np.ndarray | None = None
    """The training rows to use, in any order; by default all."""
    val_rows: np.ndarray | None = None
    val_parts: np.ndarray | None = None
    """For each row of the validation source: the part that it is in, from 0, or -1 for none."""
    l2: float | tuple[float, ...] | None = None
    """A value, a grid to choose from, or None for the default path."""
    tolerance: float | None = None
    """The share of the objective that may be left to gain; by default tightest if `l2` is given."""
    inner: np.ndarray | None = None
    """In place of validation: those of `rows` on which `l2` is chosen, before all are fitted."""
    scale_rows: np.ndarray | None = None
    """The rows whose spread standardises the features, if not `rows`. Their labels aren't read."""
    balanced: bool = False
    """Whether each class, or each label's presence and absence, weighs the same in the loss."""
    class_weights: tuple[float, ...] | None = None
    """In place of that: what a row of each class weighs."""
    row_weights: np.ndarray | None = None
    """For classes: what each row of the source weighs, in the loss and in standardising. Only their
    ratios count."""
    val_row_weights: np.ndarray | None = None
    by_means: bool = False
    """Whether to take the classes' means for the weights, and minimise nothing."""

    @property
    def softmax(self) -> bool:
        return self.loss == "classes" and self.outputs != 2

    @property
    def vectors(self) -> int:
        """The number of weight vectors: two classes share one."""
        return 1 if self.loss == "classes" and self.outputs == 2 else self.outputs


@dataclass(frozen=True, eq=False)
class Solution:
    """On the host, in fp32. The linear logits are `(x - mean) / scale @ weight.T + bias`."""

    mean: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor
    absent: Tensor
    """For each class, whether the rows lack it; for each label, whether it never varies."""
    targets: int
    softmax: bool
    l2: float
    val_loss: float | None
    """A target's mean, in nats summed over labels, or squared error averaged over values."""
    converged: bool
    without_part: dict[int, "Solution"] = field(default_factory=dict)
    """By each of `val_parts` without which another `l2` would have been chosen: the solution
    there. Parts that agree share one."""

    def final_logits(self, linear: Tensor) -> Tensor:
        """Give each absent class its fixed probability. With sigmoids, the bias does so already."""
        if not self.softmax or not self.absent.any():
            return linear
        return with_absent(linear, self.absent.to(linear.device), self.targets, -1)

    def logits(self, vectors: Tensor) -> Tensor:
        """The final logits, or the predicted values, of raw vectors."""
        mean, scale, weight, bias = (
            part.to(vectors.device) for part in (self.mean, self.scale, self.weight, self.bias)
        )
        return self.final_logits((vectors.float() - mean) / scale @ weight.T + bias)


def with_absent(linear: Tensor, absent: Tensor, targets: int, dim: int) -> Tensor:
    """Log probabilities: 1 / (targets + classes) if absent, and the others share what is left."""
    floor = 1 / (targets + linear.shape[dim])
    left = torch.log1p(-floor * absent.sum(dim, keepdim=True))
    shared = linear.masked_fill(absent, -torch.inf).log_softmax(dim) + left
    return shared.masked_fill(absent, float(np.log(floor)))
