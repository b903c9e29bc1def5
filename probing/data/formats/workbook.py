"""The rows of a sheet in an Excel workbook, as text. A row's number stands for its line."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

from probing.data.formats.blocks import Row
from probing.data.formats.datafile import DataFile
from probing.data.formats.values import SPLIT_OF_NAME, StoredNumber
from probing.data.limits import FREE_EXPANSION, MAX_EXPANSION
from probing.data.textfile import TextFile, shown
from probing.errors import UserError, did_you_mean

_MAX_ROWS = 2**20
"""Excel's own limit."""
_FREE_XML = FREE_EXPANSION // 16
"""Less than for text, as XML is that much slower to parse."""
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+)([0-9]+):[A-Z]+([0-9]+)""")
_CONTROL_CHARACTER = re.compile("_x(?!0000)(00[01][0-9A-F])_")
"""As a workbook spells one, such as a carriage return."""

Cells = dict[int, list[Any]]
"""By its number, each row that isn't blank."""


def sheet_rows(file: DataFile) -> Iterator[Row]:
    """Those that aren't blank, from the table's first column."""
    sheet = file.settings.sheet
    chosen = sheet.get(file.split) if isinstance(sheet, dict) else sheet
    status = file.path.stat()
    rows = _parsed(file.path, chosen, file.split, (status.st_mtime_ns, status.st_size))
    trims = file.settings.trims_texts
    for number, cells in rows:
        yield number, [_stripped(cell) if trims else cell for cell in cells]


def check_workbook(path: Path) -> None:
    """Refuse what is no workbook, or unpacks to more than the limit, without unpacking it."""
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror})") from None
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise _unreadable(path, error) from None
    if unpacked > max(_FREE_XML, MAX_EXPANSION * path.stat().st_size):
        raise _too_large(path)


