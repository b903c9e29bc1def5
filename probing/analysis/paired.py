"""The paired test between two saved scores."""

import numpy as np

from probing.analysis.bootstrap import Difference, resample
from probing.analysis.statistics import load_statistics, statistics_path
from probing.errors import UserError
from probing.results import Results


def paired_test(
    task: str, split: str, first: tuple[Results, int | str], second: tuple[Results, int | str]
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
