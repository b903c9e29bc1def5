"""A `swap` task's rows of results, and what its entry says of each direction's best place."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from probing.analyses.breakdowns import EDGES, Bins, by_amount, by_value
from probing.analyses.measurements import CrossSelected, Measure, Measurements
from probing.analyses.swap_choice import Cell, CellChoice, Chooser, Scores, mean_terms
from probing.core.intervals import Estimate, estimate
from probing.core.scoring import SplitScore
from probing.core.site import NOWHERE, Site
from probing.core.splitter import Splitter
from probing.core.targets import groups_of
from probing.core.work import PLAIN, Label, Outcomes
from probing.data.fields import values_of
from probing.errors import UserError
from probing.interventions.swaps.settings import MEAN, PROBE, RANDOM, WHOLE
from probing.interventions.swaps.swap_passes import PassJob
from probing.interventions.swaps.task import SwapTask
from probing.notice_table import Notice
from probing.results.chance import is_above_chance

UNTOUCHED = "untouched"
SWAPPED = "swapped"
CONTROL = "swapped_control"
_LEADING = (PROBE, MEAN, WHOLE, RANDOM)
"""The headline is of the first of these that was swapped. It is never of `das`."""
_CHANCE = 0.5

Jobs = Mapping[tuple[str, Label], PassJob]
"""By split and label, the job that gives each site's rows. The labels have no region."""


def swapped_label(condition: str, direction: str, site: Site, seed: int) -> Label:
    return Label(condition, site, seed).with_details(direction=direction)


def bins_of(task: SwapTask, name: str, split: str) -> Bins:
    """For `breakdowns`."""
    records = list(task.corpus.read(split))
    if name == "length":
        return by_amount(np.array([len(record.text.split()) for record in records]), EDGES[name])
    return by_value([values_of(record, name, "breakdowns")[0] for record in records])


