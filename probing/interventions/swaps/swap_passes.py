"""Scoring a split's pairs: untouched, decoded, and under each swap.

All the jobs of a split share each batch's untouched pass, which also gives the sources' vectors.
The processes divide the batches, and the scores so far are kept in a checkpoint.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from probing import progress
from probing.core.work import Outcome, Round, Runner, Work, Workplace
from probing.files.hashing import digest
from probing.interventions.saver import Saver
from probing.interventions.swaps.answers import EMPTY
from probing.interventions.swaps.class_directions import decoded
from probing.interventions.swaps.das import random_units
from probing.interventions.swaps.swap_work import SwapWork, by_task
from probing.interventions.swaps.swapper import BASE, SRC, Opened, check_finite

logger = logging.getLogger(__name__)

_BATCH_SHARE = 4
"""A batch has this fraction of a pass's pieces. Its many swaps fill the passes that follow."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PassJob(SwapWork):
    """The untouched model. Its `outputs` are [pairs, 2]: the logit of the source's label minus that
    of the base's, and the same for the control's words."""

    split: str
    fitted: Work | None = None
    """The job that fits its probe or its directions, if it has any."""

    @property
    def name(self) -> str:
        return f"{self.split}_{self.label.name}"

    @cached_property
    def key(self) -> str:
        fitted = self.fitted and self.fitted.key
        return digest(self.name, self.swapper.key, self.swapper.digests[self.split], fitted)

    @property
    def runner(self) -> Runner:
        return score_pairs

    @property
    def needs(self) -> Sequence[Work]:
        return [self.fitted] if self.fitted else []


