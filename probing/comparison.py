"""How saved runs differ, in settings and in scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probing.analysis.bootstrap import Difference, resample
from probing.analysis.statistics import load_statistics, statistics_path
from probing.errors import UserError
from probing.results import Results

Layer = int | str


@dataclass(frozen=True)
class Gap:
    size: float
    place: str


def differing_settings(runs: Sequence[Results]) -> dict[str, list[Any]]:
    """Each key's value in each run, where they aren't all the same. Tasks' keys are `task.key`,
    and `task.<split> data` is a digest of the data itself."""
    shared = [name for name in runs[0].tasks if all(name in run.tasks for run in runs)]
    flat = [dict(run.settings) for run in runs]
    for settings, run in zip(flat, runs, strict=True):
        for name in shared:
            task = run.tasks[name]
            settings |= {f"{name}.{key}": value for key, value in task["settings"].items()}
            settings |= {f"{name}.{k} data": v["data"][:12] for k, v in task["splits"].items()}
    return differing(flat)


def differing(settings: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Each key's values, where they aren't all the same."""
    keys = dict.fromkeys(key for each in settings for key in each)
    values = {key: [each.get(key) for each in settings] for key in keys}
    return {key: each for key, each in values.items() if any(v != each[0] for v in each)}


def compare_scores(runs: Sequence[Results]) -> tuple[Gap | None, list[str]]:
    """The widest range of any metric over the runs, among all splits, layers and seeds; and the
    rows that can't be compared, because a run lacks them or scored another number of targets.

    Seeds are paired in their order, so that runs which differ in their seed can be compared.
    """
    tables = [_by_place(run) for run in runs]
    widest, unmatched = None, []
    for place in dict.fromkeys(place for table in tables for place in table):
        rows = [table[place] for table in tables if place in table]
        if len(rows) < len(runs) or len({row["n"] for row in rows}) > 1:
            unmatched.append(place)
            continue
        # A code's length is compared as its compression, which is on a score's scale.
        for metric in sorted(rows[0]["metrics"].keys() - {"codelength_bits"}):
            values = [row["metrics"][metric] for row in rows if metric in row["metrics"]]
            if widest is None or max(values) - min(values) > widest.size:
                widest = Gap(max(values) - min(values), f"{metric} of {place}")
    return widest, unmatched


def paired_test(
    task: str, split: str, first: tuple[Results, Layer], second: tuple[Results, Layer]
) -> Difference | None:
    """The second's main metric minus the first's, each for its first seed at the given layer. None
    unless both were scored by that metric on the same sentences, and their folders' statistics
    are those of these scores."""
    entries = [run.tasks[task] for run, _ in (first, second)]
    facts = [(e["metric"], e["splits"].get(split, {}).get("data")) for e in entries]
    if facts[0] != facts[1] or not all(run.rows(task, split) for run, _ in (first, second)):
        return None
    systems, scores = [], []
    for (run, layer), entry in zip((first, second), entries, strict=True):
        layers = list(dict.fromkeys(row["layer"] for row in run.rows(task, split)))
        if layer not in layers:
            raise UserError(f"{run.folder} has no layer {layer} for {task}; it has {layers}")
        place = split, layer, entry["best"]["seed"]
        systems.append(load_statistics(statistics_path(run.folder, task), place))
        (row,) = (r for r in run.rows(task, split) if (split, r["layer"], r["seed"]) == place)
        scores.append(row["metrics"][entry["metric"]])
    if systems[0].shape != systems[1].shape:
        return None
    before, after = resample(systems, entries[0]["metric"])
    agree = np.allclose([before.score, after.score], scores, rtol=0, atol=1e-5)
    return after.minus(before) if agree else None


def layer_name(layer: Layer) -> str:
    return f"layer {layer}" if isinstance(layer, int) else f"({layer})"


def _by_place(run: Results) -> dict[str, dict[str, Any]]:
    table = {}
    seeds: dict[str, list[int]] = {}
    for row in run.results:
        known = seeds.setdefault(row["task"], [])
        if row["seed"] not in known:
            known.append(row["seed"])
        place = f"{row['task']} {row['split']}, {layer_name(row['layer'])}, {row['condition']}"
        turn = known.index(row["seed"])
        table[f"{place}, seed no. {turn + 1}" if turn else place] = row
    return table
