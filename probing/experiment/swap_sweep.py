"""The assessment of a `swap` task: at each site, a probe, some directions, and their swaps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from probing.activations.frozen import Activations
from probing.analyses.breakdowns import Bins
from probing.analyses.measurements import Measurements
from probing.analyses.swap_rows import (
    CONTROL,
    SWAPPED,
    UNTOUCHED,
    Jobs,
    SwapRows,
    bins_of,
    swapped_label,
)
from probing.core.site import NOWHERE, Site
from probing.core.work import PLAIN, Label, Outcomes, Work
from probing.encoder.readings import plan_readings
from probing.experiment.assessment import Assessment
from probing.experiment.splitting import overlap_notices
from probing.interventions.swaps.class_directions import MeansJob, ProbeJob
from probing.interventions.swaps.das import DasJob
from probing.interventions.swaps.settings import DAS, MEAN, PROBE, RANDOM, WHOLE, SwapSettings
from probing.interventions.swaps.swap_passes import DecodingJob, PassJob, SwapJob
from probing.interventions.swaps.swapper import Swapper
from probing.interventions.swaps.task import SwapTask

_UNSEEDED = (WHOLE, MEAN)
"""All the seeds share these directions' jobs."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SwapSweep(Assessment):
    task: SwapTask
    head: SwapSettings
    model: Activations
    _rows: list[SwapRows] = field(default_factory=list, init=False)
    """Once it is measured."""

    @property
    def probes(self) -> Sequence[Work]:
        return [job for (_, label), job in self._jobs.items() if label.condition == UNTOUCHED]

    @property
    def paradigm(self) -> str:
        return "given"

    @cached_property
    def work(self) -> Sequence[Work]:
        return list({job.name: job for job in self._jobs.values()}.values())

    def describe_analyses(self) -> Any:
        return self.seeds, self.config.sweep.overlap

    def check(self) -> None:
        _ = self.model.language_model  # which refuses a model without its head
        for site in self._sites:
            self.model.encoder.tap(site)  # which refuses one that can't be edited
        if "val" in self.task.splits:
            _ = self.task.splitter.choosing  # which refuses a set that is mostly the test set
        _ = self._bins

    def measure(self, measurements: Measurements) -> None:
        task = self.task
        for notice in *self.model.language_model.notices, *overlap_notices(task.splitter):
            task.notify(notice)
        rows = SwapRows(
            task, self._sites, self.seeds, self._jobs, self._bins, measurements.outcomes
        )
        rows.add_to(measurements)
        self._rows[:] = [rows]

    def best_site(self, measurements: Measurements) -> Site:
        return self._rows[0].best.site

    def summarize(self, measurements: Measurements) -> dict[str, Any]:
        main = {"condition": measurements.main.condition, **dict(measurements.main.details)}
        return {"main_rows": main, "swaps": self._rows[0].summary()}

    def outputs(self, outcomes: Outcomes, label: Label, split: str) -> np.ndarray:
        return self._rows[0].predictions(split)

    @cached_property
    def _sites(self) -> list[Site]:
        """By default, at every layer."""
        view = self.config.view
        view = view.model_copy(update={"layers": view.layers or "all"})
        return [reading.site for reading in plan_readings(view, self.model.encoder)]

    @cached_property
    def _bins(self) -> dict[str, dict[str, Bins]]:
        return {
            split: {name: bins_of(self.task, name, split) for name in self.head.breakdowns}
            for split in self.task.scored_splits
        }

    @cached_property
    def _shared(self) -> dict[str, Any]:
        """The fields of every job."""
        return {"task": self.name, "swapper": Swapper(self.task.splits, self.model, self._sites)}

    @cached_property
    def _jobs(self) -> Jobs:
        """By condition, then seed, then site. Jobs with one name are the same."""
        task = self.task
        jobs: dict[tuple[str, Label], PassJob] = {}
        places = [(site, seed) for seed in self.seeds for site in self._sites]
        for split in (x for x in task.splits if x in (*task.scored_splits, *self.written)):
            label = Label(UNTOUCHED, NOWHERE, 0)
            untouched = PassJob(**self._shared, label=label, split=split)
            jobs[split, label._replace(seed=self.seeds[0])] = untouched
            for site, seed in places if "train" in task.splits else ():
                label = Label(PLAIN, site, seed)
                probe = self._fitting(PROBE, site, seed)
                decoding = DecodingJob(**self._shared, label=label, split=split, fitted=probe)
                jobs[split, label] = decoding
            for direction in task.directions:
                for condition in SWAPPED, CONTROL:
                    for site, seed in places:
                        label = swapped_label(condition, direction, site, seed)
                        jobs[split, label] = self._swapping(split, condition, direction, site, seed)
        return jobs

    def _swapping(
        self, split: str, condition: str, direction: str, site: Site, seed: int
    ) -> SwapJob:
        """One pass gives a direction's swap and its control, but `das` learns one for each."""
        is_control = condition == CONTROL and direction == DAS
        seed = 0 if direction in _UNSEEDED else seed
        return SwapJob(
            **self._shared,
            label=swapped_label(CONTROL if is_control else SWAPPED, direction, site, seed),
            split=split,
            fitted=self._fitting(direction, site, seed, is_control=is_control),
            is_random=direction == RANDOM,
        )

    def _fitting(
        self, direction: str, site: Site, seed: int, *, is_control: bool = False
    ) -> Work | None:
        if direction in (WHOLE, RANDOM):
            return None
        splitter = self.task.splitter
        label = swapped_label("control_fit" if is_control else "fit", direction, site, seed)
        fields = {**self._shared, "label": label, "fit": splitter.training}
        if direction == DAS:
            head = self.head
            return DasJob(**fields, steps=head.das_steps, lr=head.das_lr, is_control=is_control)
        if direction == MEAN:
            return MeansJob(**fields, classes=len(self.task.classes))
        return ProbeJob(
            **fields,
            classes=len(self.task.classes),
            choose=splitter.inner_share(splitter.training, seed),
            l2=self.config.training.l2,
            standardize=self.config.view.standardize,
        )
