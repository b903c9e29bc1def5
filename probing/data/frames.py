"""Tables in memory. Each is saved as JSON Lines, so that a run's params.conf can repeat the run."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from probing.data.limits import MAX_NESTING
from probing.data.settings import DataSettings
from probing.errors import UserError
from probing.files.atomic import write_text

_FOLDER = "tables"
_FILE_NAME = re.compile(r"[0-9a-f]{16}\.jsonl")


def is_table(value: Any) -> bool:
    """A DataFrame, a `datasets.Dataset`, or a list of dicts."""
    if isinstance(value, list | tuple):
        return any(isinstance(row, Mapping) for row in value[:1])
    return isinstance(value, Mapping) or hasattr(value, "columns") or hasattr(value, "column_names")


def save_table(table: Any, name: str, cache_dir: Path) -> Path:
    """The file is named by its content, and its line n holds row n - 1."""
    if isinstance(table, Mapping):
        raise UserError(f"{name} is a dict; give one DataFrame, Dataset or list of dicts")
    if hasattr(table, "itertuples"):  # pandas
        if len(set(table.columns)) < len(table.columns):
            raise UserError(f"{name} has two columns of one name; rename one")
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
    else:  # polars, Arrow, datasets
        ways = (getattr(table, way, None) for way in ("to_dicts", "to_pylist", "to_list"))
        rows = next(filter(None, ways), lambda: table)()
    try:
        text = "".join(json.dumps(dict(row), default=_plain) + "\n" for row in rows)
    except RecursionError:
        raise UserError(
            f"{name} has a row that is nested over the limit of {MAX_NESTING} levels; flatten it"
        ) from None
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} is not a table of plain values ({error})") from error
    if not text:
        raise UserError(f"{name} has no rows")
    folder = cache_dir / _FOLDER
    path = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.jsonl"
    try:
        if not (path.is_file() and path.read_bytes() == text.encode()):
            write_text(path, text)
    except OSError as error:
        raise UserError(f"{name} can't be saved in {folder} ({error}); set cache_dir") from error
    return path


def saved_tables(cache_dir: Path) -> list[Path]:
    return [path for path in (cache_dir / _FOLDER).glob("*") if _FILE_NAME.fullmatch(path.name)]


def table_name(path: Path, task: str, split: str, settings: DataSettings) -> str | None:
    """What the user calls the table that is saved at `path`, such as `reviews.train`. None for
    any other file."""
    if path.parent.name != _FOLDER or not _FILE_NAME.fullmatch(path.name):
        return None
    key = split if getattr(settings, split) else "file"
    return f"{task}.{key}"


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
