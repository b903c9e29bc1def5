"""Distributed alignment search (Geiger et al. 2024): a direction is learnt so that its swap gives
the source's label.

Each step trains the directions of all the sites and regions, whose reruns share one rising batch.
Under torchrun the processes divide them, and all take the same step with the summed gradients.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from probing import progress
from probing.core.site import Site
from probing.core.splitter import Subset
from probing.core.work import Outcome, Round, Runner, Workplace
from probing.files.hashing import derive_seed, digest
from probing.interventions.saver import Saver
from probing.interventions.swaps.swap_work import SwapWork, by_task
from probing.interventions.swaps.swapper import (
    ANSWERS,
    CONTROL_ANSWER,
    SRC_ANSWER,
    Opened,
    check_finite,
    in_parts,
)

logger = logging.getLogger(__name__)

_PAIRS_IN_A_STEP = 4
_WARM_UP = 0.1
_PIECES_PER_SOFTMAX = 2
"""An answer's logits for the whole vocabulary take about the memory of so many pieces."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DasJob(SwapWork):
    """Its outcome has `units`, [regions, width], and `is_known`, [regions]."""

    fit: Subset
    steps: int
    lr: float
    is_control: bool

    @cached_property
    def key(self) -> str:
        data = self.swapper.digests["train"], self.fit.key
        return digest(self.name, self.swapper.key, *data, self.steps, self.lr)

    @property
    def runner(self) -> Runner:
        return learn_directions


def random_units(purpose: str, seed: int, site: Site, regions: int, width: int) -> Tensor:
    """[regions, width]."""
    random = np.random.default_rng(derive_seed(purpose, seed, site.name))
    return normalize(torch.from_numpy(random.standard_normal((regions, width))).float(), dim=1)


def learn_directions(jobs: Sequence[DasJob], workplace: Workplace) -> Iterator[Round]:
    for of_task in by_task(jobs):
        for seed in dict.fromkeys(job.label.seed for job in of_task):
            search = _Search([job for job in of_task if job.label.seed == seed], workplace)
            yield search.run()
            workplace.world.on_rank_zero(search.checkpoint.discard)


