"""The runs that a user names, as results in memory or by their folders."""

import os
from collections.abc import Iterable
from pathlib import Path

from probing.errors import UserError
from probing.results.file import Results

Run = Results | str | os.PathLike[str]
"""Results, their run's folder, or their `results.json`."""


def gather_runs(runs: Run | Iterable[Run]) -> list[Results]:
    """The results of one run or of several, in the order given."""
    if isinstance(runs, str) or not isinstance(runs, Iterable):
        runs = [runs]
    named = list(runs)
    if not named:
        raise UserError("no run was given; pass results, or a run's folder")
    # A glob such as `runs/exp/*` also matches the experiment's `results.tsv`.
    without_tsv = [run for run in named if not _is_results_tsv(run)]
    return [_results_of(run) for run in without_tsv or named]


def _is_results_tsv(run: Run) -> bool:
    return isinstance(run, str | os.PathLike) and Path(run).name == "results.tsv"


def _results_of(run: Run) -> Results:
    if isinstance(run, Results):
        return run
    if isinstance(run, str | os.PathLike):
        return Results.load(Path(run))
    raise UserError(f"a run can't be of type {type(run).__name__}; pass results, or a run's folder")
