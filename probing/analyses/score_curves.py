"""How two classes' scores lie, in few enough numbers to be kept: as a ROC curve, and histograms."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

_ROC_POINTS = 60
"""So many are evenly spaced on a logarithmic axis, and so many on a plain one."""
_MOST_BINS = 40


def roc_curve(negatives: np.ndarray, positives: np.ndarray) -> list[list[float]]:
    """Pairs of a false positive rate, and the highest true positive rate that goes with it."""
    count = len(negatives)
    spaced = [np.geomspace(1, count, _ROC_POINTS), np.linspace(0, count, _ROC_POINTS)]
    allowed = np.unique(np.concatenate(spaced).round().astype(int))
    thresholds = np.unique(np.append(np.sort(negatives)[::-1], -np.inf)[allowed])[::-1]
    rates = [
        1 - np.sort(side).searchsorted(thresholds, side="right") / len(side)
        for side in (negatives, positives)
    ]
    return [[0.0, 0.0], *np.stack(rates, axis=1).round(7).tolist()]


def histograms(scores: Mapping[str, np.ndarray], threshold: float | None) -> dict[str, Any]:
    """Each set's `counts`, between the same `edges`. A bin holds its upper edge, and the threshold
    is an edge, so no bin has both flagged scores and others."""
    every = np.concatenate(list(scores.values())).astype(np.float64)
    anchor = float(every.max()) if threshold is None else threshold
    low = min(float(every.min()), anchor)
    high = max(float(every.max()), anchor)
    width = (high - low or 1) / min(_MOST_BINS, 2 * math.isqrt(len(every)))
    below = math.floor((anchor - low) / width) + 1
    above = math.floor((high - anchor) / width) + 1
    edges = anchor + width * np.arange(-below, above + 1)
    counts = {}
    for name, own in scores.items():
        bins = (edges.searchsorted(own) - 1).clip(0, len(edges) - 2)
        counts[name] = np.bincount(bins, minlength=len(edges) - 1).tolist()
    return {"edges": edges.tolist(), "counts": counts, "threshold": threshold}
