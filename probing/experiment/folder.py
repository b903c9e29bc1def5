"""A run's folder: where each thing is, and the care that nothing in it is lost."""

import glob
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from probing.data.locate import SPLITS
from probing.data.notices import log_notices
from probing.errors import UserError
from probing.files.atomic import LEFTOVERS, remove
from probing.files.checksums import entry_checksum
from probing.files.ownership import was_ours
from probing.notice_table import Notice
from probing.results import quotations
from probing.results.file import FILE_NAME, Results
from probing.results.tsv import update_summary

PRETRAINING = "pretrain"
"""The name of pretraining's checkpoint."""


@dataclass(frozen=True)
class ProbeFiles:
    """Where one task's probes are, with the encoders that were trained together with them."""

    probes: Path
    encoders: Path
    kept_steps: Path
    shared: bool
    """Whether they come from pretraining, and so have one encoder between them."""

    def probe(self, name: str) -> Path:
        return self.probes / f"{name}.safetensors"

    def encoder(self, name: str) -> Path:
        return self.encoders if self.shared else self.encoders / name

    def steps(self, name: str) -> Path:
        """For the models that are kept as the encoder trains."""
        return self.kept_steps if self.shared else self.kept_steps / name

    def files(self) -> list[Path]:
        return sorted(self.probes.glob("*.safetensors"))