class _Search:
    def __init__(self, jobs: Sequence[DasJob], workplace: Workplace) -> None:
        first = jobs[0]
        self._jobs = jobs
        self._world = workplace.world
        self._swapper = swapper = first.swapper
        _ = swapper.way
        self._regions = swapper.questions.regions
        self._sites = list(dict.fromkeys(job.label.site for job in jobs))
        self._batches = _batches(first)
        self._weights = [
            swapper.model.placement.send(self._start(job)).requires_grad_() for job in jobs
        ]
        self._optimizer = torch.optim.Adam(self._weights, first.lr)
        self._open: dict[tuple[int, int], Opened] = {}
        """The latest untouched pass, by the first and the last step whose pairs it has."""
        self.checkpoint = workplace.checkpoint(jobs, f"das-seed{first.label.seed}")

    def run(self) -> dict[DasJob, Outcome]:
        first = self._jobs[0]
        done = self._restore(self._world.on_rank_zero(self.checkpoint.read))
        saver = Saver(self.checkpoint, self._world)
        with progress.bar(f"Learning directions for {first.task}", first.steps, done) as advance:
            for step in range(done, first.steps):
                self._swapper.within_memory(partial(self._find_gradients, step))
                self._sum_gradients()
                self._optimizer.param_groups[0]["lr"] = first.lr * _rate(step, first.steps)
                self._optimizer.step()
                saver.offer(partial(self._state, step + 1))
                advance(1)
        self._open.clear()
        if self._world.rank != 0:
            return {}
        has_swap = self._swapper.questions.has_swap[self._batches.ravel()].any(axis=0)
        outcomes = {}
        for job, weight in zip(self._jobs, self._weights, strict=True):
            units = normalize(weight.detach().cpu(), dim=1)
            check_finite(units.numpy())
            outcomes[job] = Outcome(weights={"units": units, "is_known": torch.tensor(has_swap)})
        return outcomes

    def _start(self, job: DasJob) -> Tensor:
        """A direction and its control start alike."""
        width = self._swapper.model.encoder.width(job.label.site)
        return random_units("das", job.label.seed, job.label.site, self._regions, width)

    @torch.enable_grad()
    def _find_gradients(self, step: int) -> None:
        """Of the cross-entropy of the source's label, for this process's directions."""
        opened = self._opened(step)
        pairs, counts = np.unique(self._batches[step], return_counts=True)
        swaps = []
        for job, weight in zip(self._jobs, self._weights, strict=True):
            weight.grad = torch.zeros_like(weight)
            for region in range(self._regions):
                edit = opened.swap(job.label.site, region, pairs, normalize(weight[region], dim=0))
                if len(edit.questions):
                    swaps.append((edit, CONTROL_ANSWER if job.is_control else SRC_ANSWER))
        mine = self._world.portion(sorted(swaps, key=lambda swap: swap[1]))
        edits = [edit for edit, _ in mine]
        shares = np.zeros((len(mine), len(pairs), ANSWERS), np.float32)
        for place, (_, answer) in enumerate(mine):
            shares[place, :, answer] = counts / counts.sum()
        for turn in opened.in_turns(edits, _PIECES_PER_SOFTMAX):
            log_probabilities = opened.under([edits[place] for place in turn], pairs)
            loss = -(log_probabilities * self._swapper.send(shares[turn], log_probabilities)).sum()
            if loss.requires_grad:
                loss.backward()

    def _opened(self, step: int) -> Opened:
        """Several steps share an untouched pass: the same ones, wherever the search began."""
        swapper = self._swapper
        sizes = swapper.questions.cloze.ids.lengths[self._batches].sum(axis=1)
        steps = next(part for part in in_parts(sizes, swapper.pieces // 2) if part[-1] >= step)
        name = int(steps[0]), int(steps[-1])
        if name not in self._open:
            self._open.clear()
            texts = swapper.questions.texts[self._batches[steps]]
            self._open[name] = Opened(swapper, texts, self._sites, normalised=True)
        return self._open[name]

    def _sum_gradients(self) -> None:
        if self._world.size == 1:
            return
        gradients: list[Any] = [weight.grad for weight in self._weights]
        total = self._world.add(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, part in zip(
            gradients, total.split([x.numel() for x in gradients]), strict=True
        ):
            gradient.copy_(part.view_as(gradient))

    def _state(self, steps: int) -> dict[str, Any]:
        jobs = {
            job.key: [weight.detach(), self._optimizer.state[weight]]
            for job, weight in zip(self._jobs, self._weights, strict=True)
        }
        return {"steps": steps, "jobs": jobs}

    @torch.no_grad()
    def _restore(self, state: dict[str, Any] | None) -> int:
        """Returns how many steps are done."""
        if state is None:
            return 0
        moments = {}
        for number, job in enumerate(self._jobs):
            weight, its_moments = state["jobs"][job.key]
            self._weights[number].copy_(weight)
            moments[number] = {name: tensor.clone() for name, tensor in its_moments.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        logger.info("continuing from step %d of %s", state["steps"], self.checkpoint)
        return state["steps"]


def _batches(job: DasJob) -> np.ndarray:
    """[steps, pairs]: their numbers. The rows are shuffled for each pass over them, and a pair's
    mirror follows it."""
    pairs = job.swapper.questions.of_split["train"][job.fit.rows]
    keys = job.swapper.splits["train"].text_keys()[job.fit.rows]
    # A pair that is listed many times mustn't fill many steps in a row, so each time counts apart.
    times: Counter[int] = Counter()
    numbers: dict[tuple[bytes, int], int] = {}
    groups = []
    for pair, key in zip(pairs.tolist(), keys.tolist(), strict=True):
        times[pair] += 1
        groups.append(numbers.setdefault((key, times[pair]), len(numbers)))
    random = np.random.default_rng(derive_seed("das order", job.label.seed))
    needed = job.steps * _PAIRS_IN_A_STEP
    passes = [
        pairs[np.argsort(random.permutation(len(numbers))[groups], kind="stable")]
        for _ in range(-(-needed // len(pairs)))
    ]
    return np.concatenate(passes)[:needed].reshape(job.steps, _PAIRS_IN_A_STEP)


def _rate(step: int, steps: int) -> float:
    """The share of the peak: it rises from 0, and then falls to 0."""
    warm_up = int(_WARM_UP * steps)
    return step / warm_up if step < warm_up else (steps - step) / (steps - warm_up)
