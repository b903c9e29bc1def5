"""A `swap` task's rows, in any table: two texts in regions, each with its next word and class."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from probing.core.copies import folded
from probing.data.formats import causalgym, parquet
from probing.data.formats.columns import SWAP_NAMES, header_score, plain
from probing.data.formats.datafile import DataFile
from probing.data.formats.dialect import MAX_TITLE_ROWS, table_rows, trimmed
from probing.data.formats.json_rows import json_rows
from probing.data.formats.pair_prompts import continuation
from probing.data.formats.values import CELL_ERRORS, json_label, value_key
from probing.data.records import RegionText, SentenceRecord
from probing.data.textfile import shown
from probing.notice_table import Notice

Rows = Iterator[tuple[int, dict[str, Any]]]
"""Each row's line, and its cells by their columns' names."""

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_PRINTED_LIST = re.compile(rf"\s*\[\s*+(?:(?:{_QUOTED})[\s,]*+)++\]\s*")
"""As pandas saves a list in a cell. NumPy's has no commas."""
_CLITIC = re.compile(r"(['\u2019](s|d|m|ll|re|ve)|n['\u2019]t)\b")


def _rows_under_header(file: DataFile) -> Rows:
    rows = table_rows(file)
    top = list(islice(rows, MAX_TITLE_ROWS + 1))
    if not top:
        return
    start = next((i for i, (_, cells) in enumerate(top) if header_score(cells, file) >= 2), 0)
    if start:
        file.remark(top[0][0], Notice.TITLE_ROWS(), start)
    line, names = top[start][0], trimmed(top[start][1])
    _columns(names, file, line)
    for line, cells in chain(top[start + 1 :], rows):
        cells = trimmed(cells)
        if cells == names:
            file.remark(line, Notice.REPEATED_HEADERS())
        elif len(cells) > len(names):
            raise file.error(
                line,
                f"the row {shown(cells)} has {len(cells)} cells where the table has {len(names)}; "
                "quote a cell that holds the delimiter, or set `quoting = true`",
            )
        else:
            yield line, dict(zip(names, chain(cells, [""] * len(names)), strict=False))


ROWS: dict[str, Callable[[DataFile], Rows]] = {
    **dict.fromkeys(("csv", "tsv", "xlsx"), _rows_under_header),
    "jsonl": json_rows,
    "parquet": parquet.rows,
    "causalgym": causalgym.rows,
}
"""By format."""


def read(file: DataFile) -> Iterator[SentenceRecord]:
    for line, row in ROWS[file.settings.format or ""](file):
        cells = {name: row[column] for name, column in _columns(list(row), file, line).items()}
        base, src = _texts(cells, file, line)
        if len(base.regions) != len(src.regions):
            raise file.error(
                line,
                f"base has {len(base.regions)} regions and src has {len(src.regions)}; give both "
                "the same number, and leave empty one that a text lacks",
            )
        if base.text == src.text:
            raise file.error(line, f"base and src are both {shown(base.text)}; make them differ")
        folds_case = file.settings.folds_case
        if value_key(base.type, folds_case) == value_key(src.type, folds_case):
            raise file.error(
                line, f"base_type and src_type are both {shown(base.type)}; pair two classes"
            )
        place = file.place(line)
        yield swap_record(base, src, place, row, is_grouped=bool(file.settings.group_column))


def swap_record(
    base: RegionText, src: RegionText, place: str, row: dict[str, Any], *, is_grouped: bool = False
) -> SentenceRecord:
    """Unless the rows are grouped by a column, a pair and its mirror are a group."""
    group = None if is_grouped else "\t".join(sorted([folded(base.text), folded(src.text)]))
    return SentenceRecord(base.text, base.type, place, src.text, row, group=group, swap=(base, src))


def _columns(names: Sequence[str], file: DataFile, line: int) -> dict[str, str]:
    """For each of `SWAP_NAMES`, the file's own spelling."""
    columns = {}
    for wanted in SWAP_NAMES:
        matches = [name for name in names if plain(name) == plain(wanted)]
        if len(matches) != 1:
            raise file.error(
                line,
                f"{'two' if matches else 'none'} of the columns {shown(list(names))} "
                f"{'are' if matches else 'is'} called {wanted}; a swap task needs one each of "
                f"{', '.join(SWAP_NAMES)}{'' if names[1:] else ', or another `delimiter`'}",
            )
        columns[wanted] = matches[0]
    return columns


def _texts(cells: Mapping[str, Any], file: DataFile, line: int) -> Iterator[RegionText]:
    """The base, and then the source."""
    for name, cell in cells.items():
        is_blank = cell is None or cell != cell or not str(cell).strip()  # pandas writes NaN
        if is_blank or cell in CELL_ERRORS:
            raise file.error(line, f"{name} is {shown(cell)}; fill it in, or remove the row")
    for side in "base", "src":
        cell = cells[side]
        regions = listed = _as_list(cell)
        if listed is None and isinstance(cell, str):
            regions = cell.split("|")
        if not (regions and all(isinstance(x, str) for x in regions) and "".join(regions).strip()):
            raise file.error(
                line, f"{side} is {shown(cell)}; give a list of texts, or one text divided by |"
            )
        label = cells[f"{side}_label"]
        if isinstance(label, list | dict):
            raise file.error(line, f"{side}_label is {shown(label)}; give one word")
        label = str(label)
        if file.settings.strip:
            has_own_spaces = any(region != region.strip(" ") for region in listed or ())
            regions = _without_last_space(regions if has_own_spaces else _spaced(regions))
            label = _after("".join(regions), label.rstrip(" ") if listed else label.strip(" "))
        yield RegionText(tuple(regions), label, json_label(cells[f"{side}_type"], file, line))


def _as_list(cell: Any) -> list[Any] | None:
    if isinstance(cell, str) and _PRINTED_LIST.fullmatch(cell):
        try:
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, cell)]
        except (SyntaxError, ValueError):
            return []
    return cell if isinstance(cell, list) else None


def _spaced(regions: Sequence[str]) -> list[str]:
    """Each after the space that a writer would put before it."""
    spaced: list[str] = []
    for region in regions:
        spaced.append(_after("".join(spaced), region.strip(" ")))
    return spaced


def _without_last_space(regions: Sequence[str]) -> list[str]:
    """Tokenizers count a space to the word after it, which here is the label."""
    length = len("".join(regions).rstrip(" "))
    kept = []
    for region in regions:
        kept.append(region[:length])
        length -= len(kept[-1])
    return kept


def _after(text: str, words: str) -> str:
    is_joined = not text or not words or text[-1].isspace() or _CLITIC.match(words)
    return words if is_joined else continuation(text, words)
