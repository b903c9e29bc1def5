"""How good a probe is on some of the rows that it scored, for a choice among probes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from probing.core.metric_names import STAND_INS
from probing.core.scoring import SplitScore
from probing.core.site import Site
from probing.core.sums import score_of
from probing.core.targets import Targets
from probing.core.within import COMPARING, is_constant, score_within
from probing.results.summary import mean

_OF_ALL_ROWS = (*COMPARING, "balanced_accuracy")
"""In these metrics a row's terms depend on the other rows, so some rows are scored afresh."""


class Merit(NamedTuple):
    varies: bool
    """False for a probe that gives every row the same output."""
    main: float
    """The main metric, or NaN."""
    fallback: float
    """What decides where that is undefined. Higher is better."""


def merit_on(
    task: Any,
    targets: Targets,
    score: SplitScore,
    rows: np.ndarray,
    blocks: np.ndarray | None = None,
) -> Merit:
    """`score` is of all the targets, and `rows` is a mask of them."""
    logits = score.outputs
    varies = logits is None or not is_constant(logits, blocks)
    metrics = score.metrics
    main = metrics[task.metric]
    if not rows.all() and task.metric in _OF_ALL_ROWS and logits is not None:
        some = targets.take(np.flatnonzero(rows))
        its_blocks = None if blocks is None else blocks[rows]
        metrics = score_within(task.score, task.metric, some, logits[rows], its_blocks).metrics
        main = metrics[task.metric]
    elif not rows.all():
        sums = score.statistics[targets.in_units(rows)].sum(axis=0, dtype=np.float64)
        main = float(score_of(task.metric, sums))
    fallback = -metrics.get("mse", math.nan)
    if task.metric in STAND_INS:
        fallback = metrics[STAND_INS[task.metric]]
    return Merit(varies, main, fallback)


def best_of(merits: Mapping[Site, Sequence[Merit]]) -> Site:
    """By each site's mean merit; the first of equals. A constant probe comes last."""

    def standing(site: Site) -> tuple[bool, bool, float]:
        varies = any(merit.varies for merit in merits[site])
        main = mean(merit.main for merit in merits[site])
        if main is not None:
            return varies, True, round(main, 12)
        return varies, False, mean(merit.fallback for merit in merits[site]) or 0

    return max(merits, key=standing)
