"""Linear probes as jobs. Those that read the same vectors, of any analysis, seed, fold or task, are
solved side by side: that is where a sweep's speed comes from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch

from probing import progress
from probing.core.features import ArrayFeatures
from probing.core.job import Estimator, Job, Predictor, Sample
from probing.core.objectives import Regression
from probing.core.scoring import Schema
from probing.core.splitter import Subset
from probing.core.targets import Targets
from probing.core.work import Outcome, Outcomes, Round, Workplace
from probing.estimators.linear.map import LinearMap
from probing.estimators.linear.problem import Labels, Problem, Solution
from probing.estimators.linear.rows import FeatureSource
from probing.estimators.linear.rows import sample as sample_of
from probing.estimators.linear.solver import solve
from probing.estimators.rounds import hold, in_rounds, rows_in_use
from probing.files.hashing import digest

_ROUND_NUMBERS = 2**30
"""Layers are pooled, solved and saved in rounds of about so many numbers."""
_SCALE_ROWS = 4096
"""So many rows are enough to measure the features' spread."""
_LOSSES: dict[str, Any] = {"softmax": "classes", "sigmoid": "labels", "mse": "values"}


@dataclass(frozen=True, eq=False)
class Linear(Estimator):
    """Logistic or ridge regression, at the minimum of its convex loss; or the classes' means."""

    name = "exact"
    schema: Schema
    l2: float | tuple[float, ...] | None
    """A value, a grid to choose from, or None for the default path."""
    balanced: bool
    by_means: bool
    standardize: bool
    device: torch.device

    @property
    def key(self) -> str:
        settings = self.l2, self.balanced, self.by_means, self.standardize
        return digest(self.name, self.schema, *settings)

    @classmethod
    def fit(cls, jobs: Sequence[Job], workplace: Workplace) -> Iterator[Round]:
        by_vectors: dict[object, list[Job]] = {}
        for job in jobs:
            vectors = job.fit.features.key, job.choose.features.key, _linear(job).standardize
            by_vectors.setdefault(vectors, []).append(job)
        for sharing in by_vectors.values():
            yield from _SharedVectors(sharing, workplace).rounds()

    def outcome(self, job: Job, solution: Solution) -> Outcome:
        others = solution.without_part
        weights_of = {other: self.weights(other) for other in set(others.values())}
        return Outcome(
            weights=self.weights(solution),
            merit=-(solution.val_loss or 0),
            converged=solution.converged,
            chosen={} if self.by_means else {"l2": solution.l2},
            without_part={part: weights_of[other] for part, other in others.items()},
        )

    def weights(self, solution: Solution) -> dict[str, torch.Tensor]:
        return dict(LinearMap.of(solution).state_dict())

    @torch.no_grad()
    def predict(
        self, predictors: Sequence[Predictor], outcomes: Outcomes, sample: Sample
    ) -> list[np.ndarray]:
        maps = [LinearMap.from_weights(outcomes[each.key].weights) for each in predictors]
        maps = [linear_map.to(self.device) for linear_map in maps]
        functions = [
            each.transform and each.transform.bind(lambda work: outcomes[work.key])
            for each in predictors
        ]
        readings = list(dict.fromkeys(each.reading.sources for each in predictors))
        sites = list(dict.fromkeys(site for sources in readings for site in sources))
        logits: list[list[torch.Tensor]] = [[] for _ in predictors]
        for block in sample.features.blocks(sites, sample.rows):
            joined = {
                sources: sample.features.side_by_side([block[s] for s in sources]).to(self.device)
                for sources in readings
            }
            for i, predictor in enumerate(predictors):
                vectors = joined[predictor.reading.sources]
                if function := functions[i]:
                    vectors = function(vectors)
                logits[i].append(maps[i](vectors))
        return [torch.cat(blocks).cpu().numpy() for blocks in logits]

    def problem(self, targets: Targets) -> Problem:
        """Fitting all of these targets, with nothing to choose on yet."""
        is_real = self.schema["loss"] == "mse"
        outputs = int(np.size(self.schema["mean"])) if is_real else len(self.schema["labels"])
        return Problem(
            _LOSSES[self.schema["loss"]],
            outputs,
            self.labels(targets),
            l2=self.l2,
            balanced=self.balanced,
            row_weights=targets.weights,
            by_means=self.by_means,
        )

    def labels(self, targets: Targets) -> Labels:
        """As the solver takes them. Real values are in the training set's standard units."""
        if self.schema["loss"] == "mse":
            regression = Regression(self.schema["mean"], self.schema["deviation"])
            return regression.standardize(targets.gold_rows()).numpy()
        return targets.labels if self.schema["loss"] == "sigmoid" else targets.labels.values


