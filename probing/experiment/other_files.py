"""What a run finds in its folder, where that may be a user's own, or a run of jiant's."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from probing.data.locate import find
from probing.data.settings import FILE_KEYS
from probing.errors import UserError
from probing.experiment.config import ExperimentConfig
from probing.experiment.folder import RunFolder
from probing.files.checksums import bytes_checksum, file_checksum
from probing.files.ownership import Ledger, foreign, refuse_to_replace, was_ours
from probing.hocon.parse import dump
from probing.notice_table import Notice
from probing.results.file import Results
from probing.results.tsv import adopt_line

_REMEDY = "choose another run_name or run_dir, or add --force to move such files to superseded/"


def is_a_run(folder: RunFolder) -> bool:
    """Whether a run of ours has written in it."""
    if was_ours(folder.params) or _record(folder) or _results(folder).tasks:
        return True
    with suppress(OSError):
        # Every params.conf of ours has this key, in this form. jiant has no such key.
        return bool(re.search(rb'^cache_dtype = "', folder.params.read_bytes(), re.MULTILINE))
    return False


def refuse_other_files(config: ExperimentConfig) -> None:
    """Refuse if the run would replace its own data; or, unless it is forced, anything that no run
    of ours has written."""
    folder = config.folder
    in_the_way = [path for path in _to_be_written(config) if path.exists()]
    for path, data in product(in_the_way, list(_data_files(config)) if in_the_way else []):
        if data.resolve().is_relative_to(path.resolve()):
            raise UserError(
                f"{data} is data of this run, which would replace it. Nothing was changed; "
                "choose another run_dir, or give that file another name or place"
            )
    if not config.force:
        recorded = _recorded(folder)
        unknown = [path for path in in_the_way if not (was_ours(path) or path in recorded)]
        refuse_to_replace(unknown, _REMEDY)


def make_way(config: ExperimentConfig) -> None:
    """After `refuse_other_files`: enter the run's earlier files in the ledger, and move to
    `superseded/` whatever the run would replace that isn't as we wrote it."""
    folder = config.folder
    paths = _to_be_written(config)
    for path, checksum in _recorded(folder).items():
        # The record is never replaced, only extended, so it stays even if it has been edited.
        if path == folder.record or not was_ours(path):
            Ledger(path.parent).add(path.name, checksum)
    results = _results(folder)
    if folder.summary and results.tasks:
        adopt_line(folder.summary, results.run)
    if others := foreign(paths):
        names = ", ".join(path.name for path in others)
        folder.set_aside(others, partial(Notice.OTHERS_MOVED, names=names))


def _to_be_written(config: ExperimentConfig) -> list[Path]:
    folder = config.folder
    tasks = config.evaluated_tasks
    paths = [folder.params, folder.record, folder.report, folder.examples_page]
    paths += map(folder.examples, tasks)
    paths += (folder.predictions(*place) for place in product(tasks, config.phases.write_preds))
    if not is_a_run(folder):
        paths.append(folder.results)
        paths += (path for path in folder.subfolders if path.is_file() or any(path.glob("*")))
    return paths


def _data_files(config: ExperimentConfig) -> Iterator[Path]:
    for task in config.tasks.values():
        for key in FILE_KEYS:
            for pattern in task.data.entries(key):
                yield from find(pattern, config.paths.data_dir)


def _recorded(folder: RunFolder) -> dict[Path, str]:
    """The files that the run's own records show to be ours, though the ledger may lack them, with
    the checksums that they were written with. Where none is recorded, it is the present one."""
    record = _record(folder)
    asked = record["params"].get("write_preds", ()) if record else ()
    recorded = {}
    if is_a_run(folder):
        params = dump(record["params"]) if record else ""
        recorded[folder.params] = bytes_checksum(params.encode(errors="replace"))
    if record:
        recorded[folder.record] = file_checksum(folder.record)
    for task, entry in _results(folder).tasks.items():
        predictions = {split: folder.predictions(task, split) for split in entry.get("splits", ())}
        for split, path in predictions.items():
            if split in asked and path.is_file():
                recorded[path] = file_checksum(path)
        for path in (*predictions.values(), folder.examples(task)):
            name = path.relative_to(folder.root).as_posix()
            if checksum := entry.get("checksums", {}).get(name):
                recorded[path] = checksum
    return {path: checksum for path, checksum in recorded.items() if path.is_file()}


def _record(folder: RunFolder) -> Mapping[str, Any] | None:
    """The folder's settings.json as it is stored, if it is ours."""
    with suppress(OSError, ValueError):
        match record := json.loads(folder.record.read_text(encoding="utf-8-sig")):
            case {"format_version": _, "run": {}, "tasks": {}, "params": {}}:
                return record
    return None


def _results(folder: RunFolder) -> Results:
    """Empty if the file is damaged, which is reported where its scores are needed."""
    with suppress(UserError, OSError):
        return folder.load_results()
    return Results()