@lru_cache(maxsize=3)
def _parsed(path: Path, sheet: str | None, split: str, version: object) -> list[Row]:
    """Kept for each `version` of the file, as a run reads a split many times."""
    check_workbook(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and the like, which don't matter
            cells = _cells(path, sheet, split)
    except UserError:
        raise
    except Exception as error:  # openpyxl's errors have no other base in common
        raise _unreadable(path, error) from None
    rows = [(number, list(map(_as_text, values))) for number, values in sorted(cells.items())]
    rows = [(number, texts) for number, texts in rows if any(texts)]
    margin = min((next(i for i, x in enumerate(texts) if x) for _, texts in rows), default=0)
    width = max((len(texts) for _, texts in rows), default=0)
    if 4 * len(rows) * width > _budget(path):
        raise _too_large(path)
    return [(number, texts[margin:] + [""] * (width - len(texts))) for number, texts in rows]


def _cells(path: Path, name: str | None, split: str) -> Cells:
    import openpyxl  # which is slow to import

    # Given no name, openpyxl goes by the content, so a wrong suffix does no harm.
    with path.open("rb") as stored:
        with closing(openpyxl.load_workbook(stored, read_only=True, keep_links=False)) as book:
            sheet = _chosen_sheet(book.worksheets, name, split, path)
            cells = dict(_filled_rows(sheet, path))
            merged = _merged_ranges(sheet)
        if any(_may_be_formula(value) for values in cells.values() for value in values):
            with closing(openpyxl.load_workbook(stored, read_only=True, data_only=True)) as book:
                _put_results(cells, book[sheet.title], path)
    _fill_merged(cells, merged, path)
    texts = (value for values in cells.values() for value in values if isinstance(value, str))
    if sum(map(len, texts)) > _budget(path):
        raise _too_large(path)  # Any number of cells may refer to one long text.
    return cells


def _chosen_sheet(sheets: list[Any], name: str | None, split: str, path: Path) -> Any:
    titles = [sheet.title for sheet in sheets]
    if name is not None:
        for sheet in sheets:
            if sheet.title.strip().casefold() == name.strip().casefold():
                return sheet
        if name.isdecimal() and int(name) < len(sheets):
            return sheets[int(name)]
        hint = did_you_mean(name, titles) or "; give a name, or a position from 0"
        raise UserError(f"{path}: `sheet` is {name!r}, which is not among {shown(titles)}{hint}")
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    filled = [sheet for sheet in visible if next(_filled_rows(sheet, path), None)]
    if len(filled) < 2:
        return (filled or visible or sheets)[0]
    named = [sheet for sheet in filled if SPLIT_OF_NAME.get(sheet.title.strip().lower()) == split]
    if len(named) != 1:
        raise UserError(
            f"{path}: it has the sheets {shown([sheet.title for sheet in filled])}; set `sheet` to "
            f"the one to read, or for each split, as in sheet {{ {split} = ... }}"
        )
    return named[0]


def _filled_rows(sheet: Any, path: Path) -> Iterator[tuple[int, list[Any]]]:
    sheet.reset_dimensions()  # Some programs state a wrong size, at which reading would end.
    budget = _budget(path)
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        budget -= 4 * len(row)
        if budget < 0 or number > _MAX_ROWS:
            raise _too_large(path)
        if row.count(None) < len(row):
            yield number, list(row)


def _merged_ranges(sheet: Any) -> list[tuple[int, int, int]]:
    """Each one's first column, from 0, and its top and bottom rows."""
    from openpyxl.utils import column_index_from_string

    # openpyxl lists them only in a mode that makes an object for each of their cells.
    with sheet._get_source() as source:
        ranges = _MERGED.findall(source.read())
    return [
        (column_index_from_string(letters.decode()) - 1, int(top), int(bottom))
        for letters, top, bottom in ranges
    ]


def _fill_merged(cells: Cells, ranges: list[tuple[int, int, int]], path: Path) -> None:
    """A cell that is merged with those below it is the value of each of their rows."""
    budget = _budget(path)
    last_row = max(cells, default=0)
    for column, top, bottom in ranges:
        value = cells.get(top, [])[column : column + 1]
        below = range(top + 1, min(bottom, last_row) + 1)
        budget -= len(below) * (column + 4)
        if budget < 0:
            raise _too_large(path)
        for values in filter(None, map(cells.get, below if value else ())):
            values += [None] * (column + 1 - len(values))
            values[column] = value[0]


def _may_be_formula(value: Any) -> bool:
    return hasattr(value, "ref") or (isinstance(value, str) and value.startswith("="))


def _put_results(cells: Cells, results: Any, path: Path) -> None:
    """In place of each formula, the result that was saved with it. Programs that write formulas
    without computing them save none, or 0 for all."""
    results.reset_dimensions()
    formulas = []
    for number, row in enumerate(results.iter_rows(), 1):
        values = cells.get(number, [])
        for column, (written, saved) in enumerate(zip(values, row, strict=False)):
            if _may_be_formula(written) and saved.value != written:
                values[column] = saved.value
                formulas.append((number, written, saved))
    are_all_zero = len(formulas) > 1 and all(repr(saved.value) == "0" for *_, saved in formulas)
    for number, written, saved in formulas:
        if are_all_zero or (saved.value is None and saved.data_type != "str"):
            raise TextFile(path).error(
                number,
                f"the formula {shown(getattr(written, 'text', written))} was saved without its "
                "result; recalculate the file in a spreadsheet program and save it, or paste "
                "values. If it is a text, store it as one",
            )


def _as_text(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if value.is_integer() and abs(value) < 1e16:
            return StoredNumber(int(value))
        case int() | float():
            return StoredNumber(value)
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
    text = _CONTROL_CHARACTER.sub(lambda code: chr(int(code[1], 16)), str(value))
    return "" if text.isspace() else text


def _stripped(cell: str) -> str:
    return cell if isinstance(cell, StoredNumber) else cell.strip()


def _budget(path: Path) -> int:
    """How many characters its sheet may have. A cell, even a blank one, counts as four."""
    return max(FREE_EXPANSION, MAX_EXPANSION * path.stat().st_size)


def _too_large(path: Path) -> UserError:
    return UserError(
        f"{path}: the workbook grows to over {MAX_EXPANSION} times its size, which is the limit; "
        "if it is sound, save the sheet as CSV"
    )


def _unreadable(path: Path, error: Exception) -> UserError:
    return UserError(
        f"{path}: not a whole .xlsx workbook ({error}); save it as .xlsx with no password, or as "
        "CSV"
    )
