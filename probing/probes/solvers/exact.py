"""The exact solver: each linear probe at the minimum of its convex loss. Probes that read the same
vectors, of any trial, seed or task, are solved side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np
import torch

from probing import progress
from probing.activations.frozen import Activations
from probing.core.ragged import Ragged
from probing.estimators.linear import Problem, Solution, solve
from probing.estimators.linear.problem import Labels
from probing.files.hashing import digest
from probing.probes.examples import Examples
from probing.probes.labels import Values
from probing.probes.linear import LinearMap
from probing.probes.saved import SavedProbe
from probing.probes.solvers.base import Fits, Solver
from probing.probes.solvers.pooled import fixed_probe, pool_targets
from probing.probes.specs import ProbeSpec
from probing.probes.trial import Splits, Sweep, Trial

_ROUND_NUMBERS = 2**30
"""Layers are pooled, solved and saved in rounds of about so many numbers."""


@dataclass
class _Work:
    """Probes with the same targets in the same texts."""

    sweep: Sweep
    train: Examples
    val: Examples
    problems: dict[str, Problem] = field(default_factory=dict)
    """By their digests. Seeds give the same problem, unless they draw its rows or labels."""
    wanted: dict[ProbeSpec, list[tuple[Trial, ProbeSpec, str]]] = field(default_factory=dict)
    """For each `ProbeSpec.reading`: its probes, each with its problem's digest."""


class Exact(Solver):
    def fit(self, trial: Trial, activations: Activations) -> Fits:
        return {k: v for _, fits in self.fit_all([trial], activations) for k, v in fits.items()}

    def fit_all(
        self, trials: Sequence[Trial], activations: Activations
    ) -> Iterator[tuple[Trial, Fits]]:
        for work in _by_vectors(trials):
            owners = dict.fromkeys(trial for each in work.wanted.values() for trial, *_ in each)
            names = ", ".join(dict.fromkeys(trial.sweep.task.name for trial in owners))
            with progress.bar(f"Training {names}", len(work.wanted)) as advance:
                for readings in _rounds(work, activations):
                    fits: dict[Trial, Fits] = {trial: {} for trial in owners}
                    mine = activations.placement.world.portion(readings)
                    for trial, spec, solution in _solve(work, mine, activations) if mine else ():
                        fits[trial][spec] = _packed(trial.sweep, spec, solution, activations)
                    yield from fits.items()
                    advance(len(readings))


def _by_vectors(trials: Sequence[Trial]) -> list[_Work]:
    found: dict[str, _Work] = {}
    for trial in trials:
        sweep = trial.sweep
        for seed, specs in trial.by_seed().items():
            splits = trial.fitting(seed)
            train, val = (sweep.whole(splits[name].split) for name in ("train", "val"))
            places = (a for e in (train, val) for a in (e.texts.keys, *vars(e.targets).values()))
            key = digest(*places, sweep.probed.describe_features(), sweep.view.standardize)
            work = found.setdefault(key, _Work(sweep, train, val))
            problem = problem_of(sweep, splits)
            name = digest(*(a for part in vars(problem).values() for a in _arrays(part)))
            work.problems.setdefault(name, problem)
            for spec in specs:
                work.wanted.setdefault(spec.reading, []).append((trial, spec, name))
    return list(found.values())


def _arrays(part: object) -> tuple[object, ...]:
    return (part.values, part.offsets) if isinstance(part, Ragged) else (part,)


def problem_of(sweep: Sweep, splits: Splits) -> Problem:
    """For `train` and `val` of these splits, which are parts of the sweep's, perhaps relabelled."""
    task, found = sweep.probed, []
    for examples in splits["train"], splits["val"]:
        whole = sweep.whole(examples.split)
        rows = examples.targets_in(whole)
        found.append((_labels(sweep, examples, rows, whole.count()), rows))
    (labels, rows), (val_labels, val_rows) = found
    losses = {"softmax": "classes", "sigmoid": "labels", "mse": "values"}
    problem = Problem(
        *(losses[task.schema["loss"]], task.scheme.outputs, labels, val_labels, rows, val_rows),  # type: ignore[arg-type]
        l2=sweep.solving.l2_grid or sweep.training.l2,
        balanced=bool(task.settings.class_weight),
        by_means=task.settings.classifier == "mass_mean",
    )
    return (
        replace(problem, val_labels=None, val_rows=None, inner=val_rows)
        if sweep.fold_count
        else problem
    )


def _labels(sweep: Sweep, examples: Examples, rows: np.ndarray | None, count: int) -> Labels:
    """For `count` targets, of which these are the `rows`. The others' are never read."""
    labels, scheme = examples.labels, sweep.probed.scheme
    if rows is not None:
        places = np.zeros(count, np.int64)
        places[rows] = np.arange(len(rows))
        labels = labels.take(places)
    if isinstance(scheme, Values):
        assert examples.label_values is not None
        values = torch.from_numpy(examples.label_values[labels.values]).view(-1, scheme.outputs)
        return scheme.objective.standardize(values).numpy()
    return labels if sweep.task.schema["loss"] == "sigmoid" else labels.values


def _rounds(work: _Work, activations: Activations) -> Iterator[list[ProbeSpec]]:
    """Readings of one width."""

    def width(spec: ProbeSpec) -> int:
        return sum(spec.widths(activations.encoder))

    targets, spans = work.train.count() + work.val.count(), work.train.targets.values.shape[1]
    for each, group in groupby(sorted(work.wanted, key=width), width):
        readings, size = list(group), max(1, _ROUND_NUMBERS // (each * targets * max(spans, 1)))
        size -= size % torch.get_num_threads() if size > torch.get_num_threads() else 0
        size *= activations.placement.world.size
        yield from (readings[start : start + size] for start in range(0, len(readings), size))


def _solve(
    work: _Work, readings: Sequence[ProbeSpec], activations: Activations
) -> Iterator[tuple[Trial, ProbeSpec, Solution]]:
    sweep, device = work.sweep, activations.placement.for_probes().device
    train = pool_targets(sweep, activations, work.train, readings)
    val = train if work.val is work.train else pool_targets(sweep, activations, work.val, readings)
    alike: dict[tuple[str, ...], list[int]] = {}
    for i, reading in enumerate(readings):
        alike.setdefault(tuple(dict.fromkeys(n for *_, n in work.wanted[reading])), []).append(i)
    for names, numbers in alike.items():
        sources = [train[i] for i in numbers], [val[i] for i in numbers]
        found = solve(*sources, [work.problems[n] for n in names], sweep.view.standardize, device)
        for i, solutions in zip(numbers, found, strict=True):
            for trial, spec, name in work.wanted[readings[i]]:
                yield trial, spec, solutions[names.index(name)]


def _packed(sweep: Sweep, spec: ProbeSpec, solution: Solution, read: Activations) -> SavedProbe:
    probe, notices = fixed_probe(sweep, spec, read), []
    probe.make_linear(LinearMap.of(solution))
    if not solution.converged:
        remedy = "give `l2` a value above 0" if solution.l2 == 0 else "try a larger `l2`"
        notices.append(f"{sweep.task.name}: {spec.name} has not converged; {remedy}")
    return replace(
        sweep.pack(spec, probe, read),
        standing={"best_score": -(solution.val_loss or 0), "converged": solution.converged},
        chosen={} if sweep.probed.settings.needs_exact else {"l2": solution.l2},
        notices=tuple(notices),
    )
