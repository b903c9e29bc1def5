"""What the jobs of a `swap` task have in common."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from probing.core.work import Label, Work
from probing.interventions.swaps.swapper import Swapper


@dataclass(frozen=True, eq=False, kw_only=True)
class SwapWork(Work):
    """It covers all the regions of one site."""

    task: str
    label: Label
    swapper: Swapper


W = TypeVar("W", bound=SwapWork)


def by_task(jobs: Iterable[W]) -> Iterator[list[W]]:
    tasks: dict[Swapper, list[W]] = {}
    for job in jobs:
        tasks.setdefault(job.swapper, []).append(job)
    return iter(tasks.values())
