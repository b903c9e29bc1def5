"""Intervals and paired tests that resample sentences, whose targets aren't independent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 1000
_BLOCK = 50


class Difference(NamedTuple):
    difference: float
    interval: tuple[float, float]
    p: float
    """Two-sided: twice the share of resamples on the far side of zero."""


class Resampled(NamedTuple):
    score: float
    draws: np.ndarray

    @property
    def interval(self) -> tuple[float, float]:
        """The middle 95% of the draws."""
        low, high = np.quantile(self.draws, [0.025, 0.975]).tolist()
        return low, high

    def minus(self, other: "Resampled") -> Difference:
        """Paired, since both were drawn on the same sentences."""
        gap = Resampled(self.score - other.score, self.draws - other.draws)
        beyond = int(min((gap.draws <= 0).sum(), (gap.draws >= 0).sum()))
        return Difference(gap.score, gap.interval, min(1.0, 2 * (beyond + 1) / (RESAMPLES + 1)))


def resample(systems: Sequence[np.ndarray], seed: int = 0) -> list[Resampled]:
    """Each system is [sentences, n] of `Task.statistics`. The
    draws depend only on the seed and the number of sentences."""
    table = np.stack(systems, axis=1).astype(np.float64)  # [sentences, systems, n]
    size, random, sums = len(table), np.random.default_rng(seed), []
    for _ in range(RESAMPLES // _BLOCK):
        picks = random.integers(size, size=(_BLOCK, size))
        counts = np.stack([np.bincount(row, minlength=size) for row in picks])
        sums.append(np.tensordot(counts.astype(np.float64), table, axes=1))
    scores, draws = _score(table.sum(axis=0)), _score(np.concatenate(sums))
    return [Resampled(float(score), draws[:, i]) for i, score in enumerate(scores)]


def _score(sums: np.ndarray) -> np.ndarray:
    """Two sums are a ratio, as F1 and accuracy are; six give a correlation, and ten BLEU."""
    if sums.shape[-1] == 10:
        return np.apply_along_axis(_bleu, -1, sums)
    if sums.shape[-1] == 2:
        part, whole = np.moveaxis(sums, -1, 0)
    else:
        n, x, y, xx, yy, xy = np.moveaxis(sums, -1, 0)
        spreads = n * xx - x * x, n * yy - y * y
        varies = (spreads[0] > 1e-12 * n * xx) & (spreads[1] > 1e-12 * n * yy)
        part, whole = n * xy - x * y, np.sqrt(spreads[0] * spreads[1] * varies)
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)


def _bleu(sums: np.ndarray) -> float:
    from sacrebleu.metrics import BLEU

    length, reference_length, *ngrams = sums.round().astype(int).tolist()
    return BLEU.compute_bleu(ngrams[:4], ngrams[4:], length, reference_length, "exp").score
