"""The plain probes' scores within bins of the targets: by frequency, distance, length or a
column."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np

from probing.activations.frozen import Activations
from probing.analyses.base import Analysis
from probing.analyses.measurements import Measurements, defined
from probing.core.intervals import estimate
from probing.errors import UserError
from probing.probes.examples import Examples
from probing.probes.labelling import LabellingTask
from probing.probes.trial import Sweep
from probing.results.uncertainty import groups_of

_EDGES = {
    "frequency": (0, 1, 3, 10, 100, 1000),
    "distance": (0, 1, 2, 3, 5, 9),
    "length": (1, 6, 11, 21, 41),
}
"""The least value of each bin."""
_MOST_VALUES = 50
"""A column's rarer values share one bin."""


class Breakdowns(Analysis):
    def check(self, sweep: Sweep, activations: Activations) -> None:
        for name, split in product(sweep.probed.settings.breakdowns, sweep.task.scored_splits):
            _bins(sweep, name, split, sweep.seeds[0])

    def summarize(self, found: Measurements, seeds: Sequence[int]) -> dict[str, Any]:
        task = found.sweep.probed
        for name, split, seed in product(task.settings.breakdowns, task.scored_splits, seeds):
            bins = _bins(found.sweep, name, split, seed)
            parts = {label: task.splits[split].keeping(kept) for label, kept in bins.items()}
            for key, outputs in found.outputs.items():
                if (key.split, key.seed) == (split, seed) and outputs is not None:
                    scores = [_score(task, x, part, outputs[bins[x]]) for x, part in parts.items()]
                    found.rows[key].setdefault("breakdowns", {})[name] = scores
        return {}


def _score(task: LabellingTask, label: str, part: Examples, logits: np.ndarray) -> dict[str, Any]:
    score = task.score_outputs(part, logits)
    found = {"bin": label, "n": score.n, "metrics": (metrics := defined(score.metrics))}
    if (main := metrics[task.metric]) is not None:
        interval = estimate([score.statistics], task.metric, groups_of(part.unit_keys())).interval
        found |= {"interval": (min(interval[0], main), max(interval[1], main))} if interval else {}
    return found


def _bins(sweep: Sweep, name: str, split: str, seed: int) -> dict[str, np.ndarray]:
    """For each bin that has any, in order: which of the split's targets are in it."""
    if name in _EDGES:
        edges = _EDGES[name]
        numbers = np.searchsorted(edges, _amounts(sweep, name, split, seed), "right") - 1
        ends = [f"-{upper - 1}" * (upper > lower + 1) for lower, upper in pairwise(edges)]
        bins = {
            f"{low}{end}": numbers.clip(min=0) == i
            for i, (low, end) in enumerate(zip(edges, [*ends, "+"], strict=True))
        }
    else:
        values = np.array(list(sweep.probed.column(split, name, "breakdowns")), object)
        common = [value for value, _ in Counter(values).most_common(_MOST_VALUES)]
        bins = {value or "(none)": values == value for value in common}
        bins["(others)"] = ~np.any(list(bins.values()), axis=0)
    return {label: kept for label, kept in bins.items() if kept.any()}


def _amounts(sweep: Sweep, name: str, split: str, seed: int) -> Any:
    task = sweep.probed
    if name == "length":
        return list(task.sentence_lengths(split))
    if name == "distance":
        if task.schema.get("spans") != 2:
            raise UserError(f"{task.name}: breakdowns = distance needs targets with two spans")
        spans = np.array([quote["spans"] for quote in task.quote(split)])
        return (spans[..., 0].max(axis=1) - spans[..., 1].min(axis=1) + 1).clip(min=0)
    if "train" not in task.splits:
        raise UserError(f"{task.name}: breakdowns = frequency counts words in `train`; set that")
    known, asked = (np.array(list(task.words(each)), object) for each in ("train", split))
    found = np.zeros(len(asked), np.int64)
    for part in sweep.partitions(split, seed):
        counts, own = Counter(known[part["train"].in_split]), part["next"].in_split
        found[own] = [counts[word] for word in asked[own]]
    return found
