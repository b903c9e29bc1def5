"""Metrics that need all of a split's scores at once, as terms that still add up over its targets.

A target's terms are a weight, and that weight times the metric plus the target's influence on it:
how far the metric moves, to first order, if the target is left out. So the ratio of their sums is
the metric, and the intervals and tests of `intervals.py` apply. For AUROC these are DeLong's. Each
class has an equal share of the weights, as the rarer one decides how exact the metric is. Where a
metric is undefined, all its terms are 0.
"""

import math

import numpy as np

FALSE_POSITIVE_RATE = 0.01
FEWEST_NEGATIVES = round(1 / FALSE_POSITIVE_RATE)
"""Among fewer, a single false positive is over that rate."""


def auroc(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    if positive.all() or not positive.any():
        return np.zeros((len(scores), 2))
    above = _below(scores[~positive], scores[positive]) / (~positive).sum()
    below = 1 - _below(scores[positive], scores[~positive]) / positive.sum()
    value, influences = above.mean(), np.zeros(len(scores))
    influences[positive], influences[~positive] = ((x - value) / len(x) for x in (above, below))
    return _terms(value, influences, positive)


def average_precision(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    if positive.all() or not positive.any():
        return np.zeros((len(scores), 3))
    ordered, hits = np.sort(scores), np.sort(scores[positive])
    passing = len(scores) - ordered.searchsorted(hits)
    precisions = (len(hits) - hits.searchsorted(hits)) / passing
    # A target counts in the precision at each positive that scores no higher than it does.
    reached = hits.searchsorted(scores, "right")
    gain, loss = (np.append(0, np.cumsum(x))[reached] for x in (1 / passing, precisions / passing))
    own = precisions[np.maximum(reached - 1, 0)] - precisions.mean()
    terms = _terms(precisions.mean(), (positive * (own + gain) - loss) / len(hits), positive)
    return np.column_stack([terms, positive])


def recall_at_1pct_fpr(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """The highest recall of any threshold that passes at most 1% of the negatives."""
    negatives = np.sort(scores[~positive])[::-1]
    if len(negatives) < FEWEST_NEGATIVES or not positive.any():
        return np.zeros((len(scores), 3))
    allowed = math.floor(FALSE_POSITIVE_RATE * len(negatives) + 1e-9)
    hits = scores[positive] > negatives[allowed]
    # The threshold is itself a sample's. Its effect is the recall gained for each negative passed.
    reach = math.ceil(2 * math.sqrt(allowed + 1))
    ends = max(allowed - reach, 0), min(allowed + reach, len(negatives) - 1)
    strict, lenient = ((scores[positive] > negatives[end]).mean() for end in ends)
    passed, influences = scores[~positive] >= negatives[allowed], np.zeros(len(scores))
    influences[positive] = (hits - hits.mean()) / len(hits)
    gain = (lenient - strict) / max(1, ends[1] - ends[0])
    # Where few negatives pass, that gain is itself uncertain, and the threshold is too low on
    # average. This allowance for both was found by simulation: see scripts/simulate_statistics.py.
    gain *= 1 + 4 / (allowed + 1) ** 2
    influences[~positive] = (passed.mean() - passed) * gain
    return np.column_stack([_terms(hits.mean(), influences, positive), ~positive])


def balanced_accuracy(predicted: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """The mean recall of the classes that occur."""
    _, classes, counts = np.unique(gold, return_inverse=True, return_counts=True)
    hits = predicted == gold
    recalls = np.bincount(classes, hits) / counts
    influences = (hits - recalls[classes]) / (len(counts) * counts[classes])
    return _terms(recalls.mean(), influences, gold)


def spearman(predicted: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """From [targets, outputs]: a correlation's six terms for each output, on the midranks. A target
    also lifts the ranks of those above it, and its product carries that influence, which sums to 0.
    """
    terms = []
    for pair in zip(predicted.T, gold.T, strict=True):
        x, y = (_below(each, each) / len(each) - 0.5 for each in pair)
        lifted = _mean_above(x, y - x * (x @ y) / max(x @ x, 1e-300))
        lifted += _mean_above(y, x - y * (x @ y) / max(y @ y, 1e-300))
        terms += [np.ones_like(x), x, y, x * x, y * y, x * y + lifted - lifted.mean()]
    return np.stack(terms, axis=1)


def _mean_above(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each key: the mean of the values, with 0 for those of lower keys and half for ties."""
    order = np.argsort(keys)
    sums = np.append(0, np.cumsum(values[order]))
    below = sums[keys[order].searchsorted(keys)] + sums[keys[order].searchsorted(keys, "right")]
    return (sums[-1] - below / 2) / len(keys)


def _below(others: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many of the others each value exceeds, with a half for each that it equals."""
    others = np.sort(others)
    return (others.searchsorted(values) + others.searchsorted(values, "right")) / 2


def _terms(value: float, influences: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """The weights add up to twice the number of targets, as F1's denominators do."""
    _, classes, counts = np.unique(gold, return_inverse=True, return_counts=True)
    weights = 1 / (len(counts) * counts[classes])
    return 2 * len(gold) * np.stack([weights * value + influences, weights], axis=1)
