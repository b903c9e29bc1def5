"""Means, variances and covariances of vectors that come a block at a time."""

import torch
from torch import Tensor


def widest(device: torch.device) -> torch.dtype:
    """The most exact type that the device has."""
    return torch.float32 if device.type == "mps" else torch.float64


class Moments:
    """Of vectors x, and perhaps of their gold rows z. The divisor is the number of rows.

    A block is [..., rows, width], so several layers can go at once. It is summed in its own type,
    and the sums are added up in float64. They are taken around a first guess at the mean, since a
    feature's mean can be thousands of times its spread.
    """

    def __init__(self, *, full: bool = False, guess: Tensor | None = None) -> None:
        """Only with `full` is the `covariance` known. The default `guess` is the first block's
        mean."""
        self.count = 0
        self._full = full
        self._guess = guess
        self._label_guess: Tensor | None = None
        self._sums: dict[str, Tensor] = {}
        self._range: tuple[Tensor, Tensor] | None = None

    def add(
        self, vectors: Tensor, labels: Tensor | None = None, weights: Tensor | None = None
    ) -> None:
        """`labels` is [rows, labels], of the vectors' type. `weights` is [rows, 1], and their mean
        over all the blocks is 1."""

        def weighed(rows: Tensor) -> Tensor:
            return rows if weights is None else rows * weights

        if self._guess is None:
            self._guess = vectors.mean(-2, keepdim=True)
        x = vectors - self._guess
        self.count += x.shape[-2]
        self._widen_range(x.amin(-2), x.amax(-2))
        self._accumulate("x", weighed(x).sum(-2))
        if self._full:
            self._accumulate("xx", x.mT @ weighed(x))
        if labels is not None:
            if self._label_guess is None:
                self._label_guess = labels.mean(-2, keepdim=True)
            z = labels - self._label_guess
            self._accumulate("z", weighed(z).sum(-2))
            self._accumulate("xz", x.mT @ weighed(z))
            self._accumulate("z squared", weighed(z.square_()).sum(-2))
        self._accumulate("x squared", weighed(x.square_()).sum(-2))

    @property
    def mean(self) -> Tensor:
        assert self._guess is not None
        return self._guess[..., 0, :] + self._average("x")

    @property
    def variance(self) -> Tensor:
        return (self._average("x squared") - self._average("x") ** 2).clamp(min=0)

    @property
    def covariance(self) -> Tensor:
        shift = self._average("x")
        return self._average("xx") - shift[..., :, None] * shift[..., None, :]

    @property
    def cross(self) -> Tensor:
        """Cov(x, z), as [..., width, labels]."""
        shifts = self._average("x")[..., :, None] * self._average("z")[..., None, :]
        return self._average("xz") - shifts

    @property
    def label_mean(self) -> Tensor:
        assert self._label_guess is not None
        return self._label_guess[..., 0, :] + self._average("z")

    @property
    def label_variance(self) -> Tensor:
        return (self._average("z squared") - self._average("z") ** 2).clamp(min=0)

    def varies(self, stored: torch.dtype) -> Tensor:
        """For each feature, whether it isn't constant. A constant one may still differ by one
        rounding step of the type that it was `stored` in, or by the noise of the sums that made
        it, and standardising would magnify that."""
        assert self._range is not None
        low, high = self._range
        deviation = self.variance.sqrt().float()
        size = self.mean.float().abs() + deviation
        rounding = max(torch.finfo(stored).eps, 1e-6)
        noise = rounding * size + 4e-6 * size.median(-1, keepdim=True).values
        return (high - low > noise) & (deviation > 0)

    def _widen_range(self, low: Tensor, high: Tensor) -> None:
        if self._range is not None:
            low = low.minimum(self._range[0])
            high = high.maximum(self._range[1])
        self._range = low, high

    def _accumulate(self, name: str, total: Tensor) -> None:
        if name in self._sums:
            self._sums[name] += total
        else:
            self._sums[name] = total.to(widest(total.device))

    def _average(self, name: str) -> Tensor:
        return self._sums[name] / self.count
