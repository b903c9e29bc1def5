"""What an analysis is, and how a task's analyses become its trials and its rows."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from pkgutil import resolve_name
from typing import Any

from probing.activations.frozen import Activations
from probing.analyses import ANALYSES
from probing.analyses.measurements import Key, Measure, Measurements
from probing.core.site import Place
from probing.probes.fitted import FittedProbes
from probing.probes.trial import MAIN, Sweep, Trial


class Analysis:
    """A run calls these methods in order. A subclass overrides those that it needs."""

    def check(self, sweep: Sweep, activations: Activations) -> None:
        """Refuse, before anything is trained, what it can't do with this task or this model."""

    def trials(self, sweep: Sweep) -> Iterable[Trial]:
        """The probes that it needs. Each gets a row on val and test, under its spec's condition.
        Those of a trial named `MAIN` are fitted together with the plain probes."""
        return ()

    def rows(self, fitted: FittedProbes) -> Iterable[Measure]:
        """Any further rows."""
        return ()

    def summarize(self, found: Measurements, seeds: Sequence[int]) -> dict[str, Any]:
        """Once all rows are there: what it adds to the task's entry. It may add to rows too."""
        return {}


def named(names: Collection[str]) -> list[Analysis]:
    return [resolve_name(place)() for name, place in ANALYSES.items() if name in names]


def plan_trials(sweep: Sweep, analyses: Iterable[Analysis]) -> list[Trial]:
    """The plain probes' trial comes first, and those of cross-validation's folds last."""
    trials = [trial for analysis in analyses for trial in analysis.trials(sweep)]
    joining = [spec for trial in trials if trial.name == MAIN for spec in trial.specs]
    joining.sort(key=lambda spec: sweep.seeds.index(spec.seed))
    trials = [Trial(sweep, MAIN, [*sweep.specs, *joining]), *(t for t in trials if t.name != MAIN)]
    folds = range(1, sweep.fold_count + 1)
    return trials + [t.in_fold(fold) for t in trials if not t.train_share for fold in folds]


def measure(
    fitted: FittedProbes,
    analyses: Sequence[Analysis],
    best: Place | None = None,
    borrowed: Iterable[Measure] = (),
) -> tuple[Measurements, dict[str, Any]]:
    """The task's rows, and the analyses' summaries. Give `best` if the probes were trained and
    chosen on another task. `borrowed` are rows that other tasks' probes gave on its data."""
    found, task, seeds = Measurements(fitted.sweep, best), fitted.sweep.task, fitted.sweep.seeds
    for trial in fitted.trials:
        if trial.is_scored:
            found.score(fitted, trial)
    for split in task.scored_splits:
        for condition, outputs in task.plain_baselines(task.splits[split]).items():
            score = task.score_outputs(task.splits[split], outputs)
            found.add(Measure.of(Key(split, condition, "none", seeds[0]), score))
    for row in chain(*(analysis.rows(fitted) for analysis in analyses), borrowed):
        found.add(row)
    found.add_uncertainty(seeds)
    summaries = [analysis.summarize(found, seeds) for analysis in analyses]
    found.mark_optimistic(is_trained=any(saved.standing for saved in fitted.saved.values()))
    return found, {key: value for summary in summaries for key, value in summary.items()}
