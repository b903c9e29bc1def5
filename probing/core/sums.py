"""A main metric as a formula in per-sentence terms (such as hits and targets), summed over the
sentences. The terms lie along the last axis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Formula:
    score: Callable[[np.ndarray], np.ndarray]
    """From summed terms; NaN where the metric is undefined."""
    size: int
    """The index of the term that counts what was scored, by which sentences are weighted."""
    top: float | None
    """The best score, of a metric that begins at 0; otherwise None."""
    on_one_scale: Callable[[np.ndarray], np.ndarray] = lambda terms: terms
    """Rewrites [..., rows, terms], keeping the score, so that two systems' rows can be mixed."""
    scale: Literal["correlation", "below one", "any"] = "correlation"
    """Without a `top`, the values that it can take."""
    fewest: tuple[int, str] | None = None
    """If its intervals and tests hold only for so many targets of a class: that number, and which
    class. The third term counts them."""

    def is_testable(self, terms: np.ndarray) -> bool:
        """For one system's [rows, terms]."""
        return self.fewest is None or terms[:, 2:].sum() >= self.fewest[0]


def formula_of(metric: str) -> Formula:
    return _FORMULAS.get(metric, SHARE)


def score_of(metric: str, sums: np.ndarray) -> np.ndarray:
    return formula_of(metric).score(sums)


def constant_sides(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From a correlation's sums: whether the predictions, and whether the gold values, vary by no
    more than rounding. The last axis is that of the outputs."""
    n, x, y, xx, yy, _ = _by_output(sums)
    predicted, gold = n * xx - x * x, n * yy - y * y
    return predicted <= 1e-12 * np.maximum(n * xx, gold), gold <= 1e-12 * n * yy


def _by_output(sums: np.ndarray) -> np.ndarray:
    """[..., 6 x outputs] to [6, ..., outputs]."""
    return np.moveaxis(sums.reshape(*sums.shape[:-1], -1, 6), -1, 0)


def _share(sums: np.ndarray) -> np.ndarray:
    """F1 and accuracy: a part, and the whole."""
    part, whole = sums[..., 0], sums[..., 1]
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)


def _pearson(sums: np.ndarray) -> np.ndarray:
    n, x, y, xx, yy, xy = _by_output(sums)
    spread = (n * xx - x * x) * (n * yy - y * y)
    spread = np.where(np.logical_or(*constant_sides(sums)), np.nan, spread)
    return np.clip((n * xy - x * y) / np.sqrt(spread), -1, 1).mean(axis=-1)


def _r2(sums: np.ndarray) -> np.ndarray:
    n, _, y, xx, yy, xy = _by_output(sums)
    spread = np.where(constant_sides(sums)[1], np.nan, n * yy - y * y)
    return (1 - n * np.maximum(xx - 2 * xy + yy, 0) / spread).mean(axis=-1)


def _standardized(terms: np.ndarray) -> np.ndarray:
    """A correlation's terms, for the predictions less their mean and over their deviation."""
    n, x, y, xx, yy, xy = _by_output(terms)
    mean, square = (each.sum(-2, keepdims=True) / n.sum(-2, keepdims=True) for each in (x, xx))
    scale = np.sqrt(square - mean * mean)
    xx = (xx - 2 * mean * x + n * mean * mean) / scale**2
    parts = [n, (x - n * mean) / scale, y, xx, yy, (xy - mean * y) / scale]
    return np.stack(parts, axis=-1).reshape(terms.shape)


def standardized_on_both_sides(terms: np.ndarray) -> np.ndarray:
    """A correlation's terms, with the gold values standardised as well as the predictions."""
    exchanged = (np.arange(terms.shape[-1]).reshape(-1, 6)[:, [0, 2, 1, 4, 3, 5]]).ravel()
    return _standardized(_standardized(terms)[..., exchanged])[..., exchanged]


def _bleu(sums: np.ndarray) -> np.ndarray:
    """As sacreBLEU's default, but for thousands of sums at once. The kth order of n-grams that has
    no match counts as having 1 / 2^k of one."""
    length, reference_length = sums[..., 0], sums[..., 1]
    matches, totals = sums[..., 2:6], sums[..., 6:]
    smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=-1))
    precision = np.prod(smoothed / np.maximum(totals, 1), axis=-1) ** 0.25
    brevity = np.exp(np.minimum(0, 1 - reference_length / np.maximum(length, 1)))
    return 100 * brevity * precision * (matches.any(axis=-1) & totals.all(axis=-1))


SHARE = Formula(_share, size=1, top=1.0)
_FORMULAS = {
    "pearson": Formula(_pearson, size=0, top=None, on_one_scale=_standardized),
    "spearman": Formula(_pearson, size=0, top=None),  # on ranks
    "r2": Formula(_r2, size=0, top=None, scale="below one"),
    **dict.fromkeys(("loss_bits", "conditional_bits"), Formula(_share, 1, top=None, scale="any")),
    "margin": Formula(_share, size=1, top=None, scale="any"),
    "average_precision": Formula(_share, size=1, top=1.0, fewest=(30, "positive")),
    "recall_at_1pct_fpr": Formula(_share, size=1, top=1.0, fewest=(200, "negative")),
    "log_odds": Formula(_share, size=1, top=None, scale="any"),
    "bleu": Formula(_bleu, size=1, top=100.0),
}
