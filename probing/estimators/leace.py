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

    def concept(self, cross: Tensor) -> tuple[Tensor, Tensor]:
        """The `reads` and `writes` of the `AffineEdit` that removes the labels, from Cov(x, z) as
        [width, labels]."""
        whitened = (self._axes / self._roots).T @ cross
        left, values, _ = torch.linalg.svd(whitened, full_matrices=False)
        return self._maps(left[:, values > TOLERANCE])

    def random(self, rank: int, seed: int) -> tuple[Tensor, Tensor]:
        """The same for so many directions at random in the whitened space."""
        generator = torch.Generator().manual_seed(seed)
        # Drawn in the model's coordinates, so that the eigenvectors' signs don't matter.
        drawn = torch.randn(len(self._axes), rank, generator=generator, dtype=self._axes.dtype)
        return self._maps(torch.linalg.qr(self._axes.T @ drawn).Q)

    def _maps(self, basis: Tensor) -> tuple[Tensor, Tensor]:
        return (self._axes / self._roots @ basis).T, (self._axes * self._roots @ basis).T
