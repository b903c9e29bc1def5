"""Estimators that need only the moments of the vectors and their labels, and so one pass."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from probing.core.features import ArrayFeatures
from probing.core.job import Estimator, Job
from probing.core.moments import Moments, widest
from probing.core.work import Outcome, Round, Workplace
from probing.estimators.linear.rows import FeatureSource
from probing.estimators.rounds import hold, in_rounds, rows_in_use

_BLOCK = 4096
_ROUND_NUMBERS = 2**28


@dataclass(frozen=True, eq=False)
class FromMoments(Estimator):
    device: torch.device

    @abstractmethod
    def outcomes(self, jobs: Sequence[Job], moments: "MomentsOf") -> dict[Job, Outcome]:
        """For one round's jobs, which all have this estimator."""

    @classmethod
    def fit(cls, jobs: Sequence[Job], workplace: Workplace) -> Iterator[Round]:
        by_estimator: dict[Estimator, list[Job]] = {}
        for job in jobs:
            by_estimator.setdefault(job.estimator, []).append(job)
        for estimator, its_jobs in by_estimator.items():
            assert isinstance(estimator, FromMoments)
            yield from estimator._fit(its_jobs, workplace)

    def _fit(self, jobs: Sequence[Job], workplace: Workplace) -> Iterator[Round]:
        rows = rows_in_use([job.fit for job in jobs])

        def readings_at_once(width: int) -> int:
            return _ROUND_NUMBERS // (width * max(width, len(rows)))

        for mine, _ in in_rounds(jobs, workplace.world, readings_at_once):
            if not mine:
                yield {}
                continue
            held = hold(mine, mine[0].fit, rows)
            yield self.outcomes(mine, MomentsOf(held, rows, self.device))


@dataclass(frozen=True)
class MomentsOf:
    """Gives the moments of the rows that a job fits."""

    held: ArrayFeatures
    held_rows: np.ndarray
    device: torch.device

    def __call__(self, job: Job, *, full: bool) -> tuple[Moments, torch.dtype]:
        """With the type that the vectors are stored in."""
        source = FeatureSource(self.held, job.reading.sources)
        rows = self.held_rows.searchsorted(job.fit.rows)
        targets = job.fit.targets
        wide = widest(self.device)
        moments = Moments(full=full)
        weights = None
        if targets.weights is not None:
            weights = torch.from_numpy(targets.weights / targets.weights.mean())[:, None]
            weights = weights.to(wide).to(self.device)
        for start in range(0, len(rows), _BLOCK):
            vectors = source.read(rows[start : start + _BLOCK])
            gold = targets.gold_rows(start, start + _BLOCK)
            its_weights = None if weights is None else weights[start : start + _BLOCK]
            moments.add(
                vectors.to(self.device).to(wide), gold.to(wide).to(self.device), its_weights
            )
        return moments, vectors.dtype
