"""What steering adds: a direction, as long as the gap between the class means along a probe's."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from probing.core.edit import AffineEdit
from probing.core.job import Job
from probing.core.site import Site
from probing.core.work import Outcome
from probing.estimators.from_moments import FromMoments, MomentsOf
from probing.estimators.linear.map import raw_map
from probing.files.hashing import digest


@dataclass(frozen=True, eq=False)
class MeanGaps(FromMoments):
    """The mean vector of the rows that have a label, less that of the others."""

    label: int

    @property
    def key(self) -> str:
        return digest("gap between means", self.label)

    def outcomes(self, jobs: Sequence[Job], moments: MomentsOf) -> dict[Job, Outcome]:
        outcomes = {}
        for job in jobs:
            own, _ = moments(job, full=False)
            # For a label of 0 and 1 the gap is the slope. A fold may hold all the rows of a class.
            variance = own.label_variance[self.label].clamp(min=1e-12)
            outcomes[job] = Outcome(weights={"gap": (own.cross[:, self.label] / variance).cpu()})
        return outcomes


@dataclass(frozen=True)
class Shift:
    """Makes an edit from the outcomes of a linear probe and of its `MeanGaps`."""

    site: Site
    terms: tuple[str, ...]
    """What the probe's classifier reads, as `raw_map` takes it."""
    label: int
    """The class that a positive strength steers towards."""
    is_binary: bool
    strength: float
    seed: int | None = None
    """For a control, which goes as far in a random direction."""

    def __call__(self, probe: Outcome, means: Outcome) -> AffineEdit:
        weight, _ = raw_map(probe.weights, self.terms)
        towards = (
            weight[self.label] - weight[1 - self.label] if self.is_binary else weight[self.label]
        )
        direction = _unit(towards.cpu())
        gap = (means.weights["gap"].double() @ direction).abs()
        if self.seed is not None:
            generator = torch.Generator().manual_seed(self.seed)
            direction = _unit(torch.randn(len(direction), generator=generator, dtype=torch.float64))
        return AffineEdit.steering(self.site, self.strength * gap * direction)


def _unit(vector: Tensor) -> Tensor:
    """A probe on constant vectors has no direction, and this stays 0."""
    return torch.nn.functional.normalize(vector, dim=0, eps=1e-300)
