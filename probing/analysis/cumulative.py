"""Where in the encoder a task is solved (Tenney, Das and Pavlick 2019)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from probing.analysis.bootstrap import Resampled


def centre_of_gravity(weights: Sequence[float]) -> float:
    """Of a mix's softmax weights, from the lexical layer up."""
    return sum(layer * weight for layer, weight in enumerate(weights))


def expected_layer(scores: Sequence["Resampled"]) -> float | None:
    """From the scores of the mixes 0..l: the mean layer, weighted by each one's gain, negative
    gains included. None if the total gain's 95% interval reaches down to zero."""
    if scores[-1].minus(scores[0]).interval[0] <= 0:
        return None
    gains = [upper.score - lower.score for lower, upper in pairwise(scores)]
    return sum(layer * gain for layer, gain in enumerate(gains, 1)) / sum(gains)
