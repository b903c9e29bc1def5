"""Predictions of many probes, from as few passes over the vectors as memory allows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from probing.core.job import Predictor
from probing.core.splitter import in_order
from probing.core.work import Label, Outcomes
from probing.errors import ProbingError

_MOST_LOGITS = 2**24
"""So many are held at once."""


class Prediction(NamedTuple):
    label: Label
    predictors: list[Predictor]
    """Those that made it between them: one, or in cross-validation one for each fold."""
    logits: np.ndarray
    """[rows, outputs], for the rows that they score, in the split's order."""


def predict(
    predictors: Sequence[Predictor], outcomes: Outcomes, split: str, outputs: int
) -> Iterator[Prediction]:
    """For each label, what its probes predict on the split. Each row is predicted by the probe
    that scores it, so in cross-validation by the one that didn't see its fold."""
    by_label: dict[tuple[str, Label], list[Predictor]] = {}
    for predictor in predictors:
        if split in predictor.scored:
            by_label.setdefault((predictor.task, predictor.label), []).append(predictor)
    waiting: list[list[Predictor]] = []
    size = 0
    for together in by_label.values():
        waiting.append(together)
        size += outputs * sum(len(predictor.scored[split].rows) for predictor in together)
        if size >= _MOST_LOGITS:
            yield from _predict_at_once(waiting, outcomes, split)
            waiting = []
            size = 0
    yield from _predict_at_once(waiting, outcomes, split)


def _predict_at_once(
    labels: list[list[Predictor]], outcomes: Outcomes, split: str
) -> Iterator[Prediction]:
    sharing_a_pass: dict[object, list[Predictor]] = {}
    for together in labels:
        for predictor in together:
            sample = predictor.scored[split]
            the_pass = id(predictor.estimator), sample.features.key, sample.subset.key
            sharing_a_pass.setdefault(the_pass, []).append(predictor)
    logits: dict[Predictor, np.ndarray] = {}
    for predictors in sharing_a_pass.values():
        first = predictors[0]
        predicted = first.estimator.predict(predictors, outcomes, first.scored[split])
        logits.update(zip(predictors, predicted, strict=True))
    for together in labels:
        subsets = [predictor.scored[split].subset for predictor in together]
        joined = in_order([logits.pop(predictor) for predictor in together], subsets)
        check_finite(joined, together[0].task, together[0].name)
        yield Prediction(together[0].label, together, joined)


def check_finite(logits: np.ndarray, task: str, probe: str) -> None:
    if not np.isfinite(logits).all():
        raise ProbingError(
            f"{task}: the outputs of {probe} hold NaN or infinity, so it has no score; "
            "lower `lr`, or use precision=bf16 or fp32 in place of fp16"
        )
