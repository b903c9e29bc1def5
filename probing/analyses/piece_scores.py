"""How well a probe tells the pieces that are in a span from the others."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probing.core import ranks
from probing.core.job import Predictor
from probing.core.predictions import predict
from probing.core.splitter import Subset
from probing.core.sums import score_of
from probing.core.work import Outcomes

PIECE_AUROC = "piece_auroc"


def piece_metrics(
    predictors: Sequence[Predictor], outcomes: Outcomes, split: str, *, by_size: bool
) -> dict[str, float]:
    """Of probes that score a split between them; empty unless its pieces have labels of their own.
    Probes differ in scale, so each is scored on its own rows' pieces. They weigh the same in the
    mean, unless `by_size`."""
    aurocs = []
    weights = []
    for predictor in predictors:
        sample = predictor.scored[split]
        if sample.bags is None or sample.bags.marks is None:
            return {}
        pieces = sample.unpacked
        (prediction,) = predict([predictor.scoring({split: pieces})], outcomes, split, 2)
        scores = prediction.logits[:, 1] - prediction.logits[:, 0]
        terms = ranks.auroc(scores, sample.bags.marks[np.sort(pieces.rows)] > 0)
        if terms.any():
            aurocs.append(float(score_of("auroc", terms.sum(axis=0))))
            weights.append(len(sample.rows) if by_size else 1)
    return {PIECE_AUROC: float(np.average(aurocs, weights=weights)) if aurocs else math.nan}


def narrowed(predictors: Sequence[Predictor], split: str, rows: np.ndarray) -> list[Predictor]:
    """The probes, scoring only those of their rows that are in this mask of the split's."""
    kept = []
    for predictor in predictors:
        sample = predictor.scored[split]
        subset = Subset(sample.subset.split, sample.rows[rows[sample.rows]])
        if len(subset.rows):
            kept.append(predictor.scoring({split: replace(sample, subset=subset)}))
    return kept
