"""What an analysis is: it yields jobs, and reduces their predictions to rows of results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from probing.analyses.measurements import Measure, Measurements
from probing.analyses.setup import Setup
from probing.core.work import Outcomes, Work


@dataclass(frozen=True, eq=False)
class Analysis:
    """A run calls these methods in order. A subclass overrides those that it needs."""

    setup: Setup
    settings: Any
    """An instance of the settings in its `Listing`."""

    def check(self) -> None:
        """Refuse, before anything is trained, what it can't do with this task or this model."""

    def jobs(self) -> Iterable[Work]:
        """The work that it needs. The scheduler saves, resumes and divides that."""
        return ()

    def rows(self, jobs: Sequence[Any], outcomes: Outcomes) -> Iterable[Measure]:
        """From what `jobs` gave. By default each probe gets a row on val and on test."""
        return self.setup.measure(jobs, outcomes)

    def summarize(self, measurements: Measurements) -> dict[str, Any]:
        """Once all rows are there: what it adds to the task's entry. It may add to rows too."""
        return {}
