"""Intervals and paired tests for the rows of one split, and the reasons where there are none."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from probing.core.intervals import GROUPS_FOR_INTERVAL, GROUPS_FOR_TEST, Estimate, estimate, holm
from probing.core.metric_names import STAND_INS
from probing.core.ranks import FEWEST_NEGATIVES
from probing.core.site import Site
from probing.core.sums import constant_sides, formula_of
from probing.notice_table import Notice
from probing.results.file import Row, has_one_class

Scored = Sequence[tuple[Row, np.ndarray]]
"""Rows of one split, each with its `Task.statistics`."""


def add_uncertainty(
    scored: Scored, metric: str, groups: np.ndarray, best: Site, condition: str = "probe"
) -> None:
    """Give each row its `interval`, and each of that condition its test against the best
    layer's."""
    probes: dict[Site, dict[int, tuple[Row, np.ndarray]]] = {}
    if any(has_one_class(row) for row, _ in scored):
        return
    for row, terms in scored:
        add_interval(row, terms, metric, groups)
        if row["condition"] == condition:
            probes.setdefault(Site.of(row), {})[row["seed"]] = row, terms
    seeds = list(probes[best])
    tests = [("against_best", [seed]) for seed in seeds]
    tests += [("mean_against_best", seeds)] if len(seeds) > 1 else []
    # On validation the best was chosen by these very scores, so any pair might have been tested.
    others = len(probes) - 1
    possible = others * len(probes) // 2 if scored[0][0]["split"] == "val" else others

    def mean_at(site: Site, among: Sequence[int]) -> Estimate:
        rows, arrays = zip(*(probes[site][seed] for seed in among), strict=True)
        return estimate(arrays, metric, groups, rows[0].get("inflation", 1.0))

    for name, among in tests:
        theirs = mean_at(best, among)
        found = {
            site: test
            for site in probes
            if site != best and (test := mean_at(site, among).minus(theirs))
        }
        corrected = holm([test.p for test in found.values()], possible)
        for (site, test), p in zip(found.items(), corrected, strict=True):
            for seed in among:
                probes[site][seed][0][name] = test._asdict() | {"p": p, "uncorrected_p": test.p}


def add_interval(row: Row, terms: np.ndarray, metric: str, groups: np.ndarray) -> None:
    """That of its main metric, if it has one."""
    score = row["metrics"][metric]
    if score is None:
        return
    if interval := estimate([terms], metric, groups, row.get("inflation", 1.0)).interval:
        # Rounding can put a score just past the end: sacreBLEU's best is a hair over 100.
        row["interval"] = min(interval[0], score), max(interval[1], score)


def caveats(scored: Scored, metric: str, groups: np.ndarray) -> Iterator[str]:
    """Why a score is undefined, or lacks an interval or a test."""
    split = scored[0][0]["split"]
    count = len(np.unique(groups))
    formula = formula_of(metric)
    undefined = [(row, terms) for row, terms in scored if row["metrics"][metric] is None]
    is_one_class = any(has_one_class(row) for row, _ in scored)
    if metric in STAND_INS and len(undefined) == len(scored) and not is_one_class:
        choice = f", so {STAND_INS[metric]} chooses in its place" if split == "val" else ""
        yield Notice.FEW_NEGATIVES(split=split, least=FEWEST_NEGATIVES, choice=choice)
        return
    if count < GROUPS_FOR_INTERVAL:
        lacking = "interval" if count >= GROUPS_FOR_TEST else "interval or p"
        yield Notice.FEW_RECORDS(split=split, count=count, lacking=lacking)
    elif is_one_class:
        yield Notice.ONE_CLASS(split=split)
    elif formula.fewest and not formula.is_testable(scored[0][1]):
        least, side = formula.fewest
        yield Notice.SMALL_CLASS(split=split, least=least, side=side, metric=metric)
    elif any("interval" not in row and row["metrics"][metric] is not None for row, _ in scored):
        yield Notice.SOME_WITHOUT_INTERVAL(split=split)
    if undefined and formula.top:
        yield Notice.UNDEFINED_SHARE(metric=metric, split=split)
    elif any(constant_sides(terms.sum(axis=0))[1].any() for _, terms in undefined):
        yield Notice.CONSTANT_LABELS(metric=metric, split=split)
    elif undefined:
        names = ", ".join(dict.fromkeys(_name(row) for row, _ in undefined))
        yield Notice.CONSTANT_PREDICTIONS(metric=metric, split=split, names=names)


def _name(row: Mapping[str, object]) -> str:
    return f"{row['condition']} at layer {Site.of(row)}".removesuffix(" at layer none")
