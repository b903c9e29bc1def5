"""Predictions of many probes, from as few passes over the vectors as memory allows."""

import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probing.core.job import Predictor
from probing.core.splitter import in_order
from probing.core.work import Label, Outcome, Outcomes, Runner
from probing.errors import ProbingError

_MOST_LOGITS = 2**24
"""So many are held at once."""
_OF_FOLDS = 1 + 2 / math.pi
"""In cross-validation, each of two rows helps to fit the probe that scores the other. If they are
alike by luck, both are scored right. Where there is nothing to learn, the variance of a linear
probe's accuracy is therefore this many times that of independent rows."""


class Prediction(NamedTuple):
    label: Label
    predictors: list[Predictor]
    """Those that made it between them: one, or in cross-validation one for each fold."""
    logits: np.ndarray
    """[rows, outputs], for the rows that they score, in the split's order."""

    def blocks(self, split: str) -> np.ndarray | None:
        """For each of those rows, the number of the fold's probe that predicted it; None if they
        all have the same."""
        if len(self.predictors) == 1:
            return None
        subsets = [predictor.scored[split].subset for predictor in self.predictors]
        by_probe = [np.full(len(subset.rows), number) for number, subset in enumerate(subsets)]
        return in_order(by_probe, subsets)

    @property
    def inflation(self) -> float:
        """The `Estimate.inflation` of its score."""
        return 1.0 if len(self.predictors) == 1 else _OF_FOLDS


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
        size += outputs * sum(len(each.scored[split].unpacked.rows) for each in together)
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
        chosen: ChainMap[str, Outcome] = ChainMap({}, outcomes)  # type: ignore[arg-type]
        stand_ins = [_as_chosen(predictor, chosen) for predictor in predictors]
        sample = first.scored[split]
        predicted = first.estimator.predict(stand_ins, chosen, sample.unpacked)
        if bags := sample.bags:
            predicted = [bags.packed(by_piece, sample.rows) for by_piece in predicted]
        logits.update(zip(predictors, predicted, strict=True))
    for together in labels:
        subsets = [predictor.scored[split].subset for predictor in together]
        joined = in_order([logits.pop(predictor) for predictor in together], subsets)
        check_finite(joined, together[0].task, together[0].name)
        yield Prediction(together[0].label, together, joined)


@dataclass(frozen=True, eq=False, kw_only=True)
class _OtherChoice(Predictor):
    """Stands for a probe with one of its `Outcome.without_part`."""

    probe_key: str

    @property
    def key(self) -> str:
        return f"{self.probe_key} without {self.without_part}"

    @property
    def runner(self) -> Runner:
        raise TypeError("it was fitted with its probe")


def _as_chosen(probe: Predictor, outcomes: ChainMap[str, Outcome]) -> Predictor:
    """The probe itself, or a stand-in whose outcome is then added to the others."""
    outcome = outcomes[probe.key]
    if probe.without_part not in outcome.without_part:
        return probe
    stand_in = _OtherChoice(
        task=probe.task,
        label=probe.label,
        reading=probe.reading,
        estimator=probe.estimator,
        without_part=probe.without_part,
        probe_key=probe.key,
    )
    outcomes[stand_in.key] = replace(outcome, weights=outcome.without_part[probe.without_part])
    return stand_in


def check_finite(logits: np.ndarray, task: str, probe: str) -> None:
    if not np.isfinite(logits).all():
        raise ProbingError(
            f"{task}: the outputs of {probe} hold NaN or infinity, so it has no score; "
            "lower `lr`, or use precision=bf16 or fp32 in place of fp16"
        )
