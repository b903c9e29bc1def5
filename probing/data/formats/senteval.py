"""SentEval's probing tasks: the original file of all three splits, or jiant's CSV file of one."""

import re
from collections.abc import Iterator

from probing.data.formats.blocks import Row
from probing.data.formats.columns import chosen_column
from probing.data.formats.datafile import DataFile
from probing.data.formats.dialect import (
    MAX_TITLE_ROWS,
    delimiter_of,
    quoted_rows,
    table_rows,
    trimmed,
)
from probing.data.formats.label_cells import cell_label
from probing.data.records import SentenceRecord
from probing.data.textfile import shown
from probing.errors import UserError
from probing.notice_table import Notice

_PARTITIONS = {"tr": "train", "va": "val", "te": "test"}
JIANT_HEADER = re.compile(r'(?:"")?([,;\t]) ?"?0"?\1 ?"?1"?(?:\1 ?"?2"?)?[\s,;]*$')
"""`,0,1,2`, which also gives the delimiter."""


def read(file: DataFile) -> Iterator[SentenceRecord]:
    for number, (line, split, cell, text) in enumerate(_examples(file)):
        if split == file.split:
            # Published sentence length sets have these, in their shortest class.
            if not text:
                file.remark(line, Notice.EMPTY_SENTENCES())
            label, parts = cell_label(cell, "", file, line)
            yield SentenceRecord(text, label, file.place(line), parts=parts, number=number)
        elif not file.settings.file:
            file.remark(line, Notice.OTHER_PARTITIONS())


def splits_in(file: DataFile) -> set[str]:
    """The splits that an original file has rows for."""
    splits: set[str] = set()
    for _, split, _, _ in _examples(file):
        splits.add(split)
        if len(splits) == len(_PARTITIONS):
            break
    return splits


def _examples(file: DataFile) -> Iterator[tuple[int, str, str, str]]:
    """Each row's line, split, label and text."""
    for position, (line, text) in enumerate(file.head(MAX_TITLE_ROWS + 1)):
        if header := JIANT_HEADER.match(text):
            if position:
                file.remark(1, Notice.TITLE_ROWS(), position)
            if file.settings.text_column:
                raise file.error(line, "jiant's layout has one column of text; unset `text_column`")
            return _jiant(quoted_rows(file, header[1], after=line), file)
    return _original(table_rows(file), file)


def _original(rows: Iterator[Row], file: DataFile) -> Iterator[tuple[int, str, str, str]]:
    has_tabs = delimiter_of(file) == "\t"
    usual = 0
    for line, cells in rows:
        split = _PARTITIONS.get(cells[0].strip().lower())
        if not split or len(cells) < 3:
            raise file.error(
                line,
                f"{shown(cells)} is not SentEval's partition (tr, va or te), label and sentence; "
                "mend or remove the row, or for another kind of table set `format = tsv` or `csv`",
            )
        width = max(len(trimmed(cells)), 3)
        usual = usual or width
        column = chosen_column("text_column", [""] * width, file, line)
        if not any(cells[2:]):
            column = 2
        elif column is None:
            column = width - 1
            # SentEval allows further cells before the text. But a sentence may hold a comma, and
            # so only in a file with tabs are they likely.
            is_longest = all(cell.count(" ") <= cells[column].count(" ") for cell in cells[2:])
            if width != usual or (width > 3 and not (has_tabs and is_longest)):
                raise _doubtful_text(cells[:width], usual, file, line)
        elif column < 2:
            raise file.error(line, "`text_column` is the partition or the label; name a later one")
        yield line, split, cells[1], cells[column]


def _doubtful_text(cells: list[str], usual: int, file: DataFile, line: int) -> UserError:
    others = f", where the first has {usual}" if len(cells) != usual else ""
    return file.error(
        line,
        f"the row {shown(cells)} has {len(cells)} cells{others}, so its sentence may be cut; "
        "quote a sentence that holds the delimiter or, if the further cells are no part of it, "
        "set `text_column` to its position",
    )


def _jiant(rows: Iterator[Row], file: DataFile) -> Iterator[tuple[int, str, str, str]]:
    for line, cells in rows:
        values = trimmed(cells)[2:]
        if len(values) == 1 and "\t" in values[0]:
            # Five of the tasks have the label and the text in one cell.
            label, *_, text = values[0].split("\t")
            values = [label, text.strip()]
        if len(values) != 2:
            raise file.error(
                line,
                f"{shown(cells)} is not a row number, partition, label and sentence; "
                "complete it, and quote a sentence that holds the delimiter",
            )
        yield line, file.split, values[0], values[1]
