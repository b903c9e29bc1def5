"""What a head's outputs mean: one class, any number of classes, or a real value.

In a batch, `labels` is k-hot, with further columns for labels that training never saw; or it is
the real value. Rows outside `target_mask` are zero.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

Batch = dict[str, torch.Tensor]
"""Batch-first tensors in a plain dict, which is what DataParallel can split."""


class Objective(ABC):
    @abstractmethod
    def losses(self, logits: torch.Tensor, gold: torch.Tensor) -> torch.Tensor:
        """[..., outputs] twice to [...]: each target's loss."""

    @abstractmethod
    def predict(self, logits: torch.Tensor) -> torch.Tensor:
        """Probabilities, or values."""

    @abstractmethod
    def decide(self, logits: torch.Tensor) -> torch.Tensor:
        """What is scored: the k-hot booleans, or the values."""

    def output(self, logits: torch.Tensor, batch: Batch) -> Batch:
        """A head's result. `loss` is the *sum* over its targets, with shape [1]: sums gather across
        devices and add up across micro-batches, and the trainer divides by the step's count."""
        logits = logits.float()
        return {"logits": logits, "loss": self.totals(logits[None], batch)}

    def totals(self, logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        """[probes, batch, targets, outputs] to [probes]: each one's summed loss."""
        gold = batch["labels"][..., : logits.shape[-1]].expand(
            len(logits), *[-1] * (logits.ndim - 1)
        )
        return (self.losses(logits, gold) * batch["target_mask"]).flatten(1).sum(dim=1)


class Weighted(Objective):
    def __init__(self, shares: Sequence[float] | None = None) -> None:
        """With each label's share of the training targets, the classes are balanced."""
        self.shares = shares


class Softmax(Weighted):
    def losses(self, logits: torch.Tensor, gold: torch.Tensor) -> torch.Tensor:
        if self.shares:
            classes = sum(share > 0 for share in self.shares)
            gold = gold * gold.new_tensor([1 / (classes * s) if s else 1 for s in self.shares])
        return -(logits.log_softmax(dim=-1) * gold).sum(dim=-1)

    def predict(self, logits: torch.Tensor) -> torch.Tensor:
        return logits.softmax(dim=-1)

    def decide(self, logits: torch.Tensor) -> torch.Tensor:
        best = logits.argmax(dim=-1, keepdim=True)
        return best == torch.arange(logits.shape[-1], device=logits.device)


class Sigmoid(Weighted):
    def losses(self, logits: torch.Tensor, gold: torch.Tensor) -> torch.Tensor:
        cells = nn.functional.binary_cross_entropy_with_logits(logits, gold, reduction="none")
        if self.shares:
            shares = gold.new_tensor([share if 0 < share < 1 else 0.5 for share in self.shares])
            cells = cells / (2 * torch.where(gold > 0, shares, 1 - shares))
        return cells.mean(dim=-1)

    def predict(self, logits: torch.Tensor) -> torch.Tensor:
        return logits.sigmoid()

    def decide(self, logits: torch.Tensor) -> torch.Tensor:
        return logits >= 0


class Regression(Objective):
    """The head works in the training values' standard units, so that one rate suits any scale."""

    def __init__(self, mean: float | Sequence[float], deviation: float | Sequence[float]) -> None:
        """Lists, if there are several outputs."""
        self.mean: Any = mean
        self.deviation: Any = deviation

    def standardize(self, values: torch.Tensor) -> torch.Tensor:
        return (values - like(self.mean, values)) / like(self.deviation, values)

    def losses(self, logits: torch.Tensor, gold: torch.Tensor) -> torch.Tensor:
        return (logits - self.standardize(gold).float()).square().sum(dim=-1)

    def predict(self, logits: torch.Tensor) -> torch.Tensor:
        wide = widened(logits)
        return wide * like(self.deviation, wide) + like(self.mean, wide)

    def decide(self, logits: torch.Tensor) -> torch.Tensor:
        return self.predict(logits)


def like(numbers: float | Sequence[float], tensor: torch.Tensor) -> Any:
    """One number, or one for each output, for arithmetic with the tensor."""
    return tensor.new_tensor(numbers) if isinstance(numbers, Sequence) else numbers


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """In float64; so on the host, if it is on Apple's GPU."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()
