"""Transfer: a task's probes, scored on the run's other tasks that have the same labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from probing.analyses.base import Analysis
from probing.analyses.measurements import Measure, Measurements
from probing.analyses.setup import Setup, first_of_each_label
from probing.core.job import Predictor
from probing.core.scoring import Schema, Values
from probing.core.work import Outcomes
from probing.tasks.labelling import LabellingTask

_NOTABLE_OVERLAP = 0.01


class Transfer(Analysis):
    """It marks a task as a source. The rows belong to the tasks that are scored, each of which
    gets a `TransferFrom`."""


@dataclass(frozen=True, eq=False)
class TransferFrom(Analysis):
    """Another task's plain probes on this one. They pool its texts as they do their own."""

    source: Setup
    probes: Sequence[Predictor]

    def jobs(self) -> list[Predictor]:
        held_out = self.setup.held_out(self.source.features_of(self.setup.task))
        return [probe.scoring(held_out) for probe in first_of_each_label(self.probes).values()]

    def rows(self, jobs: Sequence[Predictor], outcomes: Outcomes) -> Iterator[Measure]:
        source = self.source.task
        task = self.setup.task
        for split in task.scored_splits:
            for label, makers, logits in self.setup.predict(jobs, outcomes, split):
                score = task.score(task.targets[split], _converted(logits, source, task))
                label = label._replace(condition="transfer").with_details(trained_on=source.name)
                yield Measure.of(split, label, score, makers)

    def summarize(self, measurements: Measurements) -> dict[str, Any]:
        source = self.source.task
        task = self.setup.task
        for split in task.scored_splits:
            seen = np.isin(task.overlap_keys(split), source.overlap_keys("train")).mean()
            if seen >= _NOTABLE_OVERLAP:
                measurements.notices.append(
                    f"{task.name}: {source.name} was trained on {seen:.1%} of the texts in {split}"
                )
        return {}


def suits(source: Schema, scored: Schema) -> bool:
    """Whether two tasks have the same labels, in any order, on the same number of spans."""

    def shape(schema: Any) -> Any:
        labels = set(schema.get("labels", ()))
        outputs = np.size(schema.get("mean"))
        return labels, outputs, *map(schema.get, ("loss", "multi_label", "spans"))

    return shape(source) == shape(scored)


def _converted(
    logits: np.ndarray, source: LabellingTask[Any], scored: LabellingTask[Any]
) -> np.ndarray:
    """In the other task's order of labels, or in its standard units."""
    if isinstance(scored.scheme, Values):
        values = source.scheme.objective.predict(torch.from_numpy(logits))
        return scored.scheme.objective.standardize(values).numpy()
    return logits[:, [source.labels.index(label) for label in scored.labels]]
