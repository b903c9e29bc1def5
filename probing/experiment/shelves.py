"""Where the outcomes of work are kept: in a run's folder, which is then its cache, or in memory.

There is one rule for what is current: the stored key equals the work's.
"""

import glob
import logging
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

from probing.core.work import Checkpoint, Outcome, Work
from probing.data.notices import log_notices
from probing.experiment.folder import ProbeFiles, RunFolder
from probing.files import archive
from probing.files.atomic import remove, replacing
from probing.files.upgrade import is_inherited
from probing.notice_table import Notice
from probing.probes.saved import SavedProbe

logger = logging.getLogger(__name__)

_OUTCOME = "outcome"
_CHECKPOINT = "checkpoint"
_KEPT_STEP = re.compile(r"\.step\d+$")


class Shelves(ABC):
    @abstractmethod
    def clear_for(self, wanted: Sequence[Work]) -> list[bool]:
        """Make room for the work's outcomes, and say for each piece whether it is done already."""

    @abstractmethod
    def load(self, work: Work) -> Outcome:
        """The outcome of work that is done."""

    @abstractmethod
    def save(self, work: Work, outcome: Outcome) -> None: ...

    @abstractmethod
    def checkpoint(self, together: Sequence[Work], name: str) -> Checkpoint: ...


class MemoryShelves(Shelves):
    """For a run that writes nothing."""

    def __init__(self) -> None:
        self._outcomes: dict[str, Outcome] = {}

    def clear_for(self, wanted: Sequence[Work]) -> list[bool]:
        return [work.key in self._outcomes for work in wanted]

    def load(self, work: Work) -> Outcome:
        return self._outcomes[work.key]

    def save(self, work: Work, outcome: Outcome) -> None:
        self._outcomes[work.key] = outcome

    def checkpoint(self, together: Sequence[Work], name: str) -> Checkpoint:
        return _NoCheckpoint()


class _NoCheckpoint:
    keeps_steps = False

    def read(self) -> None:
        return None

    def write(self, state: dict[str, Any]) -> None:
        pass

    def keep(self, step: int) -> None:
        pass

    def discard(self) -> None:
        pass


