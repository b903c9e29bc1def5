"""Fitting the eraser of a task's labels at a site, and the eraser's file."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import cast

import numpy as np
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
from probing.files.hashing import digest
from probing.tasks.pooled import PooledFeatures

_CONTENT = "eraser"
_PIECES_AT_ONCE = 1024


def eraser_in(outcome: Outcome, site: Site) -> AffineEdit:
    """From an outcome of `Erasers`."""
    weights = outcome.weights
    centre = weights["centre"]
    return AffineEdit(site, weights["reads"], weights["writes"], centre, torch.zeros_like(centre))


def erases_everything(outcome: Outcome) -> bool:
    """Whether the eraser removes every direction in which the training vectors vary."""
    return 0 < len(outcome.weights["reads"]) == int(outcome.weights["varying"])


@dataclass(frozen=True, eq=False)
class Erasers(FromMoments):
    """LEACE for each job's labels."""

    whitens_pieces: bool
    """Whether the whitening comes from all the training texts' pieces, and not from the targets'
    vectors. A few hundred sentence vectors say little of how the pieces vary, which are all
    edited."""
    spares_first: bool
    """Whether each text's first piece is left out of that."""

    @property
    def key(self) -> str:
        return digest("leace", self.whitens_pieces, self.spares_first)

    def outcomes(self, jobs: Sequence[Job], moments: MomentsOf) -> dict[Job, Outcome]:
        of_pieces = self._piece_covariances(jobs) if self.whitens_pieces else {}
        # A concept and its controls differ only in their labels, so they share a whitening.
        sharing: dict[object, list[Job]] = {}
        for job in jobs:
            rows = None if of_pieces else job.partition.fit.key
            sharing.setdefault((job.reading.sources, rows), []).append(job)
        outcomes = {}
        for first, *others in sharing.values():
            first_moments, _ = moments(first, full=not of_pieces)
            whitening = Whitening(_covariance(first, first_moments, of_pieces))
            outcomes[first] = _outcome(first, first_moments, whitening)
            for job in others:
                outcomes[job] = _outcome(job, moments(job, full=False)[0], whitening)
        return outcomes

    def _piece_covariances(self, jobs: Sequence[Job]) -> dict[Site, Tensor]:
        """By whole site, over the pieces of the training texts, from a pass that stores nothing. No
        label takes part."""
        features = cast(PooledFeatures, jobs[0].fit.features)
        activations = features.activations
        texts = features.examples.select(jobs[0].partition.training.rows).texts
        covariances: dict[Site, Tensor] = {}
        sites = whole_sites(job.reading.sources[0] for job in jobs)
        for _, of_one_width in groupby(sites, activations.encoder.width):
            together = tuple(of_one_width)
            moments = Moments(full=True)
            for rows, block in activations.live(texts, Selection(None, together)):
                used = block[self._used_pieces(texts.lengths[rows])]
                for start in range(0, len(used), _PIECES_AT_ONCE):
                    pieces = used[start : start + _PIECES_AT_ONCE]
                    moments.add(pieces.to(self.device).transpose(0, 1).double())
            covariances |= dict(zip(together, moments.covariance.cpu(), strict=True))
        return covariances

    def _used_pieces(self, lengths: np.ndarray) -> Tensor:
        """A boolean for each piece of texts of those lengths."""
        is_used = np.ones(lengths.sum(), bool)
        is_used[np.cumsum(lengths) - lengths] = not self.spares_first
        return torch.from_numpy(is_used)


def _covariance(job: Job, moments: Moments, of_pieces: dict[Site, Tensor]) -> Tensor:
    """Of one vector at the job's site. A target may have several side by side, such as two
    spans'."""
    (site,) = job.reading.sources
    count = job.fit.features.parts
    width = job.fit.features.width(site) // count
    if of_pieces:
        columns = site.columns(width)
        return of_pieces[site.whole][columns, columns].to(moments.mean.device)
    joint = moments.covariance
    parts = [slice(part * width, (part + 1) * width) for part in range(count)]
    return torch.stack([joint[part, part] for part in parts]).mean(dim=0)


def _outcome(job: Job, moments: Moments, whitening: Whitening) -> Outcome:
    """Where a target has several vectors, the labels' covariance with each of them is erased."""
    count = job.fit.features.parts
    cross = moments.cross
    if job.fit.split_targets.label_values is not None:
        # In standard units, so that the values' own don't decide what counts as a direction.
        deviation = moments.label_variance.sqrt()
        cross = cross / deviation.where(deviation > 0, 1.0)
    reads, writes = whitening.concept(torch.cat(cross.chunk(count), dim=1))
    centre = moments.mean.view(count, -1).mean(dim=0)
    maps = {"reads": reads.cpu(), "writes": writes.cpu(), "centre": centre.cpu()}
    return Outcome(weights=maps | {"varying": torch.tensor(whitening.rank)})


@dataclass(frozen=True)
class SavedEraser:
    edit: AffineEdit
    """For the whole site, of which an erased head is a part."""
    tap: Tap
    """Where the model has that site. Its module is named from the model's body."""
    model_type: str
    spares_first: bool
    """Whether it leaves each text's first position alone."""
    positions: str
    """The run's setting."""

    def save(self, path: Path) -> None:
        state = {**vars(self.edit), "tap": self.tap, "model_type": self.model_type}
        state |= {"spares_first": self.spares_first, "positions": self.positions}
        archive.save(path, _CONTENT, state)

    @classmethod
    def load(cls, path: Path) -> "SavedEraser":
        state = archive.load(path, _CONTENT)
        tap = Tap(*state.pop("tap"))
        model_type = state.pop("model_type")
        spares_first = state.pop("spares_first")
        positions = state.pop("positions")
        edit = AffineEdit(**state | {"site": Site(*state["site"])})
        return cls(edit, tap, model_type, spares_first, positions)
