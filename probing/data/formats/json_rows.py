"""A table's rows in JSON: the file's own objects, or those of a list within its one object."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from probing.data.formats.chats import TEMPLATE_COLUMNS
from probing.data.formats.columns import header_score
from probing.data.formats.datafile import DataFile
from probing.data.formats.json_objects import json_objects
from probing.data.formats.nested_cells import holds_chat
from probing.data.formats.values import SPLIT_OF_NAME
from probing.data.textfile import TextFile, shown
from probing.errors import UserError
from probing.notice_table import Notice


def json_rows(file: DataFile) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with its line; in a list within an object, with its number from 1."""
    objects = json_objects(file, text_key="text" if file.label else None)
    first_two = list(islice(objects, 2))
    if len(first_two) != 1:
        return chain(first_two, objects)
    document = first_two[0][1]
    key = _key_of_split(document, file) or _key_of_only_list(document, file)
    if key is None:
        return iter(first_two)
    file.table = f"{file.name}, {key}"  # so that messages name a row by its number in that list
    return _listed(document[key], file)


def holds_splits(file: TextFile) -> bool:
    """Whether it is like `{"train": [...], "test": [...]}`."""
    first_two = list(islice(json_objects(file, text_key="text"), 2))
    return len(first_two) == 1 and bool(_split_keys(first_two[0][1]))


def _split_keys(document: dict[str, Any]) -> dict[str, str]:
    """For each key that names a split and has a list, that split."""
    lists = (key for key, value in document.items() if isinstance(value, list))
    return {key: SPLIT_OF_NAME[key.lower()] for key in lists if key.lower() in SPLIT_OF_NAME}


def _key_of_split(document: dict[str, Any], file: DataFile) -> str | None:
    splits = _split_keys(document)
    if len(splits) < 2:
        return next(iter(splits), None)
    own = [key for key, split in splits.items() if split == file.split]
    if len(own) != 1:
        raise UserError(
            f"{file.name}: it has the lists {shown(list(splits))}, and just one should be for "
            f"{file.split}; rename a list, or name the file under a split that it has"
        )
    for key, split in splits.items():
        if key not in own and document[key] and not getattr(file.settings, split):
            file.remarks.add(Notice.OTHER_PARTITIONS(), f"{file.name}, {key}", len(document[key]))
    return own[0]


def _key_of_only_list(document: dict[str, Any], file: DataFile) -> str | None:
    """As in `{"data": [...]}`. None if the object is a row itself, which may have lists too."""
    lists = [
        key
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(lists) != 1 or header_score(list(document), file):
        return None
    return None if lists[0] in TEMPLATE_COLUMNS or holds_chat(document[lists[0]]) else lists[0]


def _listed(rows: list[Any], file: DataFile) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, row in enumerate(rows, 1):
        if file.label and (isinstance(row, str) or holds_chat(row)):
            row = {"text": row}
        if not isinstance(row, dict):
            raise file.error(number, f"expected a JSON object, {{...}}, but found {shown(row)}")
        yield number, row
