"""Where in the encoder a task is solved (Tenney, Das and Pavlick 2019)."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

from probing.analyses.base import Analysis
from probing.analyses.measurements import Measurements
from probing.core.intervals import Estimate, estimate
from probing.core.job import Job
from probing.core.site import Reading, Site
from probing.core.work import PLAIN, Label
from probing.probes.descent import MAIN_SERIES
from probing.results.file import has_one_class
from probing.results.summary import centre_of_gravity

_CONDITION = "cumulative"


class Cumulative(Analysis):
    """For each layer, a probe on a learnt mix of it and the layers below."""

    def check(self) -> None:
        self.setup.recipe.build(self._mixes()[-1], 0, self.setup.encoder, frozen=True)

    def jobs(self) -> list[Job]:
        # Where gradient descent trains the plain probes too, the mixes share their batches.
        is_exact = self.setup.recipe.solving.solver == "exact"
        return self.setup.jobs(_CONDITION, self._mixes(), series="" if is_exact else MAIN_SERIES)

    def summarize(self, measurements: Measurements) -> dict[str, Any]:
        task = self.setup.task
        profile: dict[str, list[dict[str, Any]]] = {}
        for split, seed in product(task.scored_splits, self.setup.seeds):
            keys = [(split, Label(_CONDITION, mix.site, seed)) for mix in self._mixes()]
            groups = measurements.groups[split]
            scores = [estimate([measurements.terms[key]], task.metric, groups) for key in keys]
            best = measurements.rows[split, Label(PLAIN, measurements.best_site, seed)]
            summary = {
                "seed": seed,
                "expected_layer": None if has_one_class(best) else expected_layer(scores),
                "centre_of_gravity": centre_of_gravity(measurements.rows[keys[-1]]["mix_weights"]),
            }
            profile.setdefault(split, []).append(summary)
        return {"cumulative": profile}

    def _mixes(self) -> list[Reading]:
        stack = self.setup.task.stack(self.setup.recipe.view, self.setup.encoder)
        return [
            Reading(Site(top), tuple(stack[: top + 1]), mixes=True) for top in range(len(stack))
        ]


def expected_layer(scores: Sequence[Estimate]) -> float | None:
    """From the scores of the mixes 0..l: the mean layer, weighted by each one's gain, negative
    gains included. None unless the total gain has a 95% interval, and that lies above zero."""
    total = scores[-1].interval_of_gain(scores[0])
    if total is None or total[0] <= 0 or any(math.isnan(each.score) for each in scores):
        return None
    gains = [upper.score - lower.score for lower, upper in pairwise(scores)]
    return sum(layer * gain for layer, gain in enumerate(gains, 1)) / sum(gains)
