"""One task's rows of results.json, with the terms that their intervals and tests rest on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from probing.core.intervals import Estimate
from probing.core.metric_names import STAND_INS
from probing.core.scoring import SplitScore
from probing.core.site import Site
from probing.core.targets import groups_of
from probing.core.work import PLAIN, Label, Outcomes, Work
from probing.results.file import Row, is_independent
from probing.results.statistics import Statistics
from probing.results.summary import mean
from probing.results.uncertainty import add_uncertainty, caveats
from probing.training.task import ScoredTask

Key = tuple[str, Label]
"""A row's split, and its label."""


class Measure(NamedTuple):
    """A row of results, before it gets its interval and its signature."""

    split: str
    label: Label
    n: int
    metrics: dict[str, float]
    made_by: Sequence[Work] = ()
    """The work that it comes from, whose keys its signature quotes."""
    fields: dict[str, Any] | None = None
    """What else the row holds."""
    score: SplitScore | None = None
    """If it is a score of the task's own split, and so is to have the main metric's interval."""
    signed: str = ""
    """What its signature says in words, beyond the task's."""

    @classmethod
    def of(
        cls,
        split: str,
        label: Label,
        score: SplitScore,
        made_by: Sequence[Work] = (),
        **fields: Any,
    ) -> "Measure":
        return cls(split, label, score.n, score.metrics, made_by, fields, score)

    @classmethod
    def of_estimate(
        cls,
        split: str,
        label: Label,
        n: int,
        metric: str,
        estimate: Estimate,
        made_by: Sequence[Work],
        **fields: Any,
    ) -> "Measure":
        """For a row with a `metric` of its own."""
        interval = {"interval": estimate.interval} if estimate.interval else {}
        fields = {"metric": metric, **interval, **fields}
        return cls(split, label, n, {metric: estimate.score}, made_by, fields)


@dataclass
class Measurements:
    task: ScoredTask[Any]
    seeds: Sequence[int]
    outcomes: Outcomes
    names_points: bool = False
    """Whether rows say `site = residual`, as they do if other points of the blocks are probed."""
    given_site: Site | None = None
    """The best of probes that were trained and chosen on other data."""
    notices: list[str] = field(default_factory=list)
    """What a reader of these scores should know. Each begins with the task's name."""
    rows: dict[Key, Row] = field(default_factory=dict)
    origins: dict[Key, tuple[Sequence[Work], str]] = field(default_factory=dict)
    """Each row's `Measure.made_by` and `signed`."""
    terms: dict[Key, np.ndarray] = field(default_factory=dict)
    """`SplitScore.statistics`, for the rows that have them."""
    groups: dict[str, np.ndarray] = field(default_factory=dict)
    """For each split, the number of each text's or target's unit of sampling."""
    erasers: dict[str, Any] = field(default_factory=dict)
    """By their sites' names, those that the run is to save."""

    def add(self, measure: Measure) -> None:
        condition, site, seed, details = measure.label
        row: Row = {"task": self.task.name, "split": measure.split, "layer": site.layer}
        if self.names_points and isinstance(site.layer, int) and condition != "cumulative":
            row["site"] = site.point
        row |= site.fields()
        row |= {"condition": condition, **dict(details), "seed": seed}
        row |= {"n": measure.n, "metrics": defined(measure.metrics), **(measure.fields or {})}
        if not all(self.outcomes[work.key].converged for work in measure.made_by):
            row["converged"] = False
        key = measure.split, measure.label
        self.rows[key] = row
        self.origins[key] = measure.made_by, measure.signed
        if measure.score is not None:
            self.terms[key] = measure.score.statistics

    def best_site(self, seeds: Sequence[int] | None = None) -> Site:
        """On validation, by the mean over these seeds or all; the first of equals. Among layers
        whose correlation is undefined, the squared error decides."""
        if self.given_site is not None:
            return self.given_site
        by_site: dict[Site, list[dict[str, float | None]]] = {}
        for (split, label), row in self.rows.items():
            if split == "val" and label.condition == PLAIN and label.seed in (seeds or self.seeds):
                by_site.setdefault(label.site, []).append(row["metrics"])

        def merit(site: Site) -> tuple[bool, float]:
            main = mean(metrics[self.task.metric] for metrics in by_site[site])
            if main is not None:
                return True, main
            if stand_in := STAND_INS.get(self.task.metric):
                return False, mean(metrics[stand_in] for metrics in by_site[site]) or 0
            return False, -(mean(metrics.get("mse") for metrics in by_site[site]) or 0)

        return max(by_site, key=merit)

    def add_uncertainty(self) -> None:
        """Add intervals, and each layer's paired test against the best."""
        task = self.task
        best = self.best_site()
        for split in task.scored_splits:
            scored = [
                (self.rows[key], terms) for key, terms in self.terms.items() if key[0] == split
            ]
            groups = self.groups[split] = groups_of(task.splits[split].unit_keys())
            add_uncertainty(scored, task.metric, groups, best)
            self.notices += (
                f"{task.name}: {text}" for text in caveats(scored, task.metric, groups)
            )

    def mark_optimistic(self, *, is_trained: bool) -> None:
        """Validation chooses a trained probe's layer, its state and its grid's values."""
        splits = self.task.splits
        choosing = {"val"}
        if {"val", "test"} <= splits.keys() and splits["val"].digest() == splits["test"].digest():
            choosing.add("test")
        has_chosen = is_trained and self.given_site is None
        for (split, _), row in self.rows.items():
            if split in choosing:
                row["optimistic"] = has_chosen and not is_independent(row)

    def statistics(self) -> Statistics:
        """What a later test against another run needs."""
        plain = {
            (split, label.site, label.seed): terms
            for (split, label), terms in self.terms.items()
            if label.condition == PLAIN
        }
        return Statistics.of(plain, self.groups)


def defined(metrics: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: None if math.isnan(value) else value for name, value in metrics.items()}
