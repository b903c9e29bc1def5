"""Does the model use what a probe finds? The concept is erased from every piece at a layer, and the
model's behaviour is measured, beside that under as many random directions (Elazar et al. 2021)."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, cast

from torch import Tensor

from probing.analyses.edits import EditAnalysis
from probing.analyses.measurements import Measure, Measurements
from probing.core.edit import AffineEdit, Edit
from probing.core.job import Job, Transform
from probing.core.site import Reading, Site
from probing.core.work import Label, Outcome, Outcomes, Work
from probing.errors import UserError
from probing.interventions.erasing import CONCEPT, Erasers, SavedEraser, control_name, eraser_in
from probing.interventions.passes import LearntEdit


class Erasure(EditAnalysis):
    def check(self) -> None:
        task = self.setup.task
        if task.pooling == "max":
            raise UserError(
                f"{task.name}: what is erased from each piece isn't erased from their maximum; "
                "set pool_type to mean, first or final"
            )
        super().check()

    def jobs(self) -> Iterator[Work]:
        yield from self._guarded
        yield from super().jobs()

    def edits(self) -> Iterator[tuple[Label, LearntEdit]]:
        seeds = self.setup.seeds
        for eraser in self._on_all_rows:
            site = eraser.label.site
            yield Label("erased", site, seeds[0]), _learnt(eraser, CONCEPT)
            for seed in seeds:
                yield Label("erased_control", site, seed), _learnt(eraser, control_name(seed))

    def describe(self, edit: Edit) -> dict[str, Any]:
        return {"rank": len(cast(AffineEdit, edit).reads)}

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
                edit, tap, encoder.model.config.model_type
            )
        return super().summarize(measurements) | {"erasers": list(measurements.erasers)}

    @cached_property
    def _erasers(self) -> list[Job]:
        """At each site: one that is fitted on all the training rows, and one for each fold."""
        setup = self.setup
        device = setup.recipe.placement.for_probes().device
        is_sentence = "spans" not in setup.task.schema
        estimator = Erasers(device, setup.seeds, whitens_pieces=is_sentence)
        readings = [Reading.at(site) for site in self.sites]
        jobs = setup.jobs("eraser", readings, setup.seeds[:1], estimator=estimator)
        return [job.scoring({}) for job in jobs]

    @property
    def _on_all_rows(self) -> list[Job]:
        return [job for job in self._erasers if not job.partition.fold]

    @cached_property
    def _guarded(self) -> list[Job]:
        """New linear probes on the erased vectors, which show that the concept is gone."""
        setup = self.setup
        jobs = []
        for eraser in self._erasers:
            if "val" in eraser.partition.scored:
                site = eraser.label.site
                width = eraser.fit.features.width(site)
                job = setup.job(
                    eraser.label._replace(condition="guarded"),
                    eraser.reading,
                    eraser.partition,
                    estimator=setup.linear,
                    transform=Transform("erased", width, partial(_erased, site), eraser),
                )
                jobs.append(job.scoring({"val": job.scored["val"]}))
        return jobs


def _learnt(eraser: Job, name: str) -> LearntEdit:
    return LearntEdit(eraser, name, partial(eraser_in, site=eraser.label.site, name=name))


def _erased(site: Site, eraser: Outcome, vectors: Tensor) -> Tensor:
    return eraser_in(eraser, site).side_by_side(vectors.float())