@dataclass(frozen=True, eq=False)
class SwapRows:
    task: SwapTask
    sites: Sequence[Site]
    seeds: Sequence[int]
    jobs: Jobs
    bins: Mapping[str, Mapping[str, Bins]]
    """By split and breakdown."""
    outcomes: Outcomes

    @property
    def lead(self) -> str:
        """The headline's direction."""
        return next(name for name in _LEADING if name in self.task.directions)

    @property
    def best(self) -> Cell:
        return self._cells[self._choices[self.lead].best]

    def add_to(self, measurements: Measurements) -> None:
        measurements.main = swapped_label(SWAPPED, self.lead, NOWHERE, 0).with_details(
            region=self.best.region
        )
        for split in self.task.scored_splits:
            measurements.add(self._untouched(split))
            for (its_split, label), job in self.jobs.items():
                if its_split == split and label.condition != UNTOUCHED:
                    for measure in self._of_regions(split, label, job, measurements):
                        measurements.add(measure)
            if len(np.unique(self.task.splits[split].classes[:, 0])) == 1 and self._is_decoded:
                self.task.notify(Notice.ONE_BASE_CLASS(split=split))
        choice = self._choices[self.lead]
        log_odds = choice.reported(self._scores(SWAPPED, self.lead), choice.split)
        flips = choice.reported(self._flips(self.lead), choice.split)
        for number, seed in enumerate(self.seeds):
            score = None
            if log_odds is not None and flips is not None and not np.isnan(log_odds[number]).all():
                score = self._split_score(log_odds[number], flips[number])
            places = [self._cells[cell] for cell in choice.of_part[number]]
            selected = CrossSelected(seed, score, places, choice.inflation[number])
            measurements.add_cross_selected(choice.split, selected)

    def summary(self) -> dict[str, Any]:
        """On the split to report."""
        split = self.task.scored_splits[-1]
        best = {name: self._at_best(name, choice, split) for name, choice in self._choices.items()}
        classes = dict(zip(self.task.classes, self.task.control_words, strict=True))
        return {"split": split, "control_words": classes, "best": best}

    def predictions(self, split: str) -> np.ndarray:
        """As the task's `annotate` takes them."""
        label = swapped_label(SWAPPED, self.lead, self.best.site, self.seeds[0])
        swapped = self._outputs(split, label)[..., 0]
        return np.column_stack([-self._before(split)[:, 0], swapped])

    @property
    def _is_decoded(self) -> bool:
        return "train" in self.task.splits

    @cached_property
    def _cells(self) -> list[Cell]:
        return [Cell(site, region) for site in self.sites for region in range(self.task.regions)]

    @cached_property
    def _units(self) -> dict[str, np.ndarray]:
        return {x: groups_of(self.task.splits[x].unit_keys()) for x in self.task.scored_splits}

    @cached_property
    def _choices(self) -> dict[str, CellChoice]:
        """By direction."""
        task = self.task
        split = task.scored_splits[0]
        splitter = task.splitter
        if split != "val":  # The test set then chooses, as a validation set would.
            splitter = Splitter(task.name, {"val": splitter.targets[split]}, drops=splitter.drops)
        parts = splitter.parts(0)
        chooser = Chooser(task.metric, split, parts, splitter.may_choose, self._units[split])
        choices = {}
        for direction in task.directions:
            if (choice := chooser.choose(self._scores(SWAPPED, direction))) is None:
                raise UserError(
                    f"{task.name}: no region can be swapped along `{direction}` in all of "
                    f"{', '.join(task.splits)}; give each split pairs that fill the same region"
                )
            choices[direction] = choice
        return choices

    def _outputs(self, split: str, label: Label) -> np.ndarray:
        return self.outcomes[self.jobs[split, label].key].weights["outputs"].double().numpy()

    def _before(self, split: str) -> np.ndarray:
        return self._outputs(split, Label(UNTOUCHED, NOWHERE, self.seeds[0]))

    def _values(self, split: str, label: Label) -> np.ndarray:
        """[pairs, regions] of the label's main metric."""
        outputs = self._outputs(split, label)
        return (
            outputs if label.condition == PLAIN else outputs[..., int(label.condition == CONTROL)]
        )

    def _scores(self, condition: str, direction: str | None = None) -> Scores:
        def of_seed(split: str, seed: int) -> np.ndarray:
            labels = [Label(condition, site, seed) for site in self.sites]
            if direction:
                labels = [label.with_details(direction=direction) for label in labels]
            return np.hstack([self._values(split, label) for label in labels])

        splits = self.task.scored_splits
        return {x: np.stack([of_seed(x, seed) for seed in self.seeds]) for x in splits}

    def _flips(self, direction: str) -> Scores:
        scores = self._scores(SWAPPED, direction).items()
        return {split: _credit(self._before(split)[:, :1] + moved) for split, moved in scores}

    def _untouched(self, split: str) -> Measure:
        label = Label(UNTOUCHED, NOWHERE, self.seeds[0])
        margins = -self._before(split)[:, 0]
        if ties := int((margins == 0).sum()):
            self.task.notify(Notice.TIED_PAIRS(ties=ties, pairs=len(margins)))
        values = {"accuracy": _credit(margins), "margin": margins}
        measure = self._measure(split, label, self.jobs[split, label], values)
        assert measure.fields is not None
        is_above = is_above_chance(measure.fields.get("interval"), _CHANCE)
        measure.fields.update(chance=_CHANCE, above_chance=is_above)
        if not is_above:
            self.task.notify(Notice.UNTOUCHED_AT_CHANCE(split=split))
        return measure

    def _of_regions(
        self, split: str, label: Label, job: PassJob, measurements: Measurements
    ) -> Iterator[Measure]:
        for region, values in enumerate(self._values(split, label).T):
            if np.isnan(values).all():
                continue
            its_label = label.with_details(region=region)
            if label.condition == PLAIN:
                bases = self.task.splits[split].classes[~np.isnan(values), 0]
                commonest = float(np.bincount(bases).max() / len(bases))
                chance = commonest if commonest < 1 else 1 / len(self.task.classes)
                yield self._measure(split, its_label, job, {"accuracy": values}, chance=chance)
                continue
            flips = _credit(self._before(split)[:, int(label.condition == CONTROL)] + values)
            metrics = {self.task.metric: values, "flipped": flips}
            measure = self._measure(split, its_label, job, metrics)
            if measurements.is_main(its_label):
                measure = measure._replace(score=self._split_score(values, flips))
            yield measure

    def _measure(
        self,
        split: str,
        label: Label,
        job: PassJob,
        values: Mapping[str, np.ndarray],
        **fields: Any,
    ) -> Measure:
        """`values` has each pair's, by metric. The first is the row's main one."""
        scored = self._scored(split, values, np.ones(len(self._units[split]), bool))
        if self.bins[split]:
            is_scored = ~np.isnan(next(iter(values.values())))
            fields["breakdowns"] = {
                name: [
                    {"bin": title, **self._scored(split, values, is_in)}
                    for title, is_in in bins.items()
                    if (is_in & is_scored).any()
                ]
                for name, bins in self.bins[split].items()
            }
        count = scored.pop("n")
        metrics = scored.pop("metrics")
        fields = {"metric": next(iter(values)), **scored, **fields}
        return Measure(split, label, count, metrics, [job], fields)

    def _scored(
        self, split: str, values: Mapping[str, np.ndarray], is_in: np.ndarray
    ) -> dict[str, Any]:
        metric, main = next(iter(values.items()))
        is_in = is_in & ~np.isnan(main)
        metrics = {name: float(each[is_in].mean()) for name, each in values.items()}
        fields: dict[str, Any] = {"n": int(is_in.sum()), "metrics": metrics}
        terms = mean_terms(main[is_in])
        if interval := estimate([terms], metric, self._units[split][is_in]).interval:
            fields["interval"] = interval
        return fields

    def _split_score(self, log_odds: np.ndarray, flips: np.ndarray) -> SplitScore:
        metrics = {
            self.task.metric: float(np.nanmean(log_odds)),
            "flipped": float(np.nanmean(flips)),
        }
        count = int((~np.isnan(log_odds)).sum())
        return SplitScore(count, math.nan, metrics, {}, mean_terms(log_odds), None)

    def _at_best(self, direction: str, choice: CellChoice, split: str) -> dict[str, Any]:
        """Its place; and there its own scores, the control's, the whole swap's and decoding's."""
        record = self._cells[choice.best].fields() | {"cross_selected": split == choice.split}
        metric = self.task.metric
        scores = {
            metric: (metric, self._scores(SWAPPED, direction)),
            "flipped": ("flipped", self._flips(direction)),
            "control": (metric, self._scores(CONTROL, direction)),
        }
        if WHOLE in self.task.directions:
            scores[WHOLE] = metric, self._scores(SWAPPED, WHOLE)
        if self._is_decoded:
            scores["decoded"] = "accuracy", self._scores(PLAIN)
        inflation = max(choice.inflation) if split == choice.split else 1.0
        estimates: dict[str, Estimate] = {}
        for name, (its_metric, its_scores) in scores.items():
            values = choice.reported(its_scores, split)
            if values is not None and not np.isnan(values).all():
                terms = list(mean_terms(values))
                estimates[name] = estimate(terms, its_metric, self._units[split], inflation)
                record[name] = {
                    "value": estimates[name].score,
                    "interval": estimates[name].interval,
                }
        if metric not in estimates:
            return record
        control = estimates["control"]
        if control.score < 0:  # With its two words exchanged, it would be as great and positive.
            exchanged = choice.reported(self._scores(CONTROL, direction), split)
            assert exchanged is not None
            control = estimate(list(mean_terms(-exchanged)), metric, self._units[split], inflation)
        if test := estimates[metric].minus(control):
            record["against_control"] = test._asdict()
        return record


def _credit(margins: np.ndarray) -> np.ndarray:
    """1 where the margin is positive, and a half for a tie. NaN stays."""
    return (1 + np.sign(margins)) / 2
