"""Intervals and paired tests for the rows of one split, and the reasons where there are none."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from probing.core.intervals import GROUPS_FOR_INTERVAL, GROUPS_FOR_TEST, estimate
from probing.core.site import Site
from probing.core.sums import constant_sides, formula_of
from probing.results.file import Row, has_one_class

Scored = Sequence[tuple[Row, np.ndarray]]
"""Rows of one split, each with its `Task.statistics`."""


def add_uncertainty(scored: Scored, metric: str, groups: np.ndarray, best: Site) -> None:
    """Give each row its `interval`, and each probe its test against the best layer's."""
    probes: dict[Site, dict[int, tuple[Row, np.ndarray]]] = {}
    if any(has_one_class(row) for row, _ in scored):
        return
    for row, terms in scored:
        score = row["metrics"][metric]
        if score is not None and (interval := estimate([terms], metric, groups).interval):
            # Rounding can put a score just past the end: sacreBLEU's best is a hair over 100.
            row["interval"] = min(interval[0], score), max(interval[1], score)
        if row["condition"] == "probe":
            probes.setdefault(Site.of(row), {})[row["seed"]] = row, terms
    seeds = list(probes[best])
    tests = [("against_best", [seed]) for seed in seeds]
    tests += [("mean_against_best", seeds)] if len(seeds) > 1 else []
    for name, among in tests:
        theirs = estimate([probes[best][seed][1] for seed in among], metric, groups)
        for layer in probes.keys() - {best}:
            rows, arrays = zip(*(probes[layer][seed] for seed in among), strict=True)
            if test := estimate(arrays, metric, groups).minus(theirs):
                for row in rows:
                    row[name] = test._asdict()


def caveats(scored: Scored, metric: str, groups: np.ndarray) -> Iterator[str]:
    """Why a score is undefined, or lacks an interval or a test."""
    split, count = scored[0][0]["split"], len(np.unique(groups))
    if count < GROUPS_FOR_INTERVAL:
        lacks = "interval" if count >= GROUPS_FOR_TEST else "interval or p"
        advice = "; if a record holds many sentences, divide it (in columns, by blank lines)"
        yield (
            f"{split} has only {count} independent record(s), too few to tell how its scores vary, "
            f"so they have no {lacks}{advice if scored[0][0]['n'] > len(groups) else ''}"
        )
    elif any(has_one_class(row) for row, _ in scored):
        yield f"every target in {split} has the same class, so its scores have no interval or p"
    elif (formula := formula_of(metric)).fewest and not formula.is_testable(scored[0][1]):
        least, side = formula.fewest
        yield (
            f"{split} has under {least} {side} targets, on which {metric} is too high on average, "
            "so it has no interval or p; auroc has both"
        )
    elif any("interval" not in row and row["metrics"][metric] is not None for row, _ in scored):
        yield f"some scores on {split} rest on too few of its records to have an interval"
    undefined = [(row, terms) for row, terms in scored if row["metrics"][metric] is None]
    if undefined and formula_of(metric).top:
        yield f"{metric} is undefined on {split}, which lacks a class or has nothing to score"
    elif any(constant_sides(terms.sum(axis=0))[1].any() for _, terms in undefined):
        yield f"{metric} is undefined on {split}, as its labels are constant; read mse"
    elif undefined:
        names = ", ".join(dict.fromkeys(_name(row) for row, _ in undefined))
        yield f"{metric} is undefined on {split} where the predictions are constant: {names}"


def _name(row: Mapping[str, object]) -> str:
    return f"{row['condition']} at layer {Site.of(row)}".removesuffix(" at layer none")
