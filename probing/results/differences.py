"""How saved runs differ, in settings and in scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from probing.core.site import RESIDUAL
from probing.results.file import Results
from probing.results.sharing import without_folders
from probing.results.summary import DETAILS


@dataclass(frozen=True)
class Gap:
    """How far runs differ in one score, and which score that is."""

    size: float
    place: str


def differing_settings(runs: Sequence[Results]) -> dict[str, list[Any]]:
    """Each key's value in each run, where they aren't all the same. Tasks' keys are `task.key`,
    and `task.<split> data` is a digest of the data itself."""
    runs = [without_folders(run) for run in runs]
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
    rows that can't be compared, because a run lacks them, scored another number of targets, or
    alone has an undefined score.

    Seeds are paired in their order, so that runs which differ in their seed can be compared.
    The `unlike_metrics` are left out.
    """
    unlike = unlike_metrics(runs)
    tables = [_by_place(run) for run in runs]
    widest, unmatched = None, []
    for place in dict.fromkeys(place for table in tables for place in table):
        rows = [table[place] for table in tables if place in table]
        if len(rows) < len(runs) or len({row["n"] for row in rows}) > 1:
            unmatched.append(place)
            continue
        # A code's length is compared as its compression, which is on a score's scale.
        left_out = {"codelength_bits", *unlike.get(rows[0]["task"], ())}
        for metric in sorted(rows[0]["metrics"].keys() - left_out):
            values = [row["metrics"][metric] for row in rows if metric in row["metrics"]]
            if None in values:
                unmatched += [place] if len(set(values)) > 1 else []
            elif widest is None or max(values) - min(values) > widest.size:
                widest = Gap(max(values) - min(values), f"{metric} of {place}")
    return widest, unmatched


def unlike_metrics(runs: Sequence[Results]) -> dict[str, list[str]]:
    """By task, the metrics that the runs define in different ways."""
    unlike = {}
    for name in runs[0].tasks:
        entries = [run.tasks[name] for run in runs if name in run.tasks]
        if metrics := differing([entry.get("metric_variants", {}) for entry in entries]):
            unlike[name] = list(metrics)
    return unlike


def layer_name(layer: int | str) -> str:
    return f"layer {layer}" if isinstance(layer, int) else f"({layer})"


def _by_place(run: Results) -> dict[str, dict[str, Any]]:
    table = {}
    seeds: dict[str, list[int]] = {}
    for row in run.results:
        known = seeds.setdefault(row["task"], [])
        if row["seed"] not in known:
            known.append(row["seed"])
        place = f"{row['task']} {row['split']}, {layer_name(row['layer'])}, {row['condition']}"
        own = (key for key in ("site", "head", *DETAILS) if row.get(key, RESIDUAL) != RESIDUAL)
        place += "".join(f", {key} {row[key]}" for key in own)
        turn = known.index(row["seed"])
        table[f"{place}, seed no. {turn + 1}" if turn else place] = row
    return table
