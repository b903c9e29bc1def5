"""Sentences, or pairs of them, as JSON objects with a text and a label."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from probing.data.formats.chats import is_chat, refuse_idle_keys, with_chat
from probing.data.formats.class_columns import texts_by_column
from probing.data.formats.columns import chat_columns, named_columns
from probing.data.formats.datafile import DataFile
from probing.data.formats.dialect import SAMPLE
from probing.data.formats.json_objects import required
from probing.data.formats.json_rows import json_rows
from probing.data.formats.label_cells import cell_label
from probing.data.formats.pair_prompts import prompt_column, with_prompt
from probing.data.formats.unread_columns import refuse_rivals
from probing.data.records import SentenceRecord
from probing.data.textfile import shown

_NAMING = 100
"""So many records name the fields. With `skip_unlabelled`, more may come before the first label."""


def read(file: DataFile) -> Iterator[SentenceRecord]:
    return sentences_in(json_rows(file), file)


def sentences_in(
    records: Iterator[tuple[int, dict[str, Any]]], file: DataFile
) -> Iterator[SentenceRecord]:
    """From objects, each with its line."""
    sample = list(islice(records, SAMPLE if file.settings.skip_unlabelled else _NAMING))
    if not sample:
        return
    first_line = sample[0][0]
    names = list(dict.fromkeys(name for _, fields in sample for name in fields))
    if file.settings.class_columns:
        whole = ((line, list(map(row.get, names)), row) for line, row in chain(sample, records))
        yield from texts_by_column(names, whole, file, first_line)
        return
    rows = [[fields.get(name) for name in names] for _, fields in sample]
    columns = named_columns(names, file, first_line, rows[0])
    refuse_rivals(names, columns, rows, file, first_line)
    prompt = prompt_column(names, columns, rows, file, first_line)
    text_name = names[columns.text]
    chats = [names[i] for i in chat_columns(names, columns.text, rows, file, first_line)]
    pair_name = None if columns.pair is None else names[columns.pair]
    label_name = None if columns.label is None else names[columns.label]
    for line, fields in chain(sample, records):
        has_chat = is_chat(text_name, required(fields, text_name, file, line), file, line)
        text = "" if has_chat else _text(fields, text_name, file, line)
        pair = None if pair_name is None else _text(fields, pair_name, file, line)
        label_cell = None if label_name is None else fields.get(label_name)
        label, parts = cell_label(label_cell, label_name or "", file, line)
        record = SentenceRecord(text, label, file.place(line), pair, fields, parts)
        if has_chat:
            cells = [(name, required(fields, name, file, line)) for name in chats]
            record = with_chat(record, cells, file, line)
        if prompt is not None and pair_name is not None:
            cell = required(fields, names[prompt], file, line)
            record = with_prompt(record, cell, (fields[text_name], fields[pair_name]), file, line)
        refuse_idle_keys(record, file, line)
        yield record


def _text(record: dict[str, Any], key: str, file: DataFile, line: int) -> str:
    text = required(record, key, file, line)
    if not isinstance(text, str) or not text.strip():
        raise file.error(line, f"{key} is {shown(text)}; give a sentence, or remove the record")
    return text.strip() if file.settings.trims_texts else text
