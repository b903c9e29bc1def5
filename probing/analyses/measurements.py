"""One task's rows of results.json, with the terms that their intervals and tests rest on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from probing.core.intervals import Estimate
from probing.core.site import RESIDUAL, Place
from probing.probes.fitted import FittedProbes
from probing.probes.trial import Sweep, Trial
from probing.results.file import Row, is_independent
from probing.results.statistics import save_statistics
from probing.results.summary import mean
from probing.results.uncertainty import add_uncertainty, caveats, groups_of
from probing.training.evaluation import SplitScore
from probing.training.task import Task


class Key(NamedTuple):
    split: str
    condition: str
    layer: int | str
    seed: int
    site: str = RESIDUAL
    head: int | None = None
    detail: tuple[tuple[str, Any], ...] = ()
    """Fields that tell its row from others of its condition and place, such as `k`."""

    @classmethod
    def at(cls, split: str, condition: str, place: Place, seed: int, **detail: Any) -> "Key":
        return cls(split, condition, place.layer, seed, *place[1:], tuple(detail.items()))

    @property
    def place(self) -> Place:
        return Place(self.layer, self.site, self.head)


class Measure(NamedTuple):
    """A row of results, before it gets its interval."""

    key: Key
    n: int
    metrics: dict[str, float]
    fields: dict[str, Any] | None = None
    """What else the row holds. A `signature` here is what the row's own adds to the task's."""
    statistics: np.ndarray | None = None
    """`Task.statistics`, if the row is to have an interval of the task's main metric."""

    @classmethod
    def of(cls, key: Key, score: SplitScore, **fields: Any) -> "Measure":
        return cls(key, score.n, score.metrics, fields, score.statistics)

    @classmethod
    def of_estimate(
        cls, key: Key, n: int, metric: str, found: Estimate, **fields: Any
    ) -> "Measure":
        """For a row with a `metric` of its own."""
        interval = {"interval": found.interval} if found.interval else {}
        return cls(key, n, {metric: found.score}, {"metric": metric, **interval, **fields})


@dataclass
class Measurements:
    sweep: Sweep
    given_place: Place | None = None
    """The best of probes that were trained and chosen on another task."""
    notices: list[str] = field(default_factory=list)
    """What a reader of these scores should know. Each begins with the task's name."""
    rows: dict[Key, Row] = field(default_factory=dict)
    statistics: dict[Key, np.ndarray] = field(default_factory=dict)
    outputs: dict[Key, np.ndarray | None] = field(default_factory=dict)
    """The plain probes', if scoring kept them."""
    groups: dict[str, np.ndarray] = field(default_factory=dict)
    """For each split, the number of each row's unit of sampling."""
    erasers: dict[str, Any] = field(default_factory=dict)
    """By `Place.name`, those that the run is to save."""

    @property
    def task(self) -> Task[Any]:
        return self.sweep.task

    def add(self, measure: Measure) -> None:
        key, n, metrics, fields, statistics = measure
        place = key.place.fields()
        has_site = isinstance(key.layer, int) and key.condition != "cumulative"
        if has_site and self.sweep.view.sites != (RESIDUAL,):
            place = {"layer": key.layer, "site": key.site} | place
        self.rows[key] = {
            **{"task": self.task.name, "split": key.split, **place},
            **{"condition": key.condition, **dict(key.detail), "seed": key.seed},
            **{"n": n, "metrics": defined(metrics), **(fields or {})},
        }
        if statistics is not None:
            self.statistics[key] = statistics

    def score(self, fitted: FittedProbes, trial: Trial) -> None:
        """Add a row for each of the trial's probes on each held-out split."""
        has_grid = trial.sweep.solving.lr_grid or trial.sweep.solving.l2_grid
        for seed, specs in trial.by_seed().items():
            for group, split in product(fitted.groups(specs), self.task.scored_splits):
                for spec, result in zip(group, fitted.score(trial, group, split), strict=True):
                    saved, key = fitted.saved[spec], Key.at(split, spec.condition, spec.place, seed)
                    more = dict(result.details) if spec.condition == "probe" else {}
                    if folds := result.details.get("per_fold"):  # each made its own choice
                        more["per_fold"] = [*map(defined, folds)]
                    elif has_grid or (saved.solver == "exact" and saved.chosen):
                        more["chosen"] = saved.chosen
                    if spec.mixes:
                        more["mix_weights"] = saved.weights["view.mix.weights"].softmax(0).tolist()
                    self.add(Measure.of(key, result, **more))
                    if spec.condition == "probe":
                        self.outputs[key] = result.outputs

    def best_place(self, seeds: Sequence[int]) -> Place:
        """On validation, by the mean over these seeds; the first of equals. Among layers whose
        correlation is undefined, the squared error decides."""
        if self.given_place is not None:
            return self.given_place
        scores: dict[Place, list[dict[str, float | None]]] = {}
        for key, row in self.rows.items():
            if (key.split, key.condition) == ("val", "probe") and key.seed in seeds:
                scores.setdefault(key.place, []).append(row["metrics"])

        def merit(place: Place) -> tuple[bool, float]:
            if (main := mean(each[self.task.metric] for each in scores[place])) is not None:
                return True, main
            return False, -(mean(each.get("mse") for each in scores[place]) or 0)

        return max(scores, key=merit)

    def add_uncertainty(self, seeds: Sequence[int]) -> None:
        """Add intervals, and each layer's paired test against the best."""
        best, metric, name = self.best_place(seeds), self.task.metric, self.task.name
        for split in self.task.scored_splits:
            scored = [
                (self.rows[k], terms) for k, terms in self.statistics.items() if k.split == split
            ]
            groups = self.groups[split] = groups_of(self.task.splits[split].unit_keys())
            add_uncertainty(scored, metric, groups, best)
            self.notices += (f"{name}: {text}" for text in caveats(scored, metric, groups))

    def mark_optimistic(self, *, is_trained: bool) -> None:
        """Validation chooses a trained probe's layer, its state and its grid's values."""
        splits, chose = self.task.splits, is_trained and self.given_place is None
        is_copy = {"val", "test"} <= splits.keys() and splits["val"].digest() == splits[
            "test"
        ].digest()
        for key, row in self.rows.items():
            if key.split == "val" or (key.split == "test" and is_copy):
                row["optimistic"] = chose and not is_independent(row)

    def save_statistics(self, path: Path) -> None:
        """Write what a later test against another run needs."""
        plain = {
            (key.split, key.place, key.seed): array
            for key, array in self.statistics.items()
            if key.condition == "probe"
        }
        save_statistics(path, plain, self.groups)


def defined(metrics: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: None if math.isnan(value) else value for name, value in metrics.items()}
