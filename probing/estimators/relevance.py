"""Features in order of how much each, by itself, says of the labels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from probing.core.job import Job
from probing.core.moments import Moments
from probing.core.work import Outcome
from probing.estimators.from_moments import FromMoments, MomentsOf


class Relevance(FromMoments):
    """Its outcome's `order` has the features' numbers, the most relevant first."""

    @property
    def key(self) -> str:
        return "relevance"

    def outcomes(self, jobs: Sequence[Job], moments: MomentsOf) -> dict[Job, Outcome]:
        outcomes = {}
        for job in jobs:
            targets = job.fit.targets
            exclusive = targets.label_values is None and targets.is_single_label
            scores = relevance(*moments(job, full=False), exclusive=exclusive).cpu()
            order = scores.argsort(descending=True, stable=True)
            outcomes[job] = Outcome(weights={"order": order})
        return outcomes


def relevance(moments: Moments, stored: torch.dtype, *, exclusive: bool) -> Tensor:
    """For each feature, the share of its variance that lies between `exclusive` classes; otherwise
    its mean squared correlation with the labels or values."""
    if exclusive:
        squares = moments.cross.square() / moments.label_mean.clamp(min=1e-300)
    else:
        variances = moments.label_variance
        squares = moments.cross.square() / variances.clamp(min=1e-300) / len(variances)
    return torch.where(moments.varies(stored), squares.sum(dim=1) / moments.variance, 0)
