"""Intervals and paired tests that resample sentences, whose targets aren't independent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probing.analysis.p_values import RESAMPLES, p_value
from probing.sums import score_of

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
        return Difference(gap.score, gap.interval, p_value(beyond))


def resample(systems: Sequence[np.ndarray], metric: str) -> list[Resampled]:
    """Each system is [sentences, n] of `Task.statistics`, the terms of `metric`. The draws depend
    only on the number of sentences."""
    table = np.stack(systems, axis=1).astype(np.float64)  # [sentences, systems, n]
    size, random, sums = len(table), np.random.default_rng(0), []
    for _ in range(RESAMPLES // _BLOCK):
        picks = random.integers(size, size=(_BLOCK, size))
        counts = np.stack([np.bincount(row, minlength=size) for row in picks])
        sums.append(np.tensordot(counts.astype(np.float64), table, axes=1))
    scores, draws = score_of(metric, table.sum(axis=0)), score_of(metric, np.concatenate(sums))
    return [Resampled(float(score), draws[:, i]) for i, score in enumerate(scores)]
