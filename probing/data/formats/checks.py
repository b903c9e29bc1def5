"""What is done to a split's records whatever their format."""

import re
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cache, partial

from probing.data.fields import cell_of
from probing.data.formats.character_spans import has_column, with_spans
from probing.data.formats.datafile import DataFile, Remarks
from probing.data.formats.label_cells import MISSING, single_label
from probing.data.formats.values import whole_number
from probing.data.records import EdgeRecord, Record, SentenceRecord
from probing.data.textfile import shown
from probing.errors import UserError
from probing.notice_table import Notice

Reader = Callable[[DataFile], Iterator[Record]]


def checked(read: Reader, files: list[DataFile]) -> Iterator[Record]:
    """Without the rows that have no label to be scored by, or no words; those are counted."""
    settings = files[0].settings
    remarks = files[0].remarks
    # These read the files ahead, and so are asked only once a record calls for it.
    is_unlabelled_test_set = cache(partial(_is_unlabelled_test_set, read, files))
    is_partly_masked = cache(partial(_is_partly_masked, read, files))
    masked = 0
    worded = 0
    for record in _records(read, files):
        if not _is_masked(record):
            worded += 1
        else:
            masked += 1
            if _is_masked(record, least=2) or is_partly_masked():  # a lone _ may be real text
                remarks.add(Notice.MASKED_SENTENCES(), record.place, 1)
                continue
        if isinstance(record, SentenceRecord) and not record.label:
            if is_unlabelled_test_set():
                record = replace(record, label=None)
            elif record.label == MISSING or settings.skip_unlabelled:
                remarks.add(Notice.UNLABELLED_ROWS(), record.place, 1)
                continue
        yield record
    if masked and not worded:
        raise UserError(
            f"{files[0].name}: every word is _, so there is nothing to probe; merge in the text "
            "as the treebank's README says"
        )


def _records(read: Reader, files: list[DataFile]) -> Iterator[Record]:
    for file in files:
        span_column = file.settings.span_column
        has_outputs = file.has_label_column and len(file.settings.label_columns) > 1
        spans_column = file.settings.spans_column
        has_spans = cache(partial(_has_spans_column, read, file))
        number = -1
        for number, record in enumerate(read(file)):
            if getattr(record, "number", 0) < 0:
                object.__setattr__(record, "number", number)  # a copy would cost a tenth of reading
            if file.label and isinstance(record, SentenceRecord):
                record = replace(record, label=file.label).with_label_field()
            if span_column and isinstance(record, SentenceRecord):
                record = _with_span(record, span_column)
            if spans_column and isinstance(record, SentenceRecord):
                is_given = has_column(record, spans_column) or has_spans()
                if is_given or file.split != "test":  # A test set without it has no labels.
                    record = with_spans(record, spans_column, may_lack=is_given)
            if has_outputs and isinstance(record, SentenceRecord) and record.label:
                record = _with_outputs(record, file)
            yield record
        if number < 0:
            file.remarks.add(Notice.EMPTY_FILES(), file.name, 1)


def _with_span(record: SentenceRecord, column: str) -> SentenceRecord:
    """With its range of characters."""
    cell = cell_of(record, column, "span_column")
    ends = re.findall(r"-?[0-9.]+", cell) if isinstance(cell, str) else cell
    match [*map(whole_number, ends)] if isinstance(ends, list) else None:
        case [int() as start, int() as end] if 0 <= start < end <= len(record.text):
            return replace(record, span=(start, end))
    raise UserError(
        f"{record.place}: {column} is {shown(cell)}; give [start, end] within the text's "
        f"{len(record.text)} characters (half-open, from 0)"
    )


def _has_spans_column(read: Reader, file: DataFile) -> bool:
    """In JSON, the rows that have no span may lack the field."""
    ahead = copy(file)
    ahead.remarks = Remarks()
    return any(has_column(record, file.settings.spans_column or "") for record in read(ahead))


def _with_outputs(record: SentenceRecord, file: DataFile) -> SentenceRecord:
    """With a value for each of several label columns. If it lacks one, it has no label."""
    values = []
    for column in file.settings.label_columns:
        cell = cell_of(record, column, "label_column")
        value = single_label(cell, column, file, file.line_of(record.place))
        if not value:
            return replace(record, label=value)
        values.append(value)
    return replace(record, parts=tuple(values))


def _is_masked(record: Record, least: int = 1) -> bool:
    """Whether it has at least so many words, and all are `_`."""
    if not isinstance(record, EdgeRecord) or record.words[:least] != ("_",) * least:
        return False
    return set(record.words) == {"_"}


def _is_partly_masked(read: Reader, files: list[DataFile]) -> bool:
    return any(_is_masked(record, least=2) for record in _read_ahead(read, files))


def _is_unlabelled_test_set(read: Reader, files: list[DataFile]) -> bool:
    """Such a set is there to be predicted for, so its rows are not skipped."""
    if files[0].split != "test":
        return False
    records = _read_ahead(read, files)
    return all(isinstance(record, SentenceRecord) and not record.label for record in records)


def _read_ahead(read: Reader, files: list[DataFile]) -> Iterator[Record]:
    """From copies with remarks of their own, so that nothing is counted twice."""
    copies = [copy(file) for file in files]
    for file in copies:
        file.remarks = Remarks()
    return _records(read, copies)
