"""Sentences, or pairs of them, as JSON objects with a text and a label."""

from collections.abc import Iterator
from typing import Any

from probing.data.readers.columns import named_columns
from probing.data.readers.datafile import DataFile
from probing.data.readers.json_objects import json_objects, required
from probing.data.readers.values import json_label
from probing.data.records import SentenceRecord
from probing.data.textfile import shown


def read(file: DataFile) -> Iterator[SentenceRecord]:
    names: list[str] = []
    for line, record in json_objects(file):
        if not names:
            names = list(record)
            columns = named_columns(names, file, line)
        text = _text(record, names[columns.text], file, line)
        pair = None if columns.pair is None else _text(record, names[columns.pair], file, line)
        value = None if columns.label is None else record.get(names[columns.label])
        label = None if value in (None, "") else json_label(value, file, line)
        yield SentenceRecord(text, label, file.place(line), pair, record)


def _text(record: dict[str, Any], key: str, file: DataFile, line: int) -> str:
    text = required(record, key, file, line)
    if not isinstance(text, str) or not text.strip():
        raise file.error(line, f"{key} is {shown(text)}; give a sentence, or remove the record")
    return text.strip()
