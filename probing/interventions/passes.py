"""An edit under a behaviour is a job. This runs such jobs: passes of the language model.

All the edits of one behaviour share each batch, and with it the untouched pass below their sites.
The processes divide the batches, and the sums so far are kept in a checkpoint.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from probing import progress
from probing.activations.frozen import Activations
from probing.activations.placed_edits import AtPieces, Everywhere, PlacedEdit
from probing.core.edit import Edit
from probing.core.work import Label, Outcome, Round, Runner, Work, Workplace
from probing.files.hashing import digest
from probing.interventions.behaviours import Behaviour
from probing.interventions.saver import Saver

logger = logging.getLogger(__name__)


class LearntEdit(NamedTuple):
    """An edit whose parameters another job fits."""

    job: Work
    name: str
    """It says how `make` gets the edit from the job's outcome."""
    make: Callable[..., Edit]
    further_jobs: tuple[Work, ...] = ()
    """Their outcomes are given to `make` after that."""

    @property
    def jobs(self) -> list[Work]:
        return [self.job, *self.further_jobs]

    @property
    def key(self) -> str:
        return digest(*(job.key for job in self.jobs), self.name)


@dataclass(frozen=True, eq=False)
class EditJob(Work):
    """Its outcome's `outputs` are the behaviour's."""

    task: str
    label: Label
    behaviour: Behaviour
    edit: Edit | LearntEdit | None
    """None for the untouched model."""
    model: Activations
    spares_first: bool = False
    """Whether the edit leaves each text's first position alone."""
    positions: Literal["all", "last"] = "all"
    """`last` is the behaviour's `last_positions`."""
    fold: int = 0
    """If the behaviour has only one fold's rows: which, from 1."""

    @property
    def name(self) -> str:
        return self.label.name_in(self.fold)

    @cached_property
    def key(self) -> str:
        model = self.model.fingerprint, self.model.language_model.key
        edit = self.edit and (self.edit.key, self.spares_first, self.positions)
        return digest(self.name, *model, self.behaviour.key, edit)

    @property
    def runner(self) -> Runner:
        return run_passes

    @property
    def needs(self) -> Sequence[Work]:
        return self.edit.jobs if isinstance(self.edit, LearntEdit) else []

    def the_edit(self, outcome_of: Callable[[Work], Outcome]) -> Edit | None:
        if isinstance(self.edit, LearntEdit):
            return self.edit.make(*map(outcome_of, self.edit.jobs))
        return self.edit


def run_passes(jobs: Sequence[EditJob], workplace: Workplace) -> Iterator[Round]:
    by_behaviour: dict[str, list[EditJob]] = {}
    for job in jobs:
        by_behaviour.setdefault(job.behaviour.key, []).append(job)
    for together in by_behaviour.values():
        passes = _Passes(together, workplace)
        yield passes.run()
        workplace.world.on_rank_zero(passes.checkpoint.discard)


class _Passes:
    """One behaviour under several edits. Only rank 0 holds the sums."""

    def __init__(self, jobs: Sequence[EditJob], workplace: Workplace) -> None:
        self._jobs = jobs
        self._world = workplace.world
        self._behaviour = jobs[0].behaviour
        self._model = jobs[0].model.language_model
        self._cloze = self._behaviour.questions(self._model)
        self._questions = digest(self._cloze.ids.values, self._cloze.reads.values)
        edits = {job: job.the_edit(workplace.needed) for job in jobs}
        self._edits = [self._placed(job, edit) for job, edit in edits.items() if edit is not None]
        # Rank 0 decides which shortcuts hold, so that every process takes the same batches.
        self._way = self._world.on_rank_zero(lambda: self._model.way_for(self._cloze, self._edits))
        # In the model's answers the untouched pass comes first, and then each edit's.
        numbers = iter(range(1, len(jobs) + 1))
        self._pass_of_job = [0 if edit is None else next(numbers) for edit in edits.values()]
        self._sums = np.zeros((len(jobs), self._cloze.slots))
        self._is_done = np.zeros(len(self._cloze.ids), bool)
        self.checkpoint = workplace.checkpoint(jobs, f"passes-{self._behaviour.name}")

    def run(self) -> dict[EditJob, Outcome]:
        world = self._world
        batches = world.on_rank_zero(self._remaining_batches)
        total = len(self._is_done)
        done = total - sum(map(len, batches))
        saver = Saver(self.checkpoint, world)
        with progress.bar(f"Scoring {self._behaviour.name}", total, done) as advance:
            for start in range(0, len(batches), world.size):
                turn = batches[start : start + world.size]
                mine = [self._answer(rows) for rows in world.portion(turn)]
                for answers in world.gather(mine):
                    for answer in answers:
                        self._add(*answer)
                saver.offer(self._state)
                advance(sum(map(len, turn)))
        if world.rank != 0:
            return {}
        outputs = (torch.from_numpy(self._behaviour.outputs(sums).copy()) for sums in self._sums)
        return {
            job: Outcome(weights={"outputs": its_outputs})
            for job, its_outputs in zip(self._jobs, outputs, strict=True)
        }

    def _placed(self, job: EditJob, edit: Edit) -> PlacedEdit:
        edit = edit.on(job.model.placement.device)
        first = int(job.spares_first)
        if job.positions == "all":
            return Everywhere(edit, first)
        questions = np.flatnonzero(self._last_positions >= first)
        positions = self._last_positions[questions]
        return AtPieces(edit.site, lambda vectors, _: edit(vectors), questions, positions)

    @cached_property
    def _last_positions(self) -> np.ndarray:
        return self._behaviour.last_positions(self._cloze)

    def _answer(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        slots, nats = self._model.answer(self._cloze, rows, self._edits, self._way)
        return rows, slots, nats[self._pass_of_job]

    def _add(self, rows: np.ndarray, slots: np.ndarray, nats: np.ndarray) -> None:
        np.add.at(self._sums.T, slots, nats.T)
        self._is_done[rows] = True

    def _state(self) -> dict[str, Any]:
        return {
            "questions": self._questions,
            "done": torch.from_numpy(self._is_done),
            "sums": {job.key: torch.tensor(self._sums[i]) for i, job in enumerate(self._jobs)},
        }

    def _remaining_batches(self) -> list[np.ndarray]:
        """After taking up what the checkpoint holds."""
        state = self.checkpoint.read()
        if state and state["questions"] == self._questions:
            self._is_done[:] = state["done"].numpy()
            self._sums[:] = [state["sums"][job.key].numpy() for job in self._jobs]
            logger.info("continuing from row %d of %s", self._is_done.sum(), self.checkpoint)
        remaining = np.flatnonzero(~self._is_done)
        return self._model.batches(self._cloze, remaining, self._way) if len(remaining) else []
