"""What the jobs of a `swap` task have in common, and how long ones are saved as they go."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from probing.core.work import Checkpoint, Label, Work
from probing.core.world import World
from probing.interventions.swaps.swapper import Swapper

_CHECKPOINT_SECONDS = 5.0
"""An interruption loses at most this much work, and one batch."""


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


class Saver:
    """Writes a checkpoint on rank 0, unless it has just done so."""

    def __init__(self, checkpoint: Checkpoint, world: World) -> None:
        self._checkpoint = checkpoint
        self._world = world
        self._saved_at = time.monotonic()

    def offer(self, state: Callable[[], dict[str, Any]]) -> None:
        if self._world.rank == 0 and time.monotonic() - self._saved_at >= _CHECKPOINT_SECONDS:
            self._checkpoint.write(state())
            self._saved_at = time.monotonic()
