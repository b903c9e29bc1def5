"""What a task's entry quotes of its data. It is saved apart, so that results.json can be shared."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from probing.files.ownership import write_own_text

_FIELDS = ("errors", "trees")
_ARE_APART = "has_examples"


def of(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {field: entry[field] for field in _FIELDS if field in entry}


def are_apart(entry: Mapping[str, Any]) -> bool:
    """Whether they have a file of their own."""
    return bool(entry.get(_ARE_APART))


def path_in(folder: Path, task: str) -> Path:
    return folder / "examples" / f"{task}.json"


def save(folder: Path, task: str, entry: Mapping[str, Any]) -> dict[str, Any]:
    """Write them in the run's folder, and return the entry that says so."""
    if not of(entry):
        return dict(entry)
    write_own_text(path_in(folder, task), json.dumps(of(entry), indent=1) + "\n")
    return {**entry, _ARE_APART: True}


def left_out(entry: Mapping[str, Any]) -> dict[str, Any]:
    """The entry as results.json holds it."""
    apart = _FIELDS if are_apart(entry) else ()
    return {field: value for field, value in entry.items() if field not in apart}


def load(folder: Path, task: str, entry: Mapping[str, Any]) -> dict[str, Any]:
    """Nothing if their file is missing, as beside results that someone has shared."""
    if are_apart(entry) and Path(task).name == task:
        with suppress(OSError, ValueError, TypeError):
            return of(json.loads(path_in(folder, task).read_text(encoding="utf-8")))
    return {}
