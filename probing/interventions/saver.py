"""Saving long work as it goes."""

import time
from collections.abc import Callable
from typing import Any

from probing.core.work import Checkpoint
from probing.core.world import World

_CHECKPOINT_SECONDS = 5.0
"""An interruption loses at most this much work, and one batch."""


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
