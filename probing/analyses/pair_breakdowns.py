"""A `pairs` task's accuracy within bins of its pairs: by length, or by a column."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from probing.analyses.breakdowns import EDGES, Bins, by_amount, by_value
from probing.analyses.measurements import Measure
from probing.core.intervals import estimate
from probing.core.targets import groups_of
from probing.data.fields import values_of
from probing.errors import UserError
from probing.interventions.pairs import PairsTask


@dataclass(frozen=True, eq=False)
class PairBreakdowns:
    task: PairsTask
    names: tuple[str, ...]

    def check(self) -> None:
        """Refuse, before the model runs, a breakdown that the data can't give."""
        _ = self._bins

    def added_to(self, measure: Measure) -> Measure:
        """The task's row, with each bin's score."""
        if not self.names:
            return measure
        assert measure.score is not None
        terms = measure.score.statistics
        keys = self.task.splits[measure.split].unit_keys()
        breakdowns = {
            name: [
                {"bin": title, **self._score(terms[is_in], keys[is_in])}
                for title, is_in in self._bins[name, measure.split].items()
                if is_in.any()
            ]
            for name in self.names
        }
        return measure._replace(fields={**(measure.fields or {}), "breakdowns": breakdowns})

    def _score(self, terms: np.ndarray, keys: np.ndarray) -> dict[str, Any]:
        metric = self.task.metric
        accuracy = estimate([terms], metric, groups_of(keys))
        fields: dict[str, Any] = {"n": len(terms), "metrics": {metric: accuracy.score}}
        if accuracy.interval:
            fields["interval"] = accuracy.interval
        return fields

    @cached_property
    def _bins(self) -> dict[tuple[str, str], Bins]:
        """By name and split."""
        splits = self.task.splits
        return {(name, split): self._divide(name, split) for name in self.names for split in splits}

    def _divide(self, name: str, split: str) -> Bins:
        records = list(self.task.corpus.read(split))
        if name == "length":
            lengths = [len(record.text.split()) for record in records]
            return by_amount(np.array(lengths), EDGES[name])
        if name in EDGES and name not in (records[0].original or ()):
            raise UserError(
                f"{self.task.name}: pairs have no {name}; set its `breakdowns` to length or to "
                "names of columns"
            )
        return by_value([values_of(record, name, "breakdowns")[0] for record in records])
