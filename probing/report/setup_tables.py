"""The tables that say how runs were set up: models, settings, data and signatures."""

import json
from collections.abc import Sequence
from typing import Any

from probing.report.runs import TaskScores, run_names
from probing.report.table import Cell, Table, columns_of
from probing.results.differences import differing
from probing.results.file import Results
from probing.results.summary import SPLITS

_SIZES = ("sentences", "targets")
_UNSEEN_SHOWN = 10


def model_of(run: Results) -> str:
    named = [task["model"] for task in run.tasks.values() if task.get("model")]
    parts = run.settings.get("input_module"), run.settings.get("revision")
    return ", ".join(dict.fromkeys(named)) or "@".join(str(part) for part in parts if part)


def run_settings(runs: Sequence[Results]) -> Table:
    settings = [{"model": model_of(run), **run.settings} for run in runs]
    columns = _differing(run_names(runs), settings)
    return Table("settings", "Settings that differ", "", columns)


def task_settings(task: TaskScores) -> Table:
    settings = [
        run.entry.get("settings", {})
        | {f"{k} data": _digest(split) for k, split in run.entry.get("splits", {}).items()}
        for run in task.runs
    ]
    columns = _differing([run.name for run in task.runs], settings)
    return Table("settings", "Task settings that differ", "", columns)


def data(task: TaskScores) -> Table:
    records = (
        {"run": run.name, "split": SPLITS.get(name, name)}
        | {size: split.get(size) for size in _SIZES}
        | {
            key.replace("_", " "): count
            for key, count in split.items()
            if key not in _SIZES and isinstance(count, int) and count
        }
        | {"labels unseen in training": _unseen(split), "digest": _digest(split)}
        for run in task.runs
        for name, split in run.entry.get("splits", {}).items()
    )
    columns = columns_of(records)
    last = ("labels unseen in training", "digest")
    return Table("data", "Data", "", dict(sorted(columns.items(), key=lambda c: c[0] in last)))


def signatures(task: TaskScores) -> Table:
    records = (
        {"run": run.name, "devices": run.entry.get("devices"), "signature": row["signature"]}
        for run in task.runs
        for row in run.best_rows(run.split)
        if row.get("signature")
    )
    return Table("signatures", "Signatures", "Of the scores in the summary.", columns_of(records))


def _differing(names: list[str], settings: list[dict[str, Any]]) -> dict[str, list[Cell]]:
    """A row for each run, and a column for each key whose values aren't all the same."""
    columns: dict[str, list[Cell]] = {
        key: list(map(_setting, values)) for key, values in differing(settings).items()
    }
    return {"run": list(names), **columns} if columns else {}


def _setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _digest(split: dict[str, Any]) -> str:
    return split.get("data", "")[:12]


def _unseen(split: dict[str, Any]) -> str:
    counts = sorted(split.get("unseen_labels", {}).items(), key=lambda item: -item[1])
    shown = ", ".join(f"{label} ({count})" for label, count in counts[:_UNSEEN_SHOWN])
    more = len(counts) - _UNSEEN_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown
