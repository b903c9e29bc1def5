"""Fitting the eraser of a task's labels at a site, and the eraser's file."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from probing.activations.chunk import Selection
from probing.core.edit import AffineEdit
from probing.core.job import Job
from probing.core.moments import Moments
from probing.core.site import Site, whole_sites
from probing.core.work import Outcome
from probing.encoder.towers import Tap
from probing.estimators.from_moments import FromMoments, MomentsOf
from probing.estimators.leace import Whitening
from probing.files import archive
from probing.files.hashing import derive_seed, digest
from probing.tasks.pooled import PooledFeatures

CONCEPT = "concept"
_CONTENT = "eraser"
_PIECES_AT_ONCE = 1024


def control_name(seed: int) -> str:
    return f"control {seed}"


def eraser_in(outcome: Outcome, site: Site, name: str = CONCEPT) -> AffineEdit:
    """The concept's eraser, or a control's, from an outcome of `Erasers`."""
    weights = outcome.weights
    centre = weights["centre"]
    maps = weights[f"{name} reads"], weights[f"{name} writes"]
    return AffineEdit(site, *maps, centre, torch.zeros_like(centre))


@dataclass(frozen=True, eq=False)
class Erasers(FromMoments):
    """LEACE for the labels, and for each seed a control that erases as many random directions."""

    seeds: Sequence[int]
    whitens_pieces: bool
    """Whether the whitening comes from all the training texts' pieces, and not from the targets'
    vectors. A few hundred sentence vectors say little of how the pieces vary, which are all
    edited."""

    @property
    def key(self) -> str:
        return digest("leace", self.seeds, self.whitens_pieces)

    def outcomes(self, jobs: Sequence[Job], moments: MomentsOf) -> dict[Job, Outcome]:
        of_pieces = self._piece_covariances(jobs) if self.whitens_pieces else {}
        return {job: self._outcome(job, moments, of_pieces) for job in jobs}

    def _outcome(self, job: Job, moments_of: MomentsOf, of_pieces: dict[Site, Tensor]) -> Outcome:
        """Where a target has several vectors, such as two spans', the labels' covariance with each
        of them is erased."""
        (site,) = job.reading.sources
        moments, _ = moments_of(job, full=not of_pieces)
        count = job.fit.features.parts
        width = job.fit.features.width(site) // count
        parts = [slice(part * width, (part + 1) * width) for part in range(count)]
        if of_pieces:
            covariance = of_pieces[site.whole][site.columns(width), site.columns(width)]
        else:
            joint = moments.covariance.cpu()
            covariance = torch.stack([joint[part, part] for part in parts]).mean(dim=0)
        whitening = Whitening(covariance)
        cross = moments.cross.cpu()
        maps = {CONCEPT: whitening.concept(torch.cat([cross[part] for part in parts], dim=1))}
        if not job.partition.fold:  # A fold's eraser serves only the probe that tests it.
            rank = len(maps[CONCEPT][0])
            for seed in self.seeds:
                drawn = whitening.random(rank, derive_seed("erasure", seed, site.name))
                maps[control_name(seed)] = drawn
        weights = {"centre": moments.mean.cpu().view(-1, width).mean(dim=0)}
        for name, (reads, writes) in maps.items():
            weights |= {f"{name} reads": reads, f"{name} writes": writes}
        return Outcome(weights=weights)

    def _piece_covariances(self, jobs: Sequence[Job]) -> dict[Site, Tensor]:
        """By whole site, over all the pieces of the training texts, from a pass that stores
        nothing. No label takes part."""
        features = cast(PooledFeatures, jobs[0].fit.features)
        activations = features.activations
        texts = features.examples.select(jobs[0].partition.training.rows).texts
        covariances: dict[Site, Tensor] = {}
        sites = whole_sites(job.reading.sources[0] for job in jobs)
        for _, of_one_width in groupby(sites, activations.encoder.width):
            together = tuple(of_one_width)
            moments = Moments(full=True)
            for block in activations.live(texts, Selection(None, together)):
                for pieces in block.split(_PIECES_AT_ONCE):
                    moments.add(pieces.to(self.device).transpose(0, 1).double())
            covariances |= dict(zip(together, moments.covariance.cpu(), strict=True))
        return covariances


@dataclass(frozen=True)
class SavedEraser:
    edit: AffineEdit
    """For the whole site, of which an erased head is a part."""
    tap: Tap
    """Where the model has that site. Its module is named from the model's body."""
    model_type: str

    def save(self, path: Path) -> None:
        state = {**vars(self.edit), "tap": self.tap, "model_type": self.model_type}
        archive.save(path, _CONTENT, state)

    @classmethod
    def load(cls, path: Path) -> "SavedEraser":
        state = archive.load(path, _CONTENT)
        tap = Tap(*state.pop("tap"))
        model_type = state.pop("model_type")
        return cls(AffineEdit(**state | {"site": Site(*state["site"])}), tap, model_type)
