"""Does the model use what a probe finds? The concept is erased from the pieces at a layer, and the
model's behaviour is measured (Elazar et al. 2021), beside that under the erasers of control tasks.

Random directions would be no fair control: a concept's eraser removes several times their variance.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from probing.analyses.against_control import against_controls, with_holm
from probing.analyses.edits import EditAnalysis, Effect
from probing.analyses.erasure_controls import control_labels
from probing.analyses.guarded import GuardedProbes
from probing.analyses.measurements import Measure, Measurements
from probing.core.edit import AffineEdit, Edit
from probing.core.job import Job, Transform
from probing.core.site import Reading, Site
from probing.core.splitter import Partition, Subset
from probing.core.targets import Targets
from probing.core.work import Label, Outcome, Outcomes, Work
from probing.errors import UserError
from probing.files.hashing import derive_seed
from probing.interventions.behaviours import Behaviour
from probing.interventions.erasing import Erasers, SavedEraser, eraser_in, erases_everything
from probing.interventions.passes import LearntEdit
from probing.notice_table import Notice
from probing.tasks.examples import Examples

_ERASED = "erased"
_CONTROL = "erased_control"


class Erasure(EditAnalysis):
    def check(self) -> None:
        task = self.setup.task
        if task.pooling == "max":
            raise UserError(
                f"{task.name}: what is erased from each piece isn't erased from their maximum; "
                "set pool_type to mean, first or final"
            )
        super().check()
        for job in self._on_all_rows:
            self._check_room(job)

    def jobs(self) -> Iterator[Work]:
        yield from self._on_all_rows  # These are saved, even if only the folds' are tried.
        yield from self._guarded
        yield from super().jobs()

    def edits_without(self, fold: int) -> Iterator[tuple[Label, LearntEdit]]:
        erasers = [job for job in self._erasers if job.partition.fold == fold]
        controls = self._control_labels(erasers[0].fit.rows)
        for eraser in erasers:
            yield eraser.label._replace(condition=_ERASED), _learnt(eraser)
            for draw, labels in enumerate(controls, 1):
                label = eraser.label.with_details(draw=draw)
                control = replace(eraser, label=label, targets={**eraser.targets, "train": labels})
                yield label._replace(condition=_CONTROL), _learnt(control)

    def describe(self, edit: Edit) -> dict[str, Any]:
        return {"rank": len(cast(AffineEdit, edit).reads)}

    def compare(
        self, behaviour: Behaviour, effects: Sequence[Effect], outcomes: Outcomes
    ) -> dict[Label, dict[str, Any]]:
        """Test each site's erasure against its controls, with Holm's correction over the sites."""
        untestable = self._wholly_erased(outcomes)
        tests = {}
        for erased in effects:
            site = erased.label.site
            if erased.label.condition != _ERASED or site in untestable:
                continue
            controls = [
                effect.score
                for effect in effects
                if effect.label.condition == _CONTROL and effect.label.site == site
            ]
            test = against_controls(
                erased.score, controls, higher_is_better=behaviour.higher_is_better
            )
            if test is not None:
                tests[erased.label] = test
        return with_holm(tests)

    def rows(self, jobs: Sequence[Any], outcomes: Outcomes) -> Iterator[Measure]:
        yield from self.setup.measure(self._guarded, outcomes)
        yield from super().rows(jobs, outcomes)

    def summarize(self, measurements: Measurements) -> dict[str, Any]:
        encoder = self.model.encoder
        for job in self._on_all_rows:
            site = job.label.site
            tap = encoder.tap(site)
            edit = eraser_in(measurements.outcomes[job.key], site).on_whole_site(tap.width)
            measurements.erasers[site.name] = SavedEraser(
                edit,
                tap,
                encoder.model.config.model_type,
                self.spares_first,
                self.settings.positions,
            )
        if sites := self._wholly_erased(measurements.outcomes):
            notice = Notice.WHOLLY_ERASED(layers="; ".join(map(str, sites)))
            measurements.notices.append(f"{self.setup.task.name}: {notice}")
        return super().summarize(measurements) | {"erasers": list(measurements.erasers)}

    def _check_room(self, eraser: Job) -> None:
        """If the concept fills a site, so does any control, and the two can't differ."""
        name = self.setup.task.name
        site = eraser.label.site
        if not len(eraser.fit.rows):
            raise UserError(
                f"{name}: every training target is at the decoder's first position, which erasure "
                "leaves alone; set start_token = 1, or edit_first_position = 1"
            )
        features = eraser.fit.features
        width = features.width(site) // features.parts
        rank = features.parts * _directions(eraser.fit.targets)
        if rank >= width:
            raise UserError(
                f"{name}: its labels take {rank} directions, and layer {site} has only {width}, so "
                "the concept's eraser and every control would remove all of it; choose wider "
                "`sites`, or keep fewer labels with `where`"
            )

    def _wholly_erased(self, outcomes: Outcomes) -> list[Site]:
        """Sites that are wide enough, but whose training vectors vary in too few directions."""
        return [job.label.site for job in self._on_all_rows if erases_everything(outcomes[job.key])]

    @cached_property
    def _erasers(self) -> list[Job]:
        """At each site: one that is fitted on all the training rows, and one for each fold."""
        setup = self.setup
        seed = setup.seeds[0]
        estimator = Erasers(
            setup.recipe.placement.for_probes().device,
            whitens_pieces="spans" not in setup.task.schema,
            spares_first=self.spares_first,
        )
        jobs = []
        for partition in map(self._without_first_position, self.trials.partitions):
            for site in self.sites:
                label = Label("eraser", site, seed)
                job = setup.job(label, Reading.at(site), partition, estimator=estimator)
                jobs.append(job.scoring({}))
        return jobs

    @property
    def _on_all_rows(self) -> list[Job]:
        return [job for job in self._erasers if not job.partition.fold]

    def _without_first_position(self, partition: Partition) -> Partition:
        """Without the training targets whose spans hold a decoder's first position. There are such
        only if the texts have no start token."""
        if not self.spares_first:
            return partition
        starts = cast(Examples, self.setup.task.splits["train"]).spans[:, :, 0]
        is_kept = np.asarray((starts > 0).all(axis=1))
        if is_kept.all():
            return partition

        def kept(subset: Subset) -> Subset:
            if subset.split != "train":
                return subset
            return replace(subset, rows=subset.rows[is_kept[subset.rows]])

        return replace(partition, fit=kept(partition.fit), choose=kept(partition.choose))

    def _control_labels(self, fitted_rows: np.ndarray) -> list[Targets]:
        """For each control, the training targets with a control task's labels."""
        train = self.setup.splitter.targets["train"]
        numbers: dict[str, int] = {}
        written = self.setup.task.words("train")
        words = np.array([numbers.setdefault(word, len(numbers)) for word in written])
        seeds = (
            derive_seed("erasure", self.setup.seeds[0], draw)
            for draw in range(self.settings.controls)
        )
        return [control_labels(train, words, fitted_rows, seed) for seed in seeds]

    @cached_property
    def _guarded(self) -> list[Job]:
        """New linear probes on the erased vectors, which show that the concept is gone."""
        setup = self.setup
        estimator = GuardedProbes(**vars(setup.linear), scheme=setup.task.scheme)
        jobs = []
        for eraser in self._erasers:
            if "val" in eraser.partition.scored:
                site = eraser.label.site
                width = eraser.fit.features.width(site)
                erased = partial(_erased, site, estimator.device)
                job = setup.job(
                    eraser.label._replace(condition="guarded"),
                    eraser.reading,
                    eraser.partition,
                    estimator=estimator,
                    transform=Transform("erased", width, erased, eraser),
                )
                jobs.append(job.scoring({"val": job.scored["val"]}))
        return jobs


def _directions(targets: Targets) -> int:
    """How many directions of one vector the labels can take."""
    if targets.label_values is not None:
        return targets.outputs
    labels = len(targets.label_counts())
    return labels - 1 if targets.is_single_label else labels


def _learnt(eraser: Job) -> LearntEdit:
    return LearntEdit(eraser, "eraser", partial(eraser_in, site=eraser.label.site))


def _erased(site: Site, device: torch.device, eraser: Outcome, vectors: Tensor) -> Tensor:
    """On the device, even if the vectors are too many to be kept there."""
    return eraser_in(eraser, site).side_by_side(vectors.to(device).float())
