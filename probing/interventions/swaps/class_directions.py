"""The directions that follow from the classes' vectors: a probe's weights, and the means.

An outcome has `by_class`, [regions, classes, width]. A pair's direction is the difference between
its two classes' rows. `is_known`, [regions, classes], says which of them the training texts have.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from probing import progress
from probing.core.features import ArrayFeatures
from probing.core.site import Site
from probing.core.splitter import Subset
from probing.core.work import Outcome, Round, Runner, Workplace
from probing.core.world import World
from probing.estimators.linear import Problem, Solution, solve
from probing.estimators.linear.logistic import TIGHT
from probing.estimators.linear.rows import FeatureSource
from probing.files.hashing import digest
from probing.interventions.swaps.answers import EMPTY
from probing.interventions.swaps.swap_work import SwapWork, by_task
from probing.interventions.swaps.swapper import BASE, SRC, Opened, Swapper, check_finite, in_parts

_ROUND_NUMBERS = 2**28
"""Sites are read, fitted and saved in rounds of about so many numbers."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MeansJob(SwapWork):
    fit: Subset
    classes: int

    @cached_property
    def key(self) -> str:
        return digest(self.name, self.swapper.key, self.swapper.digests["train"], self.fit.key)

    @property
    def runner(self) -> Runner:
        return fit_directions


@dataclass(frozen=True, eq=False, kw_only=True)
class ProbeJob(MeansJob):
    """Its logits at a region are `(x - mean) @ by_class.T + bias`."""

    choose: Subset
    """The part of `fit` on which the penalty is chosen, so that no scored pair has a say in it."""
    l2: float | None
    standardize: bool

    @cached_property
    def key(self) -> str:
        return digest(super().key, self.choose.key, self.l2, self.standardize)


def fit_directions(jobs: Sequence[MeansJob], workplace: Workplace) -> Iterator[Round]:
    world = workplace.world
    for together in by_task(jobs):
        texts = _TrainingTexts(together[0].swapper, together[0].fit)
        sites = list(dict.fromkeys(job.label.site for job in together))
        widths = np.array(list(map(together[0].swapper.model.encoder.width, sites)))
        with progress.bar(f"Fitting {together[0].task}", len(sites)) as advance:
            for part in in_parts(widths * texts.count, _ROUND_NUMBERS):
                in_round = [sites[place] for place in part]
                vectors = texts.vectors(in_round, world)
                mine = world.portion(in_round)
                yield _fit([job for job in together if job.label.site in mine], texts, vectors)
                advance(len(in_round))


class _TrainingTexts:
    """Each training pair's base; and its source too, unless its mirror has that as a base. So it
    doesn't matter whether the user wrote the mirrors out."""

    def __init__(self, swapper: Swapper, fit: Subset) -> None:
        self._swapper = swapper
        questions = swapper.questions
        keys = [tuple(both) for both in swapper.splits["train"].texts[fit.rows].tolist()]
        listed = {*keys}
        lacks_mirror = np.array([both[::-1] not in listed for both in keys])
        self.rows = np.append(fit.rows, fit.rows[lacks_mirror])
        """For each text, its pair's row in the split."""
        sides = np.where(np.arange(len(self.rows)) < len(fit.rows), BASE, SRC)
        pairs = questions.of_split["train"][self.rows]
        self.classes = questions.classes[pairs, sides]
        ends = questions.ends[pairs, sides]
        self.has_region = ends != EMPTY
        """[texts, regions]."""
        # Pieces that must have one vector get the very same: rounding would differ by batch.
        spots = questions.spots[pairs, sides][self.has_region]
        _, firsts, places = np.unique(spots, return_index=True, return_inverse=True)
        self.places = np.zeros_like(ends)
        """[texts, regions]: rows of the `vectors`."""
        self.places[self.has_region] = places
        self.count = len(firsts)
        owners = np.nonzero(self.has_region)[0]
        self._questions = questions.texts[pairs, sides][owners[firsts]]
        self._positions = ends[self.has_region][firsts]

    def vectors(self, sites: Sequence[Site], world: World) -> dict[Site, Tensor]:
        """The processes divide the texts, and each gets all the vectors."""
        swapper = self._swapper
        _ = swapper.way
        vectors = {x: torch.zeros(self.count, swapper.model.encoder.width(x)) for x in sites}
        mine = np.array_split(np.unique(self._questions), world.size)[world.rank]
        swapper.within_memory(partial(self._fill, vectors, mine))
        return {site: world.add(its_vectors) for site, its_vectors in vectors.items()}

    def _fill(self, vectors: dict[Site, Tensor], questions: np.ndarray) -> None:
        for part in self._swapper.divided(questions, self._swapper.pieces):
            opened = Opened(self._swapper, part, list(vectors), keeps=False)
            rows = np.flatnonzero(np.isin(self._questions, part))
            for site, its_vectors in vectors.items():
                read = opened.at(site, self._questions[rows], self._positions[rows]).cpu()
                check_finite(read.numpy())
                its_vectors[torch.from_numpy(rows)] = read


