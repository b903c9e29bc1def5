"""95% intervals of scores and of their differences, and the paired sign-flip test.

The unit of sampling is a group of rows, such as a sentence with its copies, since neither the
targets of one sentence nor the copies of one text are independent. The variance is the jackknife's,
which leaves out each group in turn.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, betaincinv, ndtr, ndtri, stdtrit

from probing.core.sums import SHARE, Formula, formula_of

Interval = tuple[float, float]

_ALL_UP_TO = 13
"""With so many groups that differ, or fewer, every way of swapping them is tried."""
_DRAWS = 1999
_BLOCK = 2048


def sign_flip_p(formula: Formula, first: np.ndarray, second: np.ndarray) -> float:
    """The share of the ways to swap groups between two systems that leave their mean scores at
    least as far apart as they are. Each system is [seeds, groups, terms], and a group is swapped
    for all seeds at once."""
    seeds = math.lcm(len(first), len(second))
    first, second = (
        np.tile(formula.on_one_scale(each), (seeds // len(each), 1, 1)) for each in (first, second)
    )
    if formula is SHARE and (np.concatenate([first, second])[..., 1] == first[0, :, 1]).all():
        # With the same denominators throughout, the seeds' mean is the share of their sums.
        first, second = (each.sum(axis=0, keepdims=True) for each in (first, second))
        gains = (first - second)[0, :, 0]
        if len(np.unique(np.abs(gains[gains != 0]))) == 1:  # McNemar's exact test
            wins, losses = int((gains > 0).sum()), int((gains < 0).sum())
            return min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5)))
    changes = (second - first).transpose(1, 0, 2)
    changes = changes[changes.any(axis=(1, 2))]
    if not len(changes):
        return 1.0
    moved = _swaps(changes.reshape(len(changes), -1)).reshape(-1, *changes.shape[1:])
    scores = formula.score(first.sum(axis=1) + moved), formula.score(second.sum(axis=1) - moved)
    gaps = np.abs((scores[0] - scores[1]).mean(axis=1))
    # A swap that leaves a score undefined counts as no closer.
    p = float(1 - (gaps < gaps[0] - 1e-11).mean())
    if len(changes) > _ALL_UP_TO and round(p * len(gaps)) == 1:
        # No draw came near, and a correction for many tests needs to know by how far. This is
        # Hoeffding's bound for a sum with random signs.
        z_squared = gaps[0] ** 2 / max(np.mean(gaps[1:] ** 2), 1e-300)
        return min(p, 2 * math.exp(-min(z_squared / 2, 700)))
    return p


def _swaps(changes: np.ndarray) -> np.ndarray:
    """For each way of swapping, the sum of the rows that it swaps. The first swaps none."""
    count = len(changes)
    if count <= _ALL_UP_TO:
        # Swapping all the other groups gives the same gap, so the last can stay where it is.
        return ((np.arange(2 ** (count - 1))[:, None] >> np.arange(count)) & 1) @ changes
    blocks = (changes[start : start + _BLOCK] for start in range(0, count, _BLOCK))
    return np.sum([block.T @ _coins(i)[: len(block)] for i, block in enumerate(blocks)], axis=0).T


@lru_cache(maxsize=1)
def _coins(block: int) -> np.ndarray:
    """[groups, 1 + draws] of 0 and 1: always the same, so that a test can be repeated."""
    coins = np.random.default_rng(block).integers(2, size=(_BLOCK, 1 + _DRAWS), dtype=bool)
    coins[:, 0] = False
    return coins.astype(np.float64)


def holm(p_values: Sequence[float], tests: int | None = None) -> list[float]:
    """Corrected so that the chance of any false rejection stays at the level. By default they are
    all the `tests` that could have been made."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values)[order] * ((tests or len(order)) - np.arange(len(order)))
    corrected = np.empty(len(order))
    corrected[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return corrected.tolist()


GROUPS_FOR_INTERVAL = 5
GROUPS_FOR_TEST = 2
_TAIL = 0.025


class Difference(NamedTuple):
    difference: float
    interval: Interval | None
    p: float
    """Two-sided, from the sign-flip test."""


@dataclass(frozen=True)
class Estimate:
    """The mean score of one or more seeds, and how it depends on each group."""

    formula: Formula
    terms: np.ndarray
    """[seeds, groups, terms]."""
    score: float
    """NaN if it is undefined."""
    weights: np.ndarray
    """Each group's share of all that was scored."""
    influences: np.ndarray
    """How far each group moves the score."""
    inflation: float = 1.0
    """How many times the score's variance is what the influences give. Above 1 if the groups also
    chose what scored each other."""

    @property
    def variance(self) -> float:
        return self.inflation * _variance(self.weights, self.influences)

    @property
    def groups(self) -> int:
        return len(self.weights)

    @property
    def interval(self) -> Interval | None:
        """None from too few groups, or if the score is undefined without one of them."""
        if not _is_enough(self.weights, self.influences):
            return None
        if top := self.formula.top:
            low, high = _bounded(
                self.score / top, self.weights, self.influences / top, 0, self.inflation
            )
            return top * low, top * high
        margin = _t_margin(self.weights, self.influences) * math.sqrt(self.inflation)
        if self.formula.scale == "any":
            return self.score - margin, self.score + margin
        if self.formula.scale == "below one":  # by the logarithm of the unexplained share
            rest = max(1 - self.score, 1e-12)
            factor = math.exp(min(margin / rest, 50))
            return min(1 - rest * factor, self.score), max(1 - rest / factor, self.score)
        # Fisher's z, on whose scale a correlation's error is nearly symmetric.
        r = np.clip(self.score, -1 + 1e-12, 1 - 1e-12)
        margin /= 1 - r * r
        low, high = np.tanh(np.arctanh(r) + np.array([-margin, margin])).tolist()
        return min(low, self.score), max(high, self.score)

    def interval_of_gain(self, other: "Estimate") -> Interval | None:
        """The interval of this score minus another that was measured on the same groups."""
        gap, influences = self.score - other.score, self.influences - other.influences
        weights = (self.weights + other.weights) / 2
        if not _is_enough(weights, influences):
            return None
        inflation = max(self.inflation, other.inflation)
        if top := self.formula.top:
            low, high = _bounded(gap / top, weights, influences / top, -1, inflation)
            return top * low, top * high
        margin = _t_margin(weights, influences) * math.sqrt(inflation)
        most = 2.0 if self.formula.scale == "correlation" else math.inf
        return max(gap - margin, -most), min(gap + margin, most)

    def variance_of_gain(self, other: "Estimate") -> float:
        return _variance(self.weights, self.influences - other.influences)

    def minus(self, other: "Estimate") -> Difference | None:
        """The paired test. None from one group or too small a class, or for an undefined score."""
        gap = self.score - other.score
        is_testable = self.groups >= GROUPS_FOR_TEST and self.formula.is_testable(self.terms[0])
        if not is_testable or np.isnan(gap):
            return None
        p = sign_flip_p(self.formula, self.terms, other.terms)
        if (inflation := max(self.inflation, other.inflation)) > 1:
            p = float(2 * ndtr(ndtri(p / 2) / math.sqrt(inflation)))
        return Difference(gap, self.interval_of_gain(other), p)


def estimate(
    seeds: Sequence[np.ndarray], metric: str, groups: np.ndarray, inflation: float = 1.0
) -> Estimate:
    """For each seed, [rows, terms] of `Task.statistics`. Rows with the same number in `groups` were
    sampled together."""
    formula, (numbers, places) = formula_of(metric), np.unique(groups, return_inverse=True)
    terms = np.array([[np.bincount(places, term) for term in rows.T] for rows in seeds])
    terms = terms.transpose(0, 2, 1)
    totals = terms.sum(axis=1, keepdims=True)
    score, sizes = formula.score(totals).mean(), terms[..., formula.size].sum(axis=0)
    weights = sizes / sizes.sum() if sizes.any() else np.full(len(numbers), 1 / len(numbers))
    without = formula.score(totals - terms).mean(axis=0)
    if not formula.is_testable(terms[0]):
        without *= np.nan
    influences = (score - without) * (1 - weights)
    return Estimate(formula, terms, float(score), weights, influences, inflation)


def _is_enough(weights: np.ndarray, influences: np.ndarray) -> bool:
    return int(np.count_nonzero(weights)) >= GROUPS_FOR_INTERVAL and not np.isnan(influences).any()


def _variance(weights: np.ndarray, influences: np.ndarray) -> float:
    return float((influences**2 / (1 - weights)).sum())


def _t_margin(weights: np.ndarray, influences: np.ndarray) -> float:
    """Student's, with fewer degrees of freedom where a few groups make most of the variance."""
    squares = influences**2
    if not squares.any():
        return 0.0
    freedom = min(len(weights) - 1, 2 * squares.sum() ** 2 / (squares @ squares))
    return float(stdtrit(freedom, 1 - _TAIL) * np.sqrt(_variance(weights, influences)))


def _bounded(
    value: float, weights: np.ndarray, influences: np.ndarray, floor: int, inflation: float
) -> Interval:
    """For a value from `floor` to 1: a share, or with `floor` -1 the difference of two.

    A sample with few errors understates its own variance, and one with none has no variance. So
    each end is found as if one more group had been seen, at that extreme: it is a quantile of the
    beta distribution with the mean and variance that result. For the accuracy of independent rows
    that is exactly Clopper and Pearson's interval.
    """
    # The unseen group weighs as much as the clumps in which the rarer outcome (errors, hits or
    # disagreements) comes. Until many are seen, that is taken to be a whole group.
    usual = 1 if floor == 0 and value > 0.5 else 0
    rare, whole = np.abs(weights * (value - usual) + influences), weights @ weights
    unseen = (rare @ rare + whole**2) / (rare.sum() + whole)

    span, count = 1 - floor, len(weights)
    share = min(max((value - floor) / span, 0.0), 1.0)
    seen = inflation * _variance(weights, influences) * (count - 1) / count / span**2

    def lower_end(share: float) -> float:
        mean = share / (1 + unseen)
        variance = (seen + unseen**2 * share * mean) / ((1 + unseen) * (1 + 2 * unseen))
        if share < 1e-12 or (size := mean * (1 - mean) / variance - 1) <= 0:
            return 0.0
        return float(betaincinv(mean * size, (1 - mean) * size, _TAIL))

    low, high = floor + span * lower_end(share), 1 - span * lower_end(1 - share)
    return min(low, value), max(high, value)
