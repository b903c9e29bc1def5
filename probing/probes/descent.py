"""The solver `sgd`: gradient descent on a task's own head, which may learn how to pool.

The probes of one series, of all layers, seeds and grid points, share each batch. Yet each has its
own optimizer and early stopping, and ends as it would alone.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import cast

import numpy as np
from torch import Tensor

from probing.core.job import Estimator, Job, Predictor, Sample
from probing.core.site import Site
from probing.core.splitter import Subset
from probing.core.work import Outcome, Outcomes, Round, Workplace
from probing.encoder.task_module import ProbeSet
from probing.encoder.view import Scales
from probing.errors import ProbingError
from probing.files.hashing import digest
from probing.notice_table import Notice
from probing.probes.head_features import HeadFeatures, HeadFeed
from probing.probes.heads import Probe
from probing.probes.recipe import Recipe, outcome_of
from probing.probes.saved import SavedProbe
from probing.probes.stacked import Stacks, can_stack
from probing.training.checkpoints import Checkpoints
from probing.training.evaluation import outputs_of_all
from probing.training.learner import Learner
from probing.training.schedule import Schedule, plan_schedule
from probing.training.stream import Stream, steps_per_epoch
from probing.training.trainer import train

MAIN_SERIES = "probes"
"""The series of the plain probes."""
_CODING_STEPS = 200
_CODING_VALIDATIONS = 10
_CODING_VAL_TEXTS = 500

Grids = Mapping[Job, Sequence[tuple[float, float]]]
"""For each of this process's probes, the pairs of `lr` and `l2` to try."""


@dataclass(frozen=True, eq=False)
class GradientDescent(Estimator):
    name = "sgd"
    makes_probes = True
    recipe: Recipe

    @cached_property
    def key(self) -> str:
        return self.recipe.key

    @classmethod
    def fit(cls, jobs: Sequence[Job], workplace: Workplace) -> Iterator[Round]:
        by_series: dict[tuple[Estimator, str], list[Job]] = {}
        rows_seen: dict[tuple[Estimator, str, int], list[str]] = {}
        for job in jobs:
            name = job.series or job.label.kind
            if job.partition.fold:
                name += f"-fold{job.partition.fold}"
            # Within a series a seed has one stream of batches, so other rows get another series.
            seen = rows_seen.setdefault((job.estimator, name, job.label.seed), [])
            if (rows := digest(job.fit.key, job.choose.key, job.partition.parts)) not in seen:
                seen.append(rows)
            if number := seen.index(rows):
                name += f"-{number}"
            by_series.setdefault((job.estimator, name), []).append(job)
        for (estimator, name), together in by_series.items():
            yield from _Series(cast(GradientDescent, estimator).recipe, name, together, workplace)

    def predict(
        self, predictors: Sequence[Predictor], outcomes: Outcomes, sample: Sample
    ) -> list[np.ndarray]:
        placement = self.recipe.placement
        modules = []
        for predictor in predictors:
            probe = self.recipe.build(predictor.reading, predictor.label.seed, None, frozen=True)
            cast(SavedProbe, outcomes[predictor.key]).restore(probe)
            modules.append(placement.for_probes().wrap(ProbeSet([probe], None)))
        feed = _feed(sample, predictors)
        batches = feed.scoring_batches(self.recipe.training)
        outputs = outputs_of_all(modules, feed, batches, placement.world)
        return placement.world.on_rank_zero(lambda: outputs)


