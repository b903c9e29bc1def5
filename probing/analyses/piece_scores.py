"""How well a probe tells the pieces that are in a span from the others."""

import math

import numpy as np

from probing.core import ranks
from probing.core.predictions import Prediction
from probing.core.sums import score_of
from probing.core.work import Outcomes

PIECE_AUROC = "piece_auroc"


def piece_metrics(prediction: Prediction, outcomes: Outcomes, split: str) -> dict[str, float]:
    """Empty unless the pieces have labels of their own. Several folds' probes have different
    scales, so each is scored on its own pieces, and the mean is taken."""
    aurocs = []
    for predictor in prediction.predictors:
        sample = predictor.scored[split]
        bags = sample.features.bags
        if bags is None or bags.marks is None:
            return {}
        pieces = sample.unpacked
        (logits,) = predictor.estimator.predict([predictor], outcomes, pieces)
        terms = ranks.auroc(logits[:, 1] - logits[:, 0], bags.marks[pieces.rows] > 0)
        if terms.any():
            aurocs.append(float(score_of("auroc", terms.sum(axis=0))))
    return {PIECE_AUROC: float(np.mean(aurocs)) if aurocs else math.nan}