@dataclass
class FolderShelves(Shelves):
    folder: RunFolder
    resumes: bool = True
    """Whether unfinished work goes on from its checkpoint."""
    keeps_steps: bool = False
    borrowed_from: RunFolder | None = None
    """Another run, whose outcomes serve too. It is only read."""
    former_keys: dict[tuple[str, str], str | None] = field(default_factory=dict)
    """By shelf and task: what files of an earlier format have in place of the work's key."""
    _current: dict[tuple[Path, str], Path] = field(default_factory=dict, init=False)
    """Where the outcomes that were found or saved are, by their usual path and their key."""

    def clear_for(self, wanted: Sequence[Work]) -> list[bool]:
        self.folder.supersede(self.outdated(wanted), [])
        is_done = [self._find(work) is not None for work in wanted]
        self._discard_spent_checkpoints(list(compress(wanted, is_done)))
        return is_done

    def outdated(self, wanted: Iterable[Work]) -> list[Path]:
        """The files that stand where this work's would, but are damaged or have another key; and
        what was trained together with them."""
        paths = []
        for work in wanted:
            path = _path(self.folder, work)
            if path.exists() and self._find(work) != path:
                paths.append(path)
                if files := _probe_files(self.folder, work):
                    paths += [files.encoder(work.name), files.steps(work.name)]
        return paths

    def load(self, work: Work) -> Outcome:
        path = self._find(work)
        assert path is not None, f"{work.name} of {work.task} isn't done"
        return _read(path, work)

    def save(self, work: Work, outcome: Outcome) -> None:
        path = _path(self.folder, work)
        if isinstance(outcome, SavedProbe):
            outcome.save(path)
        else:
            archive.save(path, _OUTCOME, vars(outcome))
        self._current[path, work.key] = path

    def checkpoint(self, together: Sequence[Work], name: str) -> "CheckpointFile":
        first = together[0]
        path = self.folder.checkpoint(None if first.shelf == "pretraining" else first.task, name)
        return CheckpointFile(path, together, self)

    def forget(self) -> None:
        """Look at the files afresh, after some that were current have been moved."""
        self._current.clear()

    def is_current(self, stored_key: str, work: Work) -> bool:
        former_key = self.former_keys.get((work.shelf, work.task))
        return stored_key == work.key or is_inherited(stored_key, former_key)

    def _discard_spent_checkpoints(self, done: Sequence[Work]) -> None:
        """A run that is killed just after it saves an outcome leaves that work's checkpoint."""
        done_keys = {work.key for work in done}
        for task in dict.fromkeys(work.task for work in done):
            for path in self.folder.checkpoints(task).glob("*.safetensors"):
                if not _KEPT_STEP.search(path.stem):
                    with suppress(archive.DamagedArchiveError):
                        keys = archive.load(path, _CHECKPOINT)["keys"]
                        if keys and done_keys.issuperset(keys):
                            remove(path)

    def _find(self, work: Work) -> Path | None:
        usual = _path(self.folder, work)
        if (usual, work.key) not in self._current:
            for folder in filter(None, (self.folder, self.borrowed_from)):
                if self._holds(folder, work):
                    self._current[usual, work.key] = _path(folder, work)
                    break
        return self._current.get((usual, work.key))

    def _holds(self, folder: RunFolder, work: Work) -> bool:
        if not (path := _path(folder, work)).exists():
            return False
        try:
            outcome = _read(path, work)
            if isinstance(outcome, SavedProbe) and (files := _probe_files(folder, work)):
                outcome.checked_with(files.encoder(work.name))
        except archive.DamagedArchiveError as error:
            logger.info("%s", error)
            return False
        return self.is_current(outcome.key, work)


@dataclass(frozen=True)
class CheckpointFile:
    path: Path
    together: Sequence[Work]
    shelves: FolderShelves

    def __str__(self) -> str:
        return str(self.path)

    @property
    def keeps_steps(self) -> bool:
        return self.shelves.keeps_steps

    def read(self) -> dict[str, Any] | None:
        if not (self.shelves.resumes and self.path.exists()):
            return None
        try:
            state = archive.load(self.path, _CHECKPOINT)
        except archive.DamagedArchiveError:
            log_notices([Notice.DAMAGED_CHECKPOINT(file=self.path)])
            return None
        is_current = self.shelves.is_current
        if not all(any(is_current(key, work) for key in state["keys"]) for work in self.together):
            log_notices([Notice.OUTDATED_CHECKPOINT(file=self.path)])
            return None
        return state

    def write(self, state: dict[str, Any]) -> None:
        archive.save(self.path, _CHECKPOINT, state | {"keys": [work.key for work in self.together]})

    def keep(self, step: int) -> None:
        stem = self.path.stem
        if step:
            with replacing(self.path.with_stem(f"{stem}.step{step}")) as temporary:
                shutil.copyfile(self.path, temporary)
        elif earlier := list(self.path.parent.glob(f"{glob.escape(stem)}.step*")):
            self.shelves.folder.set_aside(earlier, Notice.STEPS_MOVED)

    def discard(self) -> None:
        remove(self.path)


def _probe_files(folder: RunFolder, work: Work) -> ProbeFiles | None:
    if work.shelf == "jobs":
        return None
    if work.shelf == "pretraining":
        return folder.pretraining_files(work.task)
    return folder.target_files(work.task)


def _path(folder: RunFolder, work: Work) -> Path:
    files = _probe_files(folder, work)
    return files.probe(work.name) if files else folder.job(work.task, work.name)


def _read(path: Path, work: Work) -> Outcome:
    if work.shelf == "jobs":
        return Outcome(**archive.load(path, _OUTCOME))
    return SavedProbe.load(path)
