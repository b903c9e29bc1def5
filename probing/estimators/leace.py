"""LEACE (Belrose et al. 2023): the least change after which every class has the same mean, so that
no linear probe beats a constant. It has no shrinkage and no constraint on the trace."""

import torch
from torch import Tensor

TOLERANCE = 1e-8
"""A direction of the whitened cross-covariance with a smaller singular value is no direction."""


class Whitening:
    """Of a covariance in float64, within the subspace where the vectors vary."""

    def __init__(self, covariance: Tensor) -> None:
        variances, axes = torch.linalg.eigh(covariance)
        kept = variances > variances[-1] * len(variances) * torch.finfo(variances.dtype).eps
        self._axes = axes[:, kept]
        self._roots = variances[kept].sqrt()

    @property
    def rank(self) -> int:
        """In how many directions the vectors vary."""
        return len(self._roots)

    def concept(self, cross: Tensor) -> tuple[Tensor, Tensor]:
        """The `reads` and `writes` of the `AffineEdit` that removes the labels, from Cov(x, z) as
        [width, labels]."""
        whitened = (self._axes / self._roots).T @ cross
        left, values, _ = torch.linalg.svd(whitened, full_matrices=False)
        basis = left[:, values > TOLERANCE]
        return (self._axes / self._roots @ basis).T, (self._axes * self._roots @ basis).T
