"""Tables in memory. Each is saved as JSON Lines, so that a run's params.conf can repeat the run."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from probing.data.formats.values import json_value
from probing.data.limits import MAX_NESTING
from probing.data.settings import DataSettings
from probing.errors import UserError
from probing.files.atomic import write_text

_FOLDER = "tables"
_USUAL_COLUMNS = ("text", "sentence", "messages", "label", "labels")
_FILE_NAME = re.compile(r"[0-9a-f]{16}\.jsonl")


def is_table(value: Any) -> bool:
    """A DataFrame, a `datasets.Dataset`, or a list of dicts."""
    if isinstance(value, list | tuple):
        return any(isinstance(row, Mapping) for row in value[:1])
    return isinstance(value, Mapping) or hasattr(value, "columns") or hasattr(value, "column_names")


def save_split(split: Any, name: str, cache_dir: Path) -> Path | dict[str, Any]:
    """A table; or a dict with each class's table or files, whose tables are saved."""
    if not isinstance(split, Mapping):
        return save_table(split, name, cache_dir)
    is_of_columns = any(
        isinstance(cells, list | tuple) and not is_table(cells) and column in _USUAL_COLUMNS
        for column, cells in split.items()
    )
    if is_of_columns:
        raise _is_a_dict(name)
    return {
        label: save_table(given, f"{name}.{label}", cache_dir) if is_table(given) else given
        for label, given in split.items()
    }


def save_table(table: Any, name: str, cache_dir: Path) -> Path:
    """The file is named by its content, and its line n holds row n - 1."""
    if isinstance(table, Mapping):
        raise _is_a_dict(name)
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


def table_name(
    path: Path, task: str, split: str, settings: DataSettings, label: str | None = None
) -> str | None:
    """What the user calls the table that is saved at `path`, such as `reviews.train`. None for
    any other file."""
    if path.parent.name != _FOLDER or not _FILE_NAME.fullmatch(path.name):
        return None
    key = split if getattr(settings, split) else "file"
    return f"{task}.{key}" if label is None else f"{task}.{key}.{label}"


def _is_a_dict(name: str) -> UserError:
    return UserError(
        f"{name} is a dict of columns; give a DataFrame, a Dataset or a list of dicts, or a dict "
        "with one of those for each class"
    )


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else json_value(value)
    return value if isinstance(value, int | float | list | dict | None) else str(value)
