"""The linear probe on erased vectors, which shows whether the concept is gone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from probing.analyses.baselines import guess
from probing.core.job import Job, Predictor, Sample
from probing.core.scoring import LabelSpace
from probing.core.work import Outcomes
from probing.estimators.linear.estimator import Linear

_ROUNDING = 1e-2
"""Logits, or standardised values, that vary by less than this show only the vectors' rounding."""


@dataclass(frozen=True, eq=False)
class GuardedProbes(Linear):
    """After erasure the best weights are 0, and the fitted ones are rounding noise. Where classes
    tie, that noise would pick the answers, and it would always give the ranks and correlations. So
    a probe that has learnt nothing answers as the majority baseline does."""

    scheme: LabelSpace

    def predict(
        self, predictors: Sequence[Predictor], outcomes: Outcomes, sample: Sample
    ) -> list[np.ndarray]:
        logits = super().predict(predictors, outcomes, sample)
        for i, predictor in enumerate(predictors):
            if logits[i].std(axis=0, dtype=np.float64).max() < _ROUNDING:
                train = cast(Job, predictor).fit.targets
                # The plain majority is that of one word, which every target has.
                train_words = np.zeros(len(train), np.int64)
                asked_words = np.zeros(len(sample.rows), np.int64)
                logits[i] = guess(self.scheme, train, train_words, asked_words)
        return logits
