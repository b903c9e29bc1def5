"""Is a score worse than those of a few controls that were drawn at random?

Two things are sampled: the texts, and the controls. A test over the texts alone finds a difference
between any two erasers, given enough text. So the margin has a part for each, and each part has
Student's quantile for its own degrees of freedom, of which a few controls have very few.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from probing.core.intervals import GROUPS_FOR_INTERVAL, Difference, Estimate, holm
from probing.core.work import Label

_LEVEL = 0.05
_TAIL = 0.025
_SMALLEST_P = 1e-12


def against_controls(
    score: Estimate, controls: Sequence[Estimate], *, higher_is_better: bool
) -> Difference | None:
    """The score minus the controls' mean, with its 95% interval, and the one-sided p of its being
    no worse than a further control. All were measured on the same groups. None from too few."""
    if score.groups < GROUPS_FOR_INTERVAL:
        return None
    draws = np.array([control.score for control in controls])
    difference = float((score.score - draws).mean())
    # If the score is just one more draw, it varies as they do, and so does their mean.
    error_of_draws = float(draws.std(ddof=1)) * math.sqrt(1 + 1 / len(draws))

    influences = np.mean([score.influences - control.influences for control in controls], axis=0)
    squares = influences**2
    error_of_texts = math.sqrt((squares / (1 - score.weights)).sum())
    freedom_of_texts = score.groups - 1.0
    if squares.any():  # There are fewer where a few groups make most of the variance.
        freedom_of_texts = min(freedom_of_texts, 2 * squares.sum() ** 2 / (squares @ squares))

    def margin(tail: float) -> float:
        return math.hypot(
            stdtrit(len(draws) - 1, tail) * error_of_draws,
            stdtrit(freedom_of_texts, tail) * error_of_texts,
        )

    if difference == 0:
        tail = 0.5
    elif margin(_SMALLEST_P) <= abs(difference):
        tail = _SMALLEST_P
    else:
        tail = brentq(lambda tail: margin(tail) - abs(difference), _SMALLEST_P, 0.5, xtol=1e-15)
    is_worse = difference < 0 if higher_is_better else difference > 0
    p = tail if is_worse else 1 - tail
    # No evidence is stronger than that every group which differs at all differs in one direction.
    differs = np.any([score.terms != control.terms for control in controls], axis=(0, 1, 3))
    p = max(p, 0.5 ** int(differs.sum()))
    interval = difference - margin(_TAIL), difference + margin(_TAIL)
    return Difference(difference, interval, float(p))


def apart_from_controls(
    score: Estimate, controls: Sequence[Estimate], *, only_above: bool = False
) -> Difference | None:
    """The same, with the two-sided p of its being like a further control. `only_above` is for the
    sizes of effects: a lower one counts for nothing, and the p is still doubled, as they are
    skewed."""
    is_lower = not only_above and score.score < np.mean([control.score for control in controls])
    test = against_controls(score, controls, higher_is_better=bool(is_lower))
    return test and test._replace(p=min(1.0, 2 * test.p))


def with_holm(tests: Mapping[Label, Difference]) -> dict[Label, dict[str, Any]]:
    """For one family of tests, what each adds to its row."""
    corrected = holm([test.p for test in tests.values()])
    return {
        label: {"against_control": test._asdict() | {"p_holm": p, "used": p <= _LEVEL}}
        for (label, test), p in zip(tests.items(), corrected, strict=True)
    }
