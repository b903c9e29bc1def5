"""Where in the encoder a task is solved (Tenney, Das and Pavlick 2019)."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import Any

from probing.analyses.base import Analysis
from probing.analyses.measurements import Key, Measurements
from probing.core.intervals import Estimate, estimate
from probing.encoder.sites import LEXICAL
from probing.probes.specs import ProbeSpec
from probing.probes.trial import MAIN, Sweep, Trial
from probing.results.file import has_one_class
from probing.results.summary import centre_of_gravity


class Cumulative(Analysis):
    """For each layer, a probe on a learnt mix of it and the layers below."""

    def trials(self, sweep: Sweep) -> Iterator[Trial]:
        mixes = [
            ProbeSpec(last, (LEXICAL, *range(1, last + 1)), seed, "cumulative")
            for seed, last in product(sweep.seeds, range(sweep.top + 1))
        ]
        yield Trial(sweep, "cumulative" if sweep.solving.solver == "exact" else MAIN, mixes)

    def summarize(self, found: Measurements, seeds: Sequence[int]) -> dict[str, Any]:
        profile: dict[str, list[dict[str, Any]]] = {}
        for split, seed in product(found.task.scored_splits, seeds):
            keys = [key for key in found.rows if key == Key(split, "cumulative", key.layer, seed)]
            metric, groups = found.task.metric, found.groups[split]
            scores = [estimate([found.statistics[key]], metric, groups) for key in keys]
            best = found.rows[Key.at(split, "probe", found.best_place(seeds), seed)]
            expected = None if has_one_class(best) else expected_layer(scores)
            centre = centre_of_gravity(found.rows[keys[-1]]["mix_weights"])
            summary = {"seed": seed, "expected_layer": expected, "centre_of_gravity": centre}
            profile.setdefault(split, []).append(summary)
        return {"cumulative": profile}


def expected_layer(scores: Sequence[Estimate]) -> float | None:
    """From the scores of the mixes 0..l: the mean layer, weighted by each one's gain, negative
    gains included. None unless the total gain has a 95% interval, and that lies above zero."""
    total = scores[-1].interval_of_gain(scores[0])
    if total is None or total[0] <= 0 or any(math.isnan(each.score) for each in scores):
        return None
    gains = [upper.score - lower.score for lower, upper in pairwise(scores)]
    return sum(layer * gain for layer, gain in enumerate(gains, 1)) / sum(gains)
