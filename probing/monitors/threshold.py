"""A threshold from benign texts' scores, with a guarantee on the rate of false alarms.

Of n scores in ascending order, take the one at rank ceil((n + 1)(1 - fpr)), and flag what is
greater. A new text from the same source is as likely to fall at any of the n + 1 ranks, so it is
flagged with probability at most `fpr`. The true rate follows Beta(n + 1 - rank, rank).
"""

import math
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from probing.errors import UserError

_TAIL = 0.025
_LENGTH_BINS = 4
FP32_ROUNDING = 1e-4
"""As a share of the scores' size: more than another batch or route moves a score in fp32."""


class Threshold(NamedTuple):
    value: float
    interval: tuple[float, float]
    """A 95% interval of the rate at which it flags new benign texts."""


def checked_fpr(fpr: Any) -> float:
    if not (isinstance(fpr, Real) and 0 < float(fpr) < 1):
        raise UserError(f"`fpr` is {fpr!r}; give a rate between 0 and 1, such as 0.01 for 1%")
    return float(fpr)


def require_enough(distinct: int, total: int, fpr: float) -> None:
    """With fewer texts, even the highest of their scores is passed too often."""
    fewest = math.ceil(1 / _exactly(fpr)) - 1
    if distinct < fewest:
        copies = f" (of {total:,}; the rest are copies)" if distinct < total else ""
        raise UserError(
            f"fpr = {fpr:g} needs at least {fewest:,} different benign texts, and there are "
            f"{distinct:,}{copies}; give more, or raise `fpr`"
        )


def threshold_for(
    scores: np.ndarray, copies: np.ndarray, fpr: float, rounding: float = FP32_ROUNDING
) -> Threshold:
    """`copies` has a key for each text, which its copies share.

    A text may be repeated because it is common, and then its repeats count; or because a file was
    joined twice, and then they don't. The threshold and its interval hold in either case.
    """
    keys, key_of_text = np.unique(copies, return_inverse=True)
    require_enough(len(keys), len(scores), fpr)
    samples = [np.sort(scores)]
    if len(keys) < len(scores):
        once_each = np.full(len(keys), -np.inf)
        np.maximum.at(once_each, key_of_text, scores)
        samples.append(np.sort(once_each))
    value = max(float(sample[_rank(len(sample), fpr) - 1]) for sample in samples)

    # Where texts tie at the threshold, new ones will too, and rounding would flag half of those.
    margin = rounding * max(abs(value), float(scores.std()))
    is_tied = np.count_nonzero(np.abs(scores - value) <= margin) > 1
    if is_tied:
        value += margin
    lows, highs = zip(*(_interval(sample, value, fpr) for sample in samples), strict=True)
    return Threshold(value, (min(lows), max(highs)))


def rates_by_length(lengths: np.ndarray, is_flagged: np.ndarray) -> list[dict[str, Any]]:
    """For each quarter of the texts by their length. Texts of one length stay together."""
    shares = np.arange(1, _LENGTH_BINS) / _LENGTH_BINS
    bin_of_text = np.quantile(lengths, shares, method="lower").searchsorted(lengths)
    rows = []
    for number in np.unique(bin_of_text):
        inside = bin_of_text == number
        texts = int(inside.sum())
        flagged = int(is_flagged[inside].sum())
        rows.append(
            {
                "shortest": int(lengths[inside].min()),
                "longest": int(lengths[inside].max()),
                "texts": texts,
                "flagged": flagged,
                "rate": flagged / texts,
                "interval": (_least_rate(flagged, texts), 1 - _least_rate(texts - flagged, texts)),
            }
        )
    return rows


def _exactly(fpr: float) -> Fraction:
    """As it was written: in floats, 100 * (1 - 0.45) is over 55."""
    return Fraction(repr(fpr))


def _rank(count: int, fpr: float) -> int:
    return math.ceil((count + 1) * (1 - _exactly(fpr)))


def _interval(ascending: np.ndarray, threshold: float, fpr: float) -> tuple[float, float]:
    """For a threshold that is no lower than this sample's own."""
    count = len(ascending)
    rank = _rank(count, fpr)
    high = float(betaincinv(count + 1 - rank, rank, 1 - _TAIL))
    # The lowest score that reaches the threshold is passed no more often than the threshold is.
    reaching = int(np.count_nonzero(ascending > threshold))
    reaching += int(np.count_nonzero(ascending == threshold) == 1)
    return _least_rate(reaching, count), high


def _least_rate(hits: int, count: int) -> float:
    """The lower end of Clopper and Pearson's interval."""
    return float(betaincinv(hits, count + 1 - hits, _TAIL)) if hits else 0.0