@dataclass
class _Series:
    """Jobs that are trained together, and that the processes divide."""

    recipe: Recipe
    name: str
    jobs: Sequence[Job]
    workplace: Workplace

    def __iter__(self) -> Iterator[Round]:
        recipe = self.recipe
        rates = recipe.solving.lr_grid or [recipe.training.lr or self._schedule.default_lr]
        grid = list(product(rates, recipe.solving.l2_grid or [recipe.training.l2 or 0.0]))
        grids: Grids = dict.fromkeys(self.workplace.world.portion(self.jobs), grid)
        if self.jobs[0].chooses_within and len(grid) > 1:
            # The rows that choose are left out while they do, and all are then fitted.
            checkpoints = self._checkpoints(f"{self.name}-grid")
            tried = self._descend(grids, checkpoints, is_choosing=True)
            checkpoints.discard()
            grids = {job: [(best.chosen["lr"], best.chosen["l2"])] for job, best in tried.items()}
        checkpoints = self._checkpoints(self.name)
        yield self._descend(grids, checkpoints, is_choosing=False)
        checkpoints.discard()

    @cached_property
    def _schedule(self) -> Schedule:
        """From the size of the whole training set, whatever part of it a job fits."""
        first = self.jobs[0]
        training = _feed(first.sample(first.partition.training), self.jobs)
        steps = steps_per_epoch(training, self.recipe.training)
        defaults = self.recipe.task.training_defaults(training.examples.count() / steps)
        schedule = plan_schedule(self.recipe.training, steps, defaults)
        return _shortened(schedule, share) if (share := first.partition.share) else schedule

    def _checkpoints(self, name: str) -> Checkpoints:
        return Checkpoints.of(self.workplace.checkpoint(self.jobs, name), self.workplace.world)

    def _descend(
        self, grids: Grids, checkpoints: Checkpoints, *, is_choosing: bool
    ) -> dict[Job, Outcome]:
        recipe = self.recipe
        first = self.jobs[0]
        settings = recipe.training
        if first.partition.share:
            settings = settings.model_copy(update={"val_data_limit": _CODING_VAL_TEXTS})
        by_loss = bool(first.partition.share) or first.chooses_within or recipe.task.stops_by_loss
        placement = recipe.placement.for_probes()
        rivals: dict[Job, dict[Learner, Probe]] = {job: {} for job in grids}
        streams = []
        scales: Scales | None = None
        for seed in dict.fromkeys(job.label.seed for job in self.jobs):
            jobs = [job for job in self.jobs if job.label.seed == seed]
            fit = _without_choosing_rows(jobs[0]) if is_choosing else jobs[0].fit
            if scales is None or first.partition.fold:
                scales = self._scales(fit)
            probes: dict[Learner, Probe] = {}
            for job in (job for job in jobs if job in grids):
                has_rivals = len(grids[job]) > 1
                for rate, l2 in grids[job]:
                    probe = cast(Probe, recipe.untrained(job.label, job.reading, None, frozen=True))
                    probe.view.fit(scales)
                    name = f"{job.name}_lr{rate:g}_l2{l2:g}" if has_rivals else job.name
                    point = settings.model_copy(update={"lr": rate, "l2": l2})
                    module = ProbeSet([probe], None)
                    learner = Learner(name, module, point, self._schedule, placement, has_rivals)
                    rivals[job][learner] = probes[learner] = probe
            feeds = _feed(fit, jobs), _feed(jobs[0].choose, jobs)
            stacks = Stacks(probes, placement) if all(map(can_stack, probes.values())) else None
            stream = Stream(*feeds, settings, seed, [*probes], by_loss=by_loss, stacks=stacks)
            stream.val_parts = _feeds_of_parts(jobs, stream.val.sample(settings.val_data_limit))
            streams.append(stream)
        title = first.task if self.name == MAIN_SERIES else f"{first.task} {self.name}"
        train(title, streams, lambda _: streams, self._schedule, checkpoints, recipe.log)
        return {job: self._best(job, its_rivals) for job, its_rivals in rivals.items()}

    def _scales(self, fit: Sample) -> Scales:
        """They are of inputs alone, so the online code's receiver has them too: they come from the
        whole training set, unless that holds a fold which is scored."""
        if not self.recipe.view.standardize:
            return {}
        first = self.jobs[0]
        seen = fit if first.partition.fold else first.sample(first.partition.training)
        return _feed(seen, self.jobs).scales()

    def _best(self, job: Job, rivals: Mapping[Learner, Probe]) -> SavedProbe:
        best = max(rivals, key=lambda rival: rival.stopping.merit)
        if not best.stopping.best_step:
            raise ProbingError(
                f"{job.task}: {job.name} diverged at every grid point; lower the rates"
            )
        notices = tuple(
            f"{job.task}: {Notice.DIVERGED(name=rival.name)}"
            for rival in rivals
            if rival.stopping.stopped == "divergence"
        )
        without_part = _chosen_without_parts(rivals, best)
        outcome = replace(
            outcome_of(rivals[best], best), notices=notices, without_part=without_part
        )
        features = cast(HeadFeatures, job.fit.features)
        return self.recipe.pack(
            job.label, job.reading, outcome, features.encoder, fingerprint=features.fingerprint
        )


def _feed(sample: Sample, readers: Sequence[Predictor]) -> HeadFeed:
    sites: dict[Site, None] = {}
    for reader in readers:
        sites |= dict.fromkeys(reader.reading.sources)
    features = cast(HeadFeatures, sample.features)
    return features.feed(list(sites), sample.split_targets, sample.rows)


def _feeds_of_parts(jobs: Sequence[Job], texts: np.ndarray) -> dict[int, HeadFeed]:
    """By part, the jobs' choosing rows in some of their texts. A text may have several parts."""
    job = jobs[0]
    if job.partition.parts is None:
        return {}
    places = job.choose.targets.rows_of(texts)
    rows = job.choose.rows[places]
    parts = job.partition.parts[places]
    return {
        part: _feed(job.sample(Subset(job.choose.subset.split, rows[parts == part])), jobs)
        for part in np.unique(parts).tolist()
    }


def _chosen_without_parts(
    rivals: Mapping[Learner, Probe], best: Learner
) -> dict[int, dict[str, Tensor]]:
    """For each part without which another grid point or step is the best: the weights there."""
    weights_at: dict[tuple[Learner, int], dict[str, Tensor]] = {}
    chosen = {}
    for part in best.without_part:
        merits = {rival: rival.without_part[part].merit for rival in rivals if rival.without_part}
        winner = max(merits, key=merits.__getitem__)
        moment = winner, winner.without_part[part].best_step
        if moment == (best, best.stopping.best_step):
            continue
        if moment not in weights_at:
            winner.restore_best_without(part)
            weights = rivals[winner].own_weights()
            weights_at[moment] = {name: each.to("cpu", copy=True) for name, each in weights.items()}
            winner.restore_best()
        chosen[part] = weights_at[moment]
    return chosen


def _without_choosing_rows(job: Job) -> Sample:
    rest = job.fit.rows[~np.isin(job.fit.rows, job.choose.rows)]
    return job.sample(Subset(job.fit.subset.split, rest)) if len(rest) else job.fit


def _shortened(full: Schedule, share: float) -> Schedule:
    """For a share of the data: twice that share of the steps, and validations often enough to
    catch the probe before it grows overconfident."""
    steps = min(full.steps, max(_CODING_STEPS, math.ceil(2 * share * full.steps)))
    interval = min(full.val_interval, math.ceil(steps / _CODING_VALIDATIONS))
    return replace(
        full, steps=steps, val_interval=interval, warmup=full.warmup * steps // full.steps
    )
