"""A split's score, where each of its parts has the probe that was chosen without that part."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from probing.analyses.best_place import Selection, inflation_of
from probing.analyses.measurements import CrossSelected
from probing.analyses.merit import best_of, merit_on
from probing.analyses.piece_scores import narrowed, piece_metrics
from probing.analyses.setup import Setup
from probing.core.intervals import Estimate, estimate
from probing.core.job import Predictor
from probing.core.scoring import SplitScore
from probing.core.site import Site
from probing.core.splitter import Splitter
from probing.core.sums import formula_of, score_of
from probing.core.targets import Targets, groups_of
from probing.core.within import score_within
from probing.core.work import PLAIN, Label, Outcomes


class Share(NamedTuple):
    """Some rows of a split, and how the probe that they are given scores the whole of it."""

    rows: np.ndarray
    score: SplitScore
    folds: np.ndarray | None
    """Its `Prediction.blocks`."""


def cross_selected(
    selection: Selection,
    scorer: Setup,
    predictors: Sequence[Predictor],
    outcomes: Outcomes,
    split: str,
    convert: Callable[[np.ndarray], np.ndarray] = lambda logits: logits,
) -> Iterator[CrossSelected]:
    """`predictors` are the selection's probes, as they score a split of the `scorer`'s task. That
    may be another task than their own, in whose terms `convert` puts their logits."""
    choices = selection.choices(outcomes)
    task = scorer.task
    targets = task.targets[split]
    for seed in selection.setup.seeds:
        if seed not in choices.without_part:
            yield CrossSelected(seed, None, [], 1.0)
            continue
        if scorer is selection.setup:
            parts = scorer.splitter.parts(seed)
        else:
            parts = selection.parts_of(targets, seed)

        # The parts that chose alike are scored together.
        rows_by_choice: dict[tuple[Site, int | None], np.ndarray] = {}
        sites = []
        for part in np.unique(parts).tolist():
            site = choices.site(seed, part)
            sites.append(site)
            first = next(each for each in predictors if each.label == Label(PLAIN, site, seed))
            choice = site, part if part in outcomes[first.key].without_part else None
            rows_by_choice[choice] = rows_by_choice.get(choice, False) | (parts == part)

        shares = []
        chosen: list[Predictor] = []
        inflation = choices.inflation[seed]
        for (site, part), rows in rows_by_choice.items():
            label = Label(PLAIN, site, seed)
            makers = [
                replace(each, without_part=part) for each in predictors if each.label == label
            ]
            (prediction,) = selection.setup.predict(makers, outcomes, split)
            score = scorer.score(prediction._replace(logits=convert(prediction.logits)), split)
            shares.append(Share(rows, score, prediction.blocks(split)))
            chosen += narrowed(prediction.predictors, split, rows)
            inflation = max(inflation, prediction.inflation)
        score = joined(task, targets, shares)
        are_own_folds = scorer is selection.setup and bool(scorer.splitter.folds)
        by_piece = piece_metrics(chosen, outcomes, split, by_size=not are_own_folds)
        yield CrossSelected(
            seed, replace(score, metrics=score.metrics | by_piece), sites, inflation
        )


def cross_select_outputs(
    task: Any, splitter: Splitter, seed: int, outputs: Mapping[int, Mapping[Site, np.ndarray]]
) -> CrossSelected:
    """For probes whose logits on validation were kept: by part and site, those of the probe that
    was chosen without the part."""
    targets = splitter.targets["val"]
    parts = splitter.parts(seed)
    units = groups_of(targets.unit_keys())
    shares = []
    sites = []
    estimates: list[Estimate] = []
    for part, by_site in outputs.items():
        scores = {site: task.score(targets, logits) for site, logits in by_site.items()}
        others = splitter.may_choose & (parts != part)
        best = best_of({site: [merit_on(task, targets, scores[site], others)] for site in scores})
        sites.append(best)
        shares.append(Share(parts == part, scores[best], None))
        estimates += (estimate([each.statistics], task.metric, units) for each in scores.values())
    return CrossSelected(seed, joined(task, targets, shares), sites, inflation_of(estimates))


def joined(task: Any, targets: Targets, shares: Sequence[Share]) -> SplitScore:
    """One score of the split.

    A part may be too small for a metric that ranks its rows. So the main metric's terms are each
    probe's on the whole split, from which every part takes its own.
    """
    scores = [share.score for share in shares]
    if len(scores) == 1:
        return scores[0]
    logits = np.zeros_like(scores[0].outputs)
    terms = np.zeros(scores[0].statistics.shape)
    blocks = np.zeros(len(targets), np.int64)
    for number, (rows, score, folds) in enumerate(shares):
        logits[rows] = cast(np.ndarray, score.outputs)[rows]
        units = targets.in_units(rows)
        terms[units] = score.statistics[units]
        blocks[rows] = number if folds is None else folds[rows]
    whole = score_within(task.score, task.metric, targets, logits, blocks, by_size=True)
    main = score_of(task.metric, terms.sum(axis=0))
    if top := formula_of(task.metric).top:
        main = np.clip(main, 0, top)
    if any(np.isnan(score.metrics[task.metric]) for score in scores):
        main = np.array(np.nan)
    return replace(whole, metrics={**whole.metrics, task.metric: float(main)}, statistics=terms)