class _SharedVectors:
    """Jobs that fit on the same split's vectors, and choose on the same split's."""

    def __init__(self, jobs: Sequence[Job], workplace: Workplace) -> None:
        self._jobs = jobs
        self._workplace = workplace
        self._scaling = {job: _scaling_sample(job) for job in jobs}
        for_scales = [its_sample for its_sample in self._scaling.values() if its_sample]
        self._fit_rows = rows_in_use([*(job.fit for job in jobs), *for_scales])
        self._choose_rows = rows_in_use([job.choose for job in jobs])
        self._problems: dict[str, Problem] = {}

    def rounds(self) -> Iterator[Round]:
        rows = len(self._fit_rows) + len(self._choose_rows)
        tasks = ", ".join(dict.fromkeys(job.task for job in self._jobs))
        with progress.bar(f"Training {tasks}", len(self._jobs)) as advance:
            for mine, total in in_rounds(
                self._jobs, self._workplace.world, lambda width: _ROUND_NUMBERS // (width * rows)
            ):
                yield self._solve(mine) if mine else {}
                advance(total)

    def _solve(self, jobs: Sequence[Job]) -> dict[Job, Outcome]:
        first = jobs[0]
        train = hold(jobs, first.fit, self._fit_rows)
        val = train
        if not all(job.chooses_within for job in jobs):
            val = hold(jobs, first.choose, self._choose_rows)
        # A view is the vectors as a job's estimator sees them. Seeds share a view and a problem,
        # unless they draw its rows or labels.
        views: dict[object, dict[str, list[Job]]] = {}
        for job in jobs:
            view = views.setdefault((job.reading.sources, job.transform and job.transform.key), {})
            view.setdefault(self._pose(job), []).append(job)
        # The solver takes views of one width that all have the same problems.
        alike: dict[tuple[int, tuple[str, ...]], list[dict[str, list[Job]]]] = {}
        for view in views.values():
            alike.setdefault((self._source(view, train).width, tuple(view)), []).append(view)
        outcomes: dict[Job, Outcome] = {}
        for (_, problems), together in alike.items():
            solved = solve(
                [self._source(view, train) for view in together],
                [self._source(view, val) for view in together],
                [self._problems[problem] for problem in problems],
                _linear(first).standardize,
                _linear(first).device,
            )
            for view, solutions in zip(together, solved, strict=True):
                for its_jobs, solution in zip(view.values(), solutions, strict=True):
                    outcomes |= {job: _linear(job).outcome(job, solution) for job in its_jobs}
        return outcomes

    def _source(self, view: dict[str, list[Job]], held: ArrayFeatures) -> FeatureSource:
        job = next(iter(view.values()))[0]
        if job.transform is None:
            return FeatureSource(held, job.reading.sources)
        function = job.transform.bind(self._workplace.needed)
        return FeatureSource(held, job.reading.sources, function, job.transform.width)

    def _pose(self, job: Job) -> str:
        """Note the job's problem, in terms of the rows that are held, and return its key."""
        linear = _linear(job)
        scaling = self._scaling[job]
        rows_read = job.fit.key, job.choose.key, job.partition.parts, scaling and scaling.key
        key = digest(linear.key, *rows_read)
        if key in self._problems:
            return key
        problem = linear.problem(job.fit.split_targets.take(self._fit_rows))
        problem = replace(problem, rows=_places(job.fit.rows, self._fit_rows))
        if scaling:
            problem = replace(problem, scale_rows=self._fit_rows.searchsorted(scaling.rows))
        if job.chooses_within:
            problem = replace(problem, inner=self._fit_rows.searchsorted(job.choose.rows))
        else:
            targets = job.choose.split_targets.take(self._choose_rows)
            problem = replace(problem, val_row_weights=targets.weights)
            labels = linear.labels(targets)
            rows = _places(job.choose.rows, self._choose_rows)
            problem = replace(problem, val_labels=labels, val_rows=rows, val_parts=self._parts(job))
        self._problems[key] = problem
        return key

    def _parts(self, job: Job) -> np.ndarray | None:
        """The job's parts, for all the choosing rows that are held."""
        if job.parts is None:
            return None
        parts = np.full(len(self._choose_rows), -1)
        parts[self._choose_rows.searchsorted(job.choose.rows)] = job.parts
        return parts


def _linear(job: Job) -> Linear:
    return cast(Linear, job.estimator)


def _scaling_sample(job: Job) -> Sample | None:
    """For a small block of the online code: rows from all over the training set. A feature may
    hardly vary in the block, and on that scale would be enormous in the next. The code's receiver
    has every vector, and lacks only the labels."""
    training = job.partition.training
    if job.partition.share is None or len(job.fit.rows) >= _SCALE_ROWS:
        return None
    return job.sample(Subset(training.split, sample_of(np.sort(training.rows), _SCALE_ROWS)))


def _places(rows: np.ndarray, among: np.ndarray) -> np.ndarray | None:
    """None if they are all of them."""
    return None if len(rows) == len(among) else among.searchsorted(rows)
