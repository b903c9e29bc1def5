"""A behaviour's scores under one edit: as a whole and within bins, with intervals and tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from probing.analyses.breakdowns import Bins
from probing.core.intervals import Estimate, estimate
from probing.core.targets import groups_of
from probing.interventions.behaviours import Behaviour
from probing.results.chance import ACCURACY, MARGIN, is_above_chance


@dataclass(frozen=True, eq=False)
class Scoresheet:
    terms: Mapping[str, np.ndarray]
    """By metric, [rows, 2]. The behaviour's own metric is the first."""
    groups: np.ndarray
    """For each row, a number that those share which are sampled together, as an item's do."""
    answers: np.ndarray | None
    """`Behaviour.answers`."""
    _estimates: dict[str, Estimate] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, behaviours: Sequence[Behaviour], outputs: Sequence[np.ndarray]) -> Self:
        """Several behaviours' rows are pooled."""
        scored = list(zip(behaviours, outputs, strict=True))
        terms = {behaviours[0].metric: np.concatenate([one.terms(own) for one, own in scored])}
        margins = [each for one, own in scored if (each := one.margins(own)) is not None]
        if margins:
            joined = np.concatenate(margins)
            terms[MARGIN] = np.stack([joined, np.ones_like(joined)], axis=-1)
        groups = groups_of(np.concatenate([behaviour.unit_keys for behaviour in behaviours]))
        return cls(terms, groups, behaviours[0].answers)

    def take(self, is_kept: np.ndarray) -> Self:
        terms = {metric: own[is_kept] for metric, own in self.terms.items()}
        answers = None if self.answers is None else self.answers[is_kept]
        return type(self)(terms, self.groups[is_kept], answers)

    def estimate(self, metric: str) -> Estimate:
        if metric not in self._estimates:
            self._estimates[metric] = estimate([self.terms[metric]], metric, self.groups)
        return self._estimates[metric]

    def movement(self, untouched: Self) -> Estimate:
        """How far a row's margin is from the untouched model's on average, in either direction."""
        terms = self.terms[MARGIN].copy()
        terms[:, 0] = np.abs(terms[:, 0] - untouched.terms[MARGIN][:, 0])
        return estimate([terms], MARGIN, self.groups)

    @property
    def metrics(self) -> dict[str, float]:
        return {metric: self.estimate(metric).score for metric in self.terms}

    @property
    def chance(self) -> float:
        """The accuracy of a guess: a half, or that of always giving the commoner answer."""
        if self.answers is None:
            return 0.5
        return float(max((self.answers > 0).mean(), (self.answers < 0).mean()))

    def can_show_effects_on(self, metric: str) -> bool:
        """For the untouched model's. A model that guesses has no accuracy to lose."""
        return metric != ACCURACY or is_above_chance(self.estimate(metric).interval, self.chance)

    def fields(
        self, metric: str, untouched: Self | None = None, bins: Mapping[str, Bins] | None = None
    ) -> dict[str, Any]:
        """What a row with that main metric holds. `untouched` is None if this is the untouched
        model's. `bins` are by the name of their breakdown."""
        fields = self._of_metric(metric, untouched)
        for other in self.terms.keys() - {metric}:
            fields["secondary"] = self._of_metric(other, untouched)
        if ACCURACY in self.terms:
            fields["chance"] = self.chance
            fields["above_chance"] = (untouched or self).can_show_effects_on(ACCURACY)
        if bins:
            fields["breakdowns"] = {
                name: self._breakdown(own, metric, untouched) for name, own in bins.items()
            }
        return fields

    def _of_metric(self, metric: str, untouched: Self | None) -> dict[str, Any]:
        score = self.estimate(metric)
        fields: dict[str, Any] = {"metric": metric}
        if score.interval:
            fields["interval"] = score.interval
        is_tested = untouched is not None and untouched.can_show_effects_on(metric)
        if untouched and is_tested and (test := score.minus(untouched.estimate(metric))):
            fields["against_untouched"] = test._asdict()
        return fields

    def _breakdown(self, bins: Bins, metric: str, untouched: Self | None) -> list[dict[str, Any]]:
        records = []
        sheets = {title: self.take(is_in) for title, is_in in bins.items() if is_in.any()}
        first = next(iter(sheets.values()))
        for title, sheet in sheets.items():
            record = {"bin": title, "n": len(sheet.groups), "metrics": sheet.metrics}
            record |= sheet.fields(metric, untouched and untouched.take(bins[title]))
            if untouched is None and sheet is not first:
                record |= sheet._against(first)
            records.append(record)
        return records

    def _against(self, first: Self) -> dict[str, Any]:
        """The margins of two conditions are compared item by item, if each has every item."""
        if MARGIN not in self.terms or {*self.groups} != {*first.groups}:
            return {}
        test = self.estimate(MARGIN).minus(first.estimate(MARGIN))
        return {"margin_against_first": test._asdict()} if test else {}
