"""SentEval's probing tasks: the original file of all three splits, or jiant's CSV file of one."""

import re
from collections.abc import Iterator

from probing.data.readers.csv_rows import quoted_rows
from probing.data.readers.datafile import DataFile
from probing.data.readers.labels import label_text
from probing.data.records import SentenceRecord
from probing.data.textfile import TextFile, shown

PARTITIONS = {"tr": "train", "va": "val", "te": "test"}
JIANT_HEADER = re.compile(r'(?:"")?([,;\t]) ?"?0"?\1 ?"?1"?(?:\1 ?"?2"?)?[\s,;]*')


def read(file: DataFile) -> Iterator[SentenceRecord]:
    first = file.head(1)
    if header := first and JIANT_HEADER.fullmatch(first[0][1]):
        yield from _jiant_records(file, header[1])
        return
    for line, split, label, text in _original_rows(file):
        if split == file.split:
            yield _record(label, text, file, line)


def splits_in(file: TextFile) -> set[str]:
    """The splits that an original file has rows for."""
    splits: set[str] = set()
    for _, split, _, _ in _original_rows(file):
        splits.add(split)
        if len(splits) == len(PARTITIONS):
            break
    return splits


def _original_rows(file: TextFile) -> Iterator[tuple[int, str, str, str]]:
    for line, text in file.lines():
        cells = text.lstrip().split("\t")
        split = PARTITIONS.get(cells[0].strip().lower())
        if split and len(cells) >= 3:
            yield line, split, cells[1], "\t".join(cells[2:]).rstrip().split("\t")[-1].strip()
        elif cells != [""]:
            raise file.error(
                line,
                f"{shown(text)} is not SentEval's partition (tr, va or te), label and sentence, "
                "between tabs; for another table, set `format = tsv` or `csv`",
            )


def _jiant_records(file: DataFile, delimiter: str) -> Iterator[SentenceRecord]:
    rows = quoted_rows(file.lines(), delimiter, file)
    next(rows)
    for line, cells in rows:
        # Five of the tasks have the label and the text in one cell, around a tab.
        values = "\t".join(cells[2:]).rstrip("\t").split("\t")
        if len(values) < 2 or any(cells[4:]):
            raise file.error(
                line,
                f"{shown(cells)} is not a row number, partition, label and sentence; "
                "put quotation marks around a sentence that holds the delimiter",
            )
        yield _record(values[0], values[-1].strip(), file, line)


def _record(label: str, text: str, file: DataFile, line: int) -> SentenceRecord:
    # Published sentence length sets have these, in their shortest class.
    if not text:
        file.remark(line, "empty sentences, which are kept")
    return SentenceRecord(text, label_text(label) or None, file.place(line))
