"""What is done to a split's records whatever their format."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from probing.data.fields import cell_of, spelt
from probing.data.formats.datafile import DataFile, Remarks
from probing.data.formats.values import SKIPPED, label_text, whole_number
from probing.data.records import EdgeRecord, Record, SentenceRecord
from probing.data.textfile import shown
from probing.errors import UserError

Reader = Callable[[DataFile], Iterator[Record]]

_MASKED = "sentences whose words are all _, as where a treebank's text is licensed apart"


def checked(read: Reader, files: list[DataFile]) -> Iterator[Record]:
    """With `skip_unlabelled` and `label_separator` applied, and masked words noticed."""
    settings, remarks = files[0].settings, files[0].remarks
    separator = settings.label_separator
    skips = settings.skip_unlabelled and not _is_unlabelled_test_set(read, files)
    outputs, masked, worded = settings.label_columns, 0, 0
    for record in _records(read, files):
        if isinstance(record, SentenceRecord) and (settings.span_column or outputs[1:]):
            record = _with_columns(record, settings.span_column, outputs)
        if isinstance(record, EdgeRecord):
            is_masked = record.words[:1] == ("_",) and set(record.words) == {"_"}
            masked, worded = masked + is_masked, worded + (not is_masked)
            if is_masked and len(record.words) > 1:
                remarks.add(_MASKED, record.place, 1)
        elif isinstance(record, SentenceRecord) and record.label is None and skips:
            remarks.add(SKIPPED, record.place, 1)
            continue
        elif isinstance(record, SentenceRecord) and record.label and separator:
            parts = filter(None, map(label_text, record.label.split(separator)))
            record = replace(record, parts=tuple(dict.fromkeys(parts)))
        yield record
    if masked and not worded:
        raise UserError(
            f"{files[0].name}: every word is _, so there is nothing to probe; merge in the text "
            "as the treebank's README says"
        )


def _records(read: Reader, files: list[DataFile]) -> Iterator[Record]:
    for file in files:
        number = -1
        for number, record in enumerate(read(file)):
            if getattr(record, "number", 0) < 0:
                object.__setattr__(record, "number", number)  # a copy would cost a tenth of reading
            yield record
        if number < 0:
            file.remarks.add("files with no records", file.name, 1)


def _with_columns(record: SentenceRecord, span: str | None, outputs: list[str]) -> SentenceRecord:
    """With its range of characters, and with a value for each of several label columns."""
    if span:
        cell = cell_of(record, span, "span_column")
        ends = re.findall(r"-?[0-9.]+", cell) if isinstance(cell, str) else cell
        match [*map(whole_number, ends)] if isinstance(ends, list) else None:
            case [int() as start, int() as end] if 0 <= start < end <= len(record.text):
                record = replace(record, span=(start, end))
            case _:
                raise UserError(
                    f"{record.place}: {span} is {shown(cell)}; give [start, end] within the text's "
                    f"{len(record.text)} characters (half-open, from 0)"
                )
    if outputs[1:] and record.label is not None:
        values = tuple(spelt(cell_of(record, name, "label_column")) for name in outputs)
        record = replace(record, label=None) if "" in values else replace(record, parts=values)
    return record


def _is_unlabelled_test_set(read: Reader, files: list[DataFile]) -> bool:
    """Such a set is there to be predicted for, so its rows are not skipped."""
    if files[0].split != "test" or files[0].partner:
        return False
    # Copies with remarks of their own, so that this pass counts nothing twice.
    copies = [
        DataFile(file.path, file.settings, file.split, Remarks(), table=file.table)
        for file in files
    ]
    records = _records(read, copies)
    return all(isinstance(each, SentenceRecord) and each.label is None for each in records)
