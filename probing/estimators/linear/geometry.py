"""The features' geometry: their standardisation, and the directions in which they vary."""

import numpy as np
import torch
from torch import Tensor

from probing.core.moments import Moments
from probing.devices.cpu import product
from probing.errors import UserError


class Scaler:
    """Means and scales, [layers, 1, width], from sums that are taken around a first guess."""

    def __init__(self, guess: Tensor, stored: torch.dtype, standardize: bool) -> None:
        self._moments = Moments(guess=guess)
        self._stored = stored
        self.standardize = standardize

    def add(self, _: int, block: Tensor) -> None:
        self._moments.add(block)

    def finish(self) -> None:
        if not self._moments.variance.isfinite().all():
            raise UserError(
                "a probe's training vectors hold NaN or infinity; if they overflowed half "
                "precision, set precision and cache_dtype to fp32"
            )
        self.mean = self._moments.mean.float()[:, None]
        deviation = self._moments.variance.sqrt().float()[:, None]
        varies = self._moments.varies(self._stored)[:, None]
        self.scale = torch.where(varies & self.standardize, deviation, 1.0)
        self.factor = varies / self.scale
        """What multiplies a centred feature: 0 for a constant one."""

    def take_scales(self, other: "Scaler") -> None:
        """Keep the means, and divide as the other does."""
        self.scale = other.scale
        self.factor = other.factor

    def apply(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean).mul_(self.factor)


class Spectrum:
    """The leading eigenvectors of centred rows' covariance, and one variance for all the rest."""

    def __init__(self, rows: Tensor) -> None:
        _, count, width = rows.shape
        rank = min(max(32, count // 16), 1024)
        self.whole = 2 * rank >= width
        if self.whole:
            variances, self.axes = torch.linalg.eigh(product(rows.mT, rows) / count)
        else:  # Subspace iteration from a fixed random start.
            start = torch.randn(count, rank, generator=torch.Generator().manual_seed(0))
            axes = torch.linalg.qr(rows.mT @ start.to(rows.device)).Q
            axes = torch.linalg.qr(rows.mT @ (rows @ axes)).Q
            projected = rows @ axes
            variances, turn = torch.linalg.eigh(projected.mT @ projected / count)
            self.axes = axes @ turn
        self.variances = variances.maximum(1e-6 * variances[:, -1:] + 1e-20)[:, None, None]

    def divide(self, gradient: Tensor, curvature: Tensor, l2: Tensor) -> Tensor:
        """Solve by an estimate of the Hessian: for each output, curvature x covariance + l2."""
        weight, bias = gradient[..., :-1], gradient[..., -1:]
        inverse = 1 / (curvature * self.variances + l2)
        rest = 0.0 if self.whole else inverse[..., :1]
        along = (weight.flatten(1, 2) @ self.axes) * (inverse - rest).flatten(1, 2)
        step = (along @ self.axes.mT).view(weight.shape) + weight * rest
        return torch.cat([step, bias / curvature], -1)


class Blocks:
    """For each output, the inverse of its own block of the Hessian. A class is uncertain only among
    the rows near its border, which vary in other directions than the rows at large, and knowing
    those saves four passes in five."""

    @staticmethod
    def suit(outputs: int, rows: int, width: int) -> bool:
        return rows >= 8 * width and outputs * width**2 <= 2**24

    def __init__(self, rows: Tensor, curvatures: Tensor, l2: Tensor) -> None:
        """`rows` are centred; `curvatures` is [layers, problems, outputs, rows] of p (1 - p)."""
        _, count, width = rows.shape
        rows = torch.nn.functional.pad(rows, (0, 1), value=1.0)
        some = rows[:, :: max(1, count // (16 * width))]
        covariance = product(some.mT, some) / some.shape[1]
        top, places = curvatures.topk(min(count, 4 * width))
        # The covariance stands in for the other rows, and for those that a sample lacks. Every
        # output gets one uncertain row at least, or a class that the sample lacks would leap.
        rest = (curvatures.sum(-1) * 1.15 - top.sum(-1)) / count + 0.25 / count
        blocks = rest[..., None, None] * covariance[:, None, None]
        for layer, problem in np.ndindex(top.shape[:2]):
            weights = (top[layer, problem] / count).sqrt()[..., None]
            border = rows[layer][places[layer, problem]].mul_(weights)
            blocks[layer, problem] += product(border.mT, border)
        diagonal = blocks.diagonal(dim1=-2, dim2=-1)
        diagonal += 1e-4 * diagonal.mean(-1, keepdim=True)  # so that rounding leaves it definite
        diagonal[..., :-1] += l2
        self.inverses = torch.cholesky_inverse(torch.linalg.cholesky_ex(blocks).L)

    def divide(self, gradient: Tensor, curvature: Tensor, l2: Tensor) -> Tensor:
        return (gradient[..., None, :] @ self.inverses)[..., 0, :]