def _fit(
    jobs: Sequence[MeansJob], texts: _TrainingTexts, vectors: dict[Site, Tensor]
) -> dict[MeansJob, Outcome]:
    outcomes = {}
    # The solver takes sites of one width that have the same problem.
    alike: dict[tuple[str, int], list[ProbeJob]] = {}
    for job in jobs:
        its_vectors = vectors[job.label.site]
        if isinstance(job, ProbeJob):
            alike.setdefault((job.choose.key, its_vectors.shape[1]), []).append(job)
        else:
            outcomes[job] = _means(job, texts, its_vectors)
    for together in alike.values():
        regions = range(texts.has_region.shape[1])
        by_region = [_solutions(together, texts, vectors, region) for region in regions]
        for job, solutions in zip(together, zip(*by_region, strict=True), strict=True):
            outcomes[job] = _probes(job, texts, solutions, vectors[job.label.site].shape[1])
    return outcomes


def _known_classes(job: MeansJob, texts: _TrainingTexts) -> Tensor:
    """A region that only one class has tells none from another."""
    is_class = texts.classes[:, None] == np.arange(job.classes)
    is_known = texts.has_region.T.astype(np.int64) @ is_class > 0
    return torch.from_numpy(is_known & (is_known.sum(axis=1, keepdims=True) > 1))


def _means(job: MeansJob, texts: _TrainingTexts, vectors: Tensor) -> Outcome:
    is_known = _known_classes(job, texts)
    means = torch.zeros(*is_known.shape, vectors.shape[1])
    for region, number in is_known.nonzero().tolist():
        places = texts.places[texts.has_region[:, region] & (texts.classes == number), region]
        means[region, number] = vectors[torch.from_numpy(places)].double().mean(dim=0)
    return Outcome(weights={"by_class": means, "is_known": is_known})


def _solutions(
    jobs: Sequence[ProbeJob], texts: _TrainingTexts, vectors: dict[Site, Tensor], region: int
) -> Sequence[Solution | None]:
    first = jobs[0]
    if not _known_classes(first, texts)[region].any():
        return [None] * len(jobs)
    has_region = texts.has_region[:, region]
    features = ArrayFeatures(vectors, rows=texts.places[has_region, region])
    problem = Problem(
        "classes",
        first.classes,
        texts.classes[has_region],
        l2=first.l2,
        tolerance=TIGHT,  # An error that changes no prediction can still turn the direction.
        inner=np.flatnonzero(np.isin(texts.rows[has_region], first.choose.rows)),
    )
    sources = [FeatureSource(features, [job.label.site]) for job in jobs]
    device = first.swapper.model.placement.for_probes().device
    return [solution for (solution,) in solve(sources, None, [problem], first.standardize, device)]


def _probes(
    job: ProbeJob, texts: _TrainingTexts, solutions: Sequence[Solution | None], width: int
) -> Outcome:
    is_known = _known_classes(job, texts)
    by_class = torch.zeros(*is_known.shape, width)
    mean = torch.zeros(len(is_known), width)
    bias = torch.zeros(is_known.shape)
    for region, solution in enumerate(solutions):
        if solution:  # Two classes share one row, which is the second's.
            by_class[region, -len(solution.weight) :] = solution.weight / solution.scale
            bias[region, -len(solution.weight) :] = solution.bias
            mean[region] = solution.mean
    return Outcome(
        weights={"by_class": by_class, "mean": mean, "bias": bias, "is_known": is_known},
        converged=all(solution.converged for solution in solutions if solution),
    )


def decoded(probe: Outcome, region: int, vectors: Tensor) -> Tensor:
    """The class that the probe gives each vector. Both are on the host."""
    parts = ("by_class", "mean", "bias", "is_known")
    weight, mean, bias, is_known = (probe.weights[part][region] for part in parts)
    logits = (vectors - mean) @ weight.T + bias
    return logits.masked_fill(~is_known, -torch.inf).argmax(dim=1)