@dataclass(frozen=True, eq=False, kw_only=True)
class DecodingJob(PassJob):
    """Its `outputs` are [pairs, regions]: 1 where the probe gives the base's class, else 0. They
    are NaN where the region is empty, or has no probe."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SwapJob(PassJob):
    """Its `outputs` are [pairs, regions, 2]: how far the swap moves the untouched model's two. They
    are NaN where the pair has no swap."""

    is_random: bool = False


def score_pairs(jobs: Sequence[PassJob], workplace: Workplace) -> Iterator[Round]:
    for of_task in by_task(jobs):
        for split in dict.fromkeys(job.split for job in of_task):
            passes = _Passes([job for job in of_task if job.split == split], workplace)
            yield passes.run()
            workplace.world.on_rank_zero(passes.checkpoint.discard)


class _Passes:
    """Only rank 0 holds the outputs."""

    def __init__(self, jobs: Sequence[PassJob], workplace: Workplace) -> None:
        first = jobs[0]
        self._jobs = jobs
        self._world = workplace.world
        self._swapper = first.swapper
        _ = first.swapper.way
        self._questions = first.swapper.questions
        self._fitted = {job: workplace.needed(job.fitted) for job in jobs if job.fitted}
        self._sites = [*{x.label.site: None for x in jobs if isinstance(x, SwapJob | DecodingJob)}]
        of_split = self._questions.of_split[first.split]
        self._pairs, self._pair_of_row = np.unique(of_split, return_inverse=True)
        self._outputs = self._blank(len(self._pairs))
        self._is_done = np.zeros(len(self._pairs), bool)
        self.checkpoint = workplace.checkpoint(jobs, f"swaps-{first.split}")

    def run(self) -> dict[PassJob, Outcome]:
        world = self._world
        batches = world.on_rank_zero(self._remaining_batches)
        total = len(self._pairs)
        saver = Saver(self.checkpoint, world)
        title = f"Swapping {self._jobs[0].task}, {self._jobs[0].split}"
        with progress.bar(title, total, total - sum(map(len, batches))) as advance:
            for start in range(0, len(batches), world.size):
                turn = batches[start : start + world.size]
                mine = [
                    (pairs, self._swapper.within_memory(partial(self._score, pairs)))
                    for pairs in world.portion(turn)
                ]
                for share in world.gather(mine):
                    for pairs, outputs in share:
                        self._add(pairs, outputs)
                saver.offer(self._state)
                advance(sum(map(len, turn)))
        if world.rank != 0:
            return {}
        return {
            job: Outcome(weights={"outputs": torch.from_numpy(outputs[self._pair_of_row])})
            for job, outputs in zip(self._jobs, self._outputs, strict=True)
        }

    def _blank(self, pairs: int) -> list[np.ndarray]:
        """For each job."""
        regions = self._questions.regions
        shapes = {PassJob: (2,), DecodingJob: (regions,), SwapJob: (regions, 2)}
        return [np.full((pairs, *shapes[type(job)]), np.nan, np.float32) for job in self._jobs]

    def _add(self, pairs: np.ndarray, outputs: Sequence[np.ndarray]) -> None:
        places = self._pairs.searchsorted(pairs)
        for whole, part in zip(self._outputs, outputs, strict=True):
            whole[places] = part
        self._is_done[places] = True

    def _state(self) -> dict[str, Any]:
        outputs = zip(self._jobs, map(torch.from_numpy, self._outputs), strict=True)
        return {
            "done": torch.from_numpy(self._is_done),
            "outputs": {job.key: its_outputs for job, its_outputs in outputs},
        }

    def _remaining_batches(self) -> list[np.ndarray]:
        """After taking up what the checkpoint holds."""
        if state := self.checkpoint.read():
            self._is_done[:] = state["done"].numpy()
            self._outputs = [state["outputs"][job.key].numpy().copy() for job in self._jobs]
            logger.info("continuing from pair %d of %s", self._is_done.sum(), self.checkpoint)
        batches = self._divided(self._pairs)
        remaining = (x[~self._is_done[self._pairs.searchsorted(x)]] for x in batches)
        return [pairs for pairs in remaining if len(pairs)]

    def _divided(self, pairs: np.ndarray) -> list[np.ndarray]:
        return self._swapper.divided(pairs, self._swapper.pieces // _BATCH_SHARE)

    def _score(self, pairs: np.ndarray) -> list[np.ndarray]:
        """Each job's outputs. Once memory has run out, a batch has several parts."""
        parts = [self._score_at_once(part) for part in self._divided(pairs)]
        return [np.concatenate(of_job) for of_job in zip(*parts, strict=True)]

    @torch.no_grad()
    def _score_at_once(self, pairs: np.ndarray) -> list[np.ndarray]:
        opened = Opened(self._swapper, self._questions.texts[pairs], self._sites)
        before = _margins(opened.values(pairs))
        outputs = dict(zip(self._jobs, self._blank(len(pairs)), strict=True))
        for job in self._jobs:
            if isinstance(job, DecodingJob):
                self._decode(job, opened, pairs, outputs[job])
            elif not isinstance(job, SwapJob):
                outputs[job][:] = before
        swaps = [job for job in self._jobs if isinstance(job, SwapJob)]
        swaps.sort(key=lambda job: job.label.site.depth)
        for _, of_layer in groupby(swaps, lambda job: job.label.site.depth):
            cells = []
            edits = []
            for job in of_layer:
                for region in range(self._questions.regions):
                    places = np.flatnonzero(self._has_swap(job, region, pairs))
                    outputs[job][places, region] = 0
                    units = self._units(job, region, pairs[places])
                    edits.append(opened.swap(job.label.site, region, pairs[places], units))
                    cells.append(outputs[job][:, region])
            for turn in opened.in_turns(edits):
                after = _margins(opened.under([edits[place] for place in turn], pairs))
                for place, its_margins in zip(turn, after, strict=True):
                    cells[place] += its_margins - before
        return list(outputs.values())

    def _has_swap(self, job: SwapJob, region: int, pairs: np.ndarray) -> np.ndarray:
        has_swap = self._questions.has_swap[pairs, region]
        if job not in self._fitted:
            return has_swap
        is_known = self._fitted[job].weights["is_known"][region].numpy()
        if is_known.ndim:  # for each class
            is_known = is_known[self._questions.classes[pairs]].all(axis=1)
        return has_swap & is_known

    def _units(self, job: SwapJob, region: int, pairs: np.ndarray) -> Tensor | None:
        if job.is_random:
            return self._random_units[job][region]
        if job not in self._fitted:
            return None
        weights = self._fitted[job].weights
        if "units" in weights:
            return weights["units"][region]
        by_pair = weights["by_class"][region][torch.from_numpy(self._questions.classes[pairs])]
        # Where the classes don't differ this is 0, and so nothing is swapped.
        return normalize(by_pair[:, SRC] - by_pair[:, BASE], dim=1)

    @cached_property
    def _random_units(self) -> dict[SwapJob, Tensor]:
        width = self._swapper.model.encoder.width
        regions = self._questions.regions
        return {
            job: random_units(
                "swap", job.label.seed, job.label.site, regions, width(job.label.site)
            )
            for job in self._jobs
            if isinstance(job, SwapJob) and job.is_random
        }

    def _decode(
        self, job: DecodingJob, opened: Opened, pairs: np.ndarray, outputs: np.ndarray
    ) -> None:
        probe = self._fitted[job]
        ends = self._questions.ends[pairs, BASE]
        has_probe = probe.weights["is_known"].any(dim=1).numpy()
        places, regions = np.nonzero((ends != EMPTY) & has_probe)
        if not len(places):
            return
        vectors = opened.at(job.label.site, pairs[places], ends[places, regions]).cpu()
        for region in np.unique(regions).tolist():
            is_here = regions == region
            classes = decoded(probe, region, vectors[torch.from_numpy(is_here)]).numpy()
            gold = self._questions.classes[pairs[places[is_here]], BASE]
            outputs[places[is_here], region] = classes == gold


def _margins(logits: Tensor) -> np.ndarray:
    """From [..., ANSWERS] to [..., 2]."""
    return check_finite((logits[..., 1::2] - logits[..., ::2]).cpu().numpy())
