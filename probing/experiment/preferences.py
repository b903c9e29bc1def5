"""The assessment of a `pairs` task: a behaviour of the model, with nothing edited or trained."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probing.activations.frozen import Activations
from probing.analyses.breakdowns import Bins
from probing.analyses.measurements import Measure, Measurements
from probing.analyses.pair_breakdowns import pair_bins
from probing.analyses.scoresheet import Scoresheet
from probing.core.site import Site
from probing.core.work import PLAIN, Label, Outcomes
from probing.experiment.assessment import Assessment
from probing.interventions.pairs import PairsTask
from probing.interventions.passes import EditJob
from probing.probes.settings import PairsSettings


@dataclass(frozen=True, eq=False, kw_only=True)
class Preferences(Assessment):
    task: PairsTask
    head: PairsSettings
    model: Activations

    @property
    def probes(self) -> Sequence[EditJob]:
        return list(self._passes.values())

    @property
    def paradigm(self) -> str:
        return "given"

    def check(self) -> None:
        _ = self.model.language_model  # which refuses a model without its head
        _ = self._bins  # which refuses a breakdown that the data can't give

    def measure(self, measurements: Measurements) -> None:
        for notice in self.model.language_model.notices:
            self.task.notify(notice)
        for split, job in self._passes.items():
            outputs = self.outputs(measurements.outcomes, self._label, split)
            score = self.task.score_outputs(self.task.splits[split], outputs)
            sheet = Scoresheet.of([job.behaviour], [outputs])
            fields = sheet.fields(self.task.metric, None, self._bins[split])
            measure = Measure.of(split, self._label, score, [job], **fields)
            measurements.add(measure._replace(signed=job.behaviour.signed))

    def best_site(self, measurements: Measurements) -> Site:
        return self._label.site

    def outputs(self, outcomes: Outcomes, label: Label, split: str) -> np.ndarray:
        return outcomes[self._passes[split].key].weights["outputs"].numpy()

    @cached_property
    def _bins(self) -> dict[str, dict[str, Bins]]:
        """By split, and then by breakdown."""
        return {split: pair_bins(self.task, split) for split in self.task.splits}

    @property
    def _label(self) -> Label:
        return Label(PLAIN, Site("top"), self.seeds[0])

    @cached_property
    def _passes(self) -> dict[str, EditJob]:
        """By split. Predictions give whole sentences' scores, so the common prefix counts too."""
        return {
            split: EditJob(
                self.name,
                self._label._replace(condition=split),
                self.task.preference(split, whole=True),
                None,
                self.model,
            )
            for split in self.task.splits
        }
