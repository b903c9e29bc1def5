"""Choosing a direction's best site and region, by the rule of every headline.

The best is chosen on validation. Where that split is the one to report, each of its parts is scored
at the place that the other parts chose.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from probing.analyses.best_place import inflation_of
from probing.core.intervals import estimate
from probing.core.site import Site

Scores = Mapping[str, np.ndarray]
"""By split, [seeds, pairs, cells]. A pair that has no score in a cell is NaN there."""


class Cell(NamedTuple):
    site: Site
    region: int

    def fields(self) -> dict[str, Any]:
        return {**self.site.fields(), "region": self.region}


def mean_terms(values: np.ndarray) -> np.ndarray:
    """[..., 2], whose sums give the mean of the values that aren't NaN."""
    is_scored = ~np.isnan(values)
    return np.stack([np.where(is_scored, values, 0), is_scored], axis=-1, dtype=np.float64)


@dataclass(frozen=True)
class CellChoice:
    best: int
    """A place among the cells."""
    split: str
    """The one that chose."""
    of_pair: np.ndarray | None
    """[seeds, pairs]: the cell that was best without the pair's part. None if there is one part."""
    of_part: list[list[int]]
    """The same, by seed and part."""
    inflation: list[float]
    """For each seed."""

    def reported(self, scores: Scores, split: str) -> np.ndarray | None:
        """[seeds, pairs], none of which helped to choose its own cell."""
        if split != self.split:
            return scores[split][..., self.best]
        if self.of_pair is None:
            return None
        return np.take_along_axis(scores[split], self.of_pair[..., None], axis=2)[..., 0]


@dataclass(frozen=True)
class Chooser:
    metric: str
    split: str
    parts: np.ndarray
    """For each of the split's pairs, as are the next two."""
    may_choose: np.ndarray
    units: np.ndarray

    def choose(self, scores: Scores) -> CellChoice | None:
        """None if no cell has a score on every split."""
        is_candidate = np.all([~np.isnan(x).all(axis=(0, 1)) for x in scores.values()], axis=0)
        if not is_candidate.any():
            return None
        terms = mean_terms(scores[self.split])
        best = _best(terms[:, self.may_choose], is_candidate)
        parts, part_of_pair = np.unique(self.parts, return_inverse=True)
        others = [self.may_choose & (self.parts != part) for part in parts]
        if not all(rows.any() for rows in others):
            return CellChoice(best, self.split, None, [[] for _ in terms], [1.0] * len(terms))
        of_part = [[_best(seed[None, rows], is_candidate) for rows in others] for seed in terms]
        cells = np.flatnonzero(is_candidate)
        inflation = [
            inflation_of([estimate([seed[:, cell]], self.metric, self.units) for cell in cells])
            for seed in terms
        ]
        return CellChoice(best, self.split, np.array(of_part)[:, part_of_pair], of_part, inflation)


def _best(terms: np.ndarray, is_candidate: np.ndarray) -> int:
    """From [seeds, pairs, cells, 2]; the first of equals."""
    totals, counts = terms.sum(axis=(0, 1)).T
    means = np.where(counts > 0, totals / counts.clip(min=1), np.finfo(float).min)
    return int(np.where(is_candidate, means, -np.inf).argmax())
