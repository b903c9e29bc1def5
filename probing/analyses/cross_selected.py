"""A split's score, where each of its parts has the probe that was chosen without that part."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from probing.analyses.measurements import CrossSelected
from probing.analyses.selection import Selection
from probing.analyses.setup import Setup
from probing.core.job import Predictor
from probing.core.predictions import Prediction
from probing.core.scoring import SplitScore
from probing.core.site import Site
from probing.core.sums import formula_of, score_of
from probing.core.within import score_within
from probing.core.work import PLAIN, Label, Outcomes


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

        scored = []
        for (site, part), rows in rows_by_choice.items():
            label = Label(PLAIN, site, seed)
            makers = [
                replace(each, without_part=part) for each in predictors if each.label == label
            ]
            (prediction,) = selection.setup.predict(makers, outcomes, split)
            scored.append((rows, prediction._replace(logits=convert(prediction.logits))))
        inflation = max(choices.inflation[seed], scored[0][1].inflation(split))
        yield CrossSelected(seed, _joined(scorer, split, scored), sites, inflation)


def _joined(
    scorer: Setup, split: str, scored: Sequence[tuple[np.ndarray, Prediction]]
) -> SplitScore:
    """One score, from masks of rows that each have a prediction for the whole split.

    A part may be too small for a metric that ranks its rows. So the main metric's terms are each
    prediction's on the whole split, from which every part takes its own.
    """
    task = scorer.task
    targets = task.targets[split]
    scores = [scorer.score(prediction, split) for _, prediction in scored]
    if len(scores) == 1:
        return scores[0]
    logits = np.zeros_like(scored[0][1].logits)
    terms = np.zeros(scores[0].statistics.shape)
    blocks = np.zeros(len(targets), np.int64)
    for number, ((rows, prediction), score) in enumerate(zip(scored, scores, strict=True)):
        logits[rows] = prediction.logits[rows]
        units = targets.in_units(rows)
        terms[units] = score.statistics[units]
        folds = prediction.blocks(split)
        blocks[rows] = number if folds is None else folds[rows]
    joined = score_within(task.score, task.metric, targets, logits, blocks, by_size=True)
    main = score_of(task.metric, terms.sum(axis=0))
    if top := formula_of(task.metric).top:
        main = np.clip(main, 0, top)
    if any(np.isnan(score.metrics[task.metric]) for score in scores):
        main = np.array(np.nan)
    return replace(joined, metrics={**joined.metrics, task.metric: float(main)}, statistics=terms)
