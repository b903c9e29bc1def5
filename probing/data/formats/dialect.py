"""How a table is delimited and quoted, and its rows with their line numbers."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from probing.data.formats.blocks import Row
from probing.data.formats.columns import header_score
from probing.data.formats.datafile import DataFile
from probing.data.formats.workbook import sheet_rows
from probing.data.limits import MAX_LINE
from probing.notice_table import Notice

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


def quoted_rows(file: DataFile, delimiter: str, *, after: int = 0) -> Iterator[Row]:
    """Rows that are not blank, with no spaces around their cells, from the lines `after` so many.
    A line break inside a cell stays as it is written, since a range of characters counts it."""
    taken: list[int] = []
    trims = file.settings.trims_texts

    def texts() -> Iterator[str]:
        for number, line in islice(file.lines_with_ends(), after, None):
            taken.append(number)
            text = line.rstrip("\r\n")
            bare = text.rstrip(" ")  # csv refuses spaces after a closing quote
            if not (trims or bare.endswith('"')):
                bare = text
            yield bare
            if taken:  # the row goes on, so the line ended inside a quoted cell
                yield line[len(bare) :]

    try:
        for cells in csv.reader(texts(), delimiter=delimiter, strict=True, skipinitialspace=trims):
            if len(taken) > 1:
                file.remark(taken[0], Notice.ROWS_OF_SEVERAL_LINES())
            cells = [_tidied(cell, trims) for cell in cells]
            if any(cells):
                yield taken[0], cells
            taken.clear()
    except csv.Error as error:
        raise file.error(
            taken[0],
            f'a quoted cell is not closed properly ({error}); double each " inside it, '
            "or set `quoting = false` if quotation marks are plain text here",
        ) from None


SAMPLE = 1000
"""How many lines or rows a table's form is told from."""
MAX_TITLE_ROWS = 10
"""How many rows may stand above a header."""

_NEARLY = 0.8
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


def table_rows(file: DataFile) -> Iterator[Row]:
    """Rows that are not blank, with no spaces around their cells."""
    if file.settings.format == "xlsx":
        return sheet_rows(file)
    delimiter = delimiter_of(file)
    quoting = file.settings.quoting
    if quoting or (quoting is None and delimiter != "\t"):
        return quoted_rows(file, delimiter)
    return _split_rows(file, delimiter, unquote=quoting is None and _quotes_cells(_sample(file)))


def delimiter_of(file: DataFile) -> str:
    return file.settings.delimiter or _likeliest_delimiter(_sample(file), file)


def _sample(file: DataFile) -> list[str]:
    return [text for _, text in file.head(SAMPLE)]


def trimmed(cells: list[str]) -> list[str]:
    """A row that is not blank, without the empty cells at its end."""
    return cells if cells[-1] else cells[: max(i for i, cell in enumerate(cells) if cell) + 1]


def _likeliest_delimiter(sample: list[str], file: DataFile) -> str:
    """The one that gives a header, else the one that gives most rows the same width."""

    def merit(delimiter: str) -> tuple[int, float]:
        rows: list[list[str]] = []
        quote = None if delimiter == "\t" else '"'
        with suppress(csv.Error):
            rows += csv.reader(sample, delimiter=delimiter, quotechar=quote, skipinitialspace=True)
        rows = [row for row in rows if len(row) > 1]
        if quote:  # A delimiter that cuts through a quoted cell leaves a lone quotation mark.
            rows = [row for row in rows if not _cuts_quoted_cell(row, delimiter)]
        named = max((header_score(row, file) for row in rows[: MAX_TITLE_ROWS + 1]), default=0)
        agreeing = max(Counter(map(len, rows)).values(), default=0)
        # Sentences hold commas and semicolons, but hardly ever a tab.
        return min(named, 2) // 2, agreeing * (1.5 if delimiter == "\t" else 1)

    candidates = ",\t;|" if file.settings.format == "csv" else "\t,;|"
    if file.label and sample and not any(mark in sample[0] for mark in candidates):
        return candidates[0]  # One class's texts may have a single column.
    merits = {each: merit(each) for each in candidates}
    best, second, *_ = sorted(merits, key=merits.__getitem__, reverse=True)
    (has_header, rows), (other_has_header, other_rows) = merits[best], merits[second]
    if has_header != other_has_header or other_rows <= _NEARLY * rows:
        return best
    doubt = f"{best!r} and {second!r} divide the rows about equally well"
    if best == "," and all(re.search("[0-9],[0-9]", text) for text in sample if "," in text):
        raise file.error(1, f'{doubt}; if the commas are decimal, set `delimiter = "{second}"`')
    # Of two that differ, only the better one can give every row the same width.
    if other_rows == rows or "\t" in (best, second):
        raise file.error(1, f"{doubt}; set `delimiter` to the one that you mean")
    return best


def _cuts_quoted_cell(row: list[str], delimiter: str) -> bool:
    """As `;` does in `good,"Stop it; now"`."""
    others = ",;|".replace(delimiter, "")
    return any(cell.count('"') % 2 and re.search(f'[{others}] ?"', cell) for cell in row[:-1])


def _quotes_cells(sample: list[str]) -> bool:
    """Whether a spreadsheet wrote these tab-separated lines, or `"` is just text in them.

    A spreadsheet never leaves a bare `"`. It doubles those inside a cell, or quotes every cell that
    holds a comma, or every cell.
    """
    rows = [[cell.strip() for cell in text.split("\t") if cell.strip()] for text in sample]
    marked = [cell for row in rows for cell in row if '"' in cell]
    if not marked or not all(_QUOTED.fullmatch(cell) for cell in marked):
        return False
    return (
        any('""' in cell[1:-1] for cell in marked)
        or all(any('"' in cell for cell in row) for row in rows)
        or set(marked) == {cell for row in rows for cell in row if "," in cell}
    )


def _tidied(cell: str, trims: bool) -> str:
    return cell.strip() if trims or cell.isspace() else cell


def _split_rows(file: DataFile, delimiter: str, *, unquote: bool) -> Iterator[Row]:
    """A row a line, so that a stray quotation mark can never merge two."""
    trims = file.settings.trims_texts
    for line, text in file.lines():
        cells = [_tidied(cell, trims) for cell in text.split(delimiter)]
        if unquote:
            cells = [
                _tidied(cell[1:-1].replace('""', '"'), trims) if _QUOTED.fullmatch(cell) else cell
                for cell in cells
            ]
        if any(cells):
            yield line, cells
