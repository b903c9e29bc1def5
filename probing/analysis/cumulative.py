"""Where in the encoder a task is solved (Tenney, Das and Pavlick 2019)."""

from collections.abc import Sequence

import numpy as np

from probing.analysis.bootstrap import Resampled


def centre_of_gravity(weights: Sequence[float]) -> float:
    """Of a mix's softmax weights, from the lexical layer up."""
    return float(np.dot(np.arange(len(weights)), weights))


def expected_layer(scores: Sequence[Resampled]) -> float | None:
    """From the scores of the mixes 0..l: the mean layer, weighted by each one's gain, negative
    gains included. None if the total gain's 95% interval reaches down to zero."""
    if scores[-1].minus(scores[0]).interval[0] <= 0:
        return None
    gains = np.diff([each.score for each in scores])
    return float(np.dot(np.arange(1, len(scores)), gains) / gains.sum())