@dataclass(frozen=True)
class RunFolder:
    root: Path
    summary: Path | None = None
    """The experiment's results.tsv, which has a line for this run."""

    @classmethod
    def find(cls, key: str, pattern: str) -> "RunFolder":
        """The one folder that a `load_*` setting names."""
        path = Path(pattern).expanduser()
        matches = [str(path)] if path.exists() else glob.glob(str(path))  # noqa: PTH207
        folders = sorted(Path(match) for match in matches if Path(match).is_dir())
        if len(folders) != 1:
            raise UserError(
                f"{key} = {pattern!r} matches {len(folders)} folders; it must match one"
            )
        return cls(folders[0])

    @property
    def results(self) -> Path:
        return self.root / FILE_NAME

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def examples_page(self) -> Path:
        return self.root / "examples.html"

    @property
    def params(self) -> Path:
        return self.root / "params.conf"

    @property
    def record(self) -> Path:
        return self.root / "settings.json"

    @property
    def subfolders(self) -> list[Path]:
        """Those in which the run replaces and deletes files as it needs to."""
        names = "probes encoders steps pretrain jobs checkpoints statistics erasers rows"
        return [self.root / name for name in names.split()]

    @property
    def pretrained(self) -> Path:
        return self.root / "pretrain" / "encoder"

    @property
    def seen_in_pretraining(self) -> Path:
        """With a file like `seen_rows` for each task."""
        return self.root / "pretrain" / "rows"

    @property
    def pretraining_steps(self) -> Path:
        return self.root / "pretrain" / "steps"

    def target_files(self, task: str) -> ProbeFiles:
        root = self.root
        return ProbeFiles(
            root / "probes" / task, root / "encoders" / task, root / "steps" / task, False
        )

    def pretraining_files(self, task: str) -> ProbeFiles:
        probes = self.root / "pretrain" / "probes" / task
        return ProbeFiles(probes, self.pretrained, self.pretraining_steps, shared=True)

    def jobs(self, task: str) -> Path:
        """For the outcomes of the task's jobs that aren't probes to load."""
        return self.root / "jobs" / task

    def job(self, task: str, name: str) -> Path:
        return self.jobs(task) / f"{name}.safetensors"

    def checkpoints(self, task: str | None) -> Path:
        """With no task, for pretraining."""
        return self.root / "checkpoints" / (task or "")

    def checkpoint(self, task: str | None, name: str) -> Path:
        return self.checkpoints(task) / f"{name}.safetensors"

    def predictions(self, task: str, split: str) -> Path:
        return self.root / f"{task}_{split}.json"

    def examples(self, task: str) -> Path:
        return quotations.path_in(self.root, task)

    def statistics(self, task: str) -> Path:
        return self.root / "statistics" / f"{task}.safetensors"

    def seen_rows(self, task: str) -> Path:
        return self.root / "rows" / f"{task}.safetensors"

    def erasers(self, task: str) -> Path:
        return self.root / "erasers" / task

    def eraser(self, task: str, name: str) -> Path:
        return self.erasers(task) / f"{name}.safetensors"

    def load_results(self) -> Results:
        try:
            return (
                Results.load(self.results) if self.results.exists() else Results(folder=self.root)
            )
        except UserError as error:
            raise UserError(f"{error}. To have the probes scored anew, delete that file") from error

    def amend(self, results: Results, task: str, **fields: Any) -> None:
        """Save the results, with these fields added to the task's entry."""
        entry = results.tasks[task]
        entry |= fields
        entry["checksum"] = _checksum(results, task)
        results.save(self.results)

    def summarize(self, results: Results) -> None:
        if self.summary:
            update_summary(self.summary, results)

    def holds(self, task: str | None = None) -> bool:
        """Whether any training or score, of this task or at all, is saved."""
        name = task or "*"
        patterns = [f"{top}/{name}/*.safetensors" for top in ("probes", "checkpoints")]
        patterns.append(f"pretrain/probes/{name}/*.safetensors")
        if task is None:
            patterns.append("checkpoints/*.safetensors")
        if any(any(self.root.glob(pattern)) for pattern in patterns):
            return True
        scored = self.load_results().tasks
        return task in scored if task else bool(scored)

    def supersede(
        self, paths: list[Path], tasks: list[str], notice: Notice = Notice.OUTDATED_MOVED
    ) -> None:
        """Move these files, and these tasks' scores with theirs, to `superseded/`."""
        if not (paths or tasks):
            return
        what = (
            f"the scores and files of {', '.join(tasks)}" if tasks else f"{paths[0]} and its like"
        )
        aside = self._new_aside(partial(notice, what=what))
        if tasks and self.results.exists():
            shutil.copyfile(self.results, aside / FILE_NAME)
            results = self.load_results()
            for task in tasks:
                results.drop(task)
            results.save(self.results)
            self.summarize(results)
        # These names may also be those of a user's own files.
        named = [self.predictions(task, split) for task in tasks for split in SPLITS]
        named += [*map(self.examples, tasks), self.examples_page] if tasks else []
        kept = [*map(self.statistics, tasks), *map(self.erasers, tasks)]
        report = [self.report] if tasks else []
        self._move([*report, *filter(was_ours, named), *kept, *paths], aside)

    def set_aside(self, paths: list[Path], notice: Callable[..., str]) -> None:
        """The `notice` is logged, with the new place as its `folder`."""
        self._move(paths, self._new_aside(notice))

    def tidy(self) -> None:
        """Remove what a killed process left half-written, and folders with nothing in them."""
        for leftover in list(self.root.rglob(LEFTOVERS)):
            remove(leftover)
        for pattern in ("checkpoints/*", "checkpoints", "probes", "encoders", "jobs", "rows"):
            for folder in self.root.glob(pattern):
                if folder.is_dir() and not any(folder.iterdir()):
                    folder.rmdir()

    def _new_aside(self, notice: Callable[..., str]) -> Path:
        folders = (self.root / "superseded" / str(number) for number in count(1))
        aside = next(folder for folder in folders if not folder.exists())
        log_notices([notice(folder=aside)])
        aside.mkdir(parents=True)
        return aside

    def _move(self, paths: list[Path], aside: Path) -> None:
        for path in filter(Path.exists, paths):
            destination = aside / path.relative_to(self.root)
            destination.parent.mkdir(parents=True, exist_ok=True)
            path.rename(destination)


def is_entry_intact(results: Results, task: str) -> bool:
    return task in results.tasks and results.tasks[task].get("checksum") == _checksum(results, task)


def _checksum(results: Results, task: str) -> str:
    rows = [row for row in results.results if row["task"] == task]
    return entry_checksum(task, quotations.left_out(results.tasks[task]), rows)
