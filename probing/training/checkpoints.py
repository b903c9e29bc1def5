"""The state of unfinished training, in one file that rank 0 writes."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from torch import Tensor
from torch.utils._pytree import tree_map_only

from probing.core.work import Checkpoint
from probing.core.world import World
from probing.data.notices import log_notices
from probing.notice_table import Notice
from probing.training.learner import Learner
from probing.training.stream import Stream

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoints:
    """A checkpoint doesn't depend on how the learners were divided, so a run may continue on
    another number of devices."""

    file: Checkpoint
    world: World
    keep: Callable[[int], None] | None = None
    """Callback that keeps a permanent copy of a step. It gets step 0, and each step whose
    checkpoint was just written or restored, so a kill between the two leaves no gap."""

    @classmethod
    def of(cls, file: Checkpoint, world: World) -> Self:
        """For frozen probes, whose steps are kept, if at all, as copies of the checkpoint."""
        return cls(file, world, file.keep if file.keeps_steps else None)

    def save(self, step: int, streams: Sequence[Stream], learners: Sequence[Learner]) -> None:
        """`learners` are those whose state this process contributes."""
        mine = {learner.name: learner.state_dict() for learner in learners}
        # A GPU's tensors would arrive on that GPU, which rank 0 may not have.
        parts = self.world.gather(tree_map_only(Tensor, Tensor.cpu, mine))
        state = {
            "step": step,
            "positions": {stream.name: stream.position for stream in streams},
            "learners": {name: state for part in parts for name, state in part.items()},
        }
        self.world.on_rank_zero(lambda: self.file.write(state))
        self._keep(step)

    def restore(self, streams: Sequence[Stream], learners: Sequence[Learner]) -> int:
        """The step to go on from."""
        names = self.world.gather([learner.name for learner in learners])
        state = self.world.on_rank_zero(
            lambda: self._read({name for part in names for name in part})
        )
        if state is None:
            self._keep(0)
            return 0
        for stream in streams:
            stream.position = state["positions"][stream.name]
        for learner in learners:
            learner.load_state_dict(state["learners"][learner.name])
        logger.info("continuing from step %d of %s", state["step"], self.file)
        self._keep(state["step"])
        return state["step"]

    def discard(self) -> None:
        """Once the outcome of training is saved."""
        self.world.on_rank_zero(self.file.discard)

    def _keep(self, step: int) -> None:
        if self.keep:
            self.world.on_rank_zero(partial(self.keep, step))

    def _read(self, learners: set[str]) -> dict[str, Any] | None:
        state = self.file.read()
        if state and learners - state["learners"].keys():
            log_notices([Notice.OTHER_PROBES(file=self.file)])
            return None
        return state
