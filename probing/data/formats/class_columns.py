"""Tables with a column of texts for each class, as in `text_column { rude = a, polite = b }`."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from probing.core.copies import folded
from probing.data.fields import spelt
from probing.data.formats.chat_cells import ROLE_OF_COLUMN
from probing.data.formats.chats import is_chat, refuse_idle_keys, with_chat
from probing.data.formats.columns import chosen_column, position_of
from probing.data.formats.datafile import DataFile
from probing.data.formats.nested_cells import holds_message, holds_talk
from probing.data.records import SentenceRecord
from probing.data.textfile import shown
from probing.notice_table import Notice

WholeRow = tuple[int, Sequence[Any], dict[str, Any] | None]
"""A row's line, a cell for each column, and its fields by name if the columns have names."""


def texts_by_column(
    names: Sequence[str], rows: Iterable[WholeRow], file: DataFile, first_line: int
) -> Iterator[SentenceRecord]:
    """A record for each text of each row. A blank cell gives none, and is counted."""
    positions = _positions(names, file, first_line)
    second = chosen_column("pair_column", names, file, first_line)
    read = {second, *(i for columns in positions.values() for i in columns)}
    for number, (line, cells, fields) in enumerate(rows):
        group = None if file.settings.group_column else _name_of_row(cells)
        pair = None if second is None else _text(cells[second], names[second], file, line)
        others = [each for i, each in enumerate(zip(names, cells, strict=False)) if i not in read]
        for label, columns in positions.items():
            name = names[columns[-1]]
            cell = cells[columns[-1]]
            if _is_blank(cell):
                file.remark(line, Notice.BLANK_CELLS())
                continue
            has_chat = len(columns) > 1 or holds_message(cell) or is_chat(name, cell, file, line)
            text = "" if has_chat else _text(cell, name, file, line)
            record = SentenceRecord(
                text, label, file.place(line), pair, fields, group=group, number=number
            )
            if has_chat:
                record = with_chat(record, [(names[i], cells[i]) for i in columns], file, line)
            _refuse_unread_prompt(record, name, others, file, line)
            refuse_idle_keys(record, file, line)
            yield record.with_label_field()


def _positions(names: Sequence[str], file: DataFile, line: int) -> dict[str, list[int]]:
    """By label, its column; or the several that its chat is joined from."""
    positions: dict[str, list[int]] = {}
    for label, columns in file.settings.class_columns.items():
        own = [position_of(name, f"text_column.{label}", names, file, line) for name in columns]
        if twins := [other for other, theirs in positions.items() if theirs == own]:
            raise file.error(
                line, f"`text_column` gives {twins[0]!r} and {label!r} one column; name two"
            )
        positions[label] = own
    return positions


def _name_of_row(cells: Sequence[Any]) -> str:
    """From all its cells, so that tasks that read other columns of one table have its groups."""
    texts = sorted(folded(spelt(cell)) for cell in cells if not _is_blank(cell))
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:32]


def _is_blank(cell: Any) -> bool:
    return cell == [] or not spelt(cell)


def _text(cell: Any, column: str, file: DataFile, line: int) -> str:
    if not isinstance(cell, str) or not cell.strip():
        raise file.error(line, f"{column} is {shown(cell)}; give a sentence, or remove the row")
    return cell.strip() if file.settings.trims_texts else cell


def _refuse_unread_prompt(
    record: SentenceRecord,
    column: str,
    others: Iterable[tuple[str, Any]],
    file: DataFile,
    line: int,
) -> None:
    """Tables of preferences keep the turns that their replies share in a column of their own.
    `others` are the row's cells that no class reads, each with its column's name."""
    given = file.settings.text_column
    assert isinstance(given, dict) and record.label
    if isinstance(given[record.label], list):
        return
    if record.messages and record.messages[0]["role"] != "assistant":
        return
    for name, cell in others:
        asks = ROLE_OF_COLUMN.get(name.casefold()) == "user" and not _is_blank(cell)
        if holds_talk(cell) or (asks and record.messages):
            raise file.error(
                line,
                f"the chats begin in {name!r}, which would be left unread; in `text_column`, set "
                f"{record.label} = [{name}, {column}], or [{column}] to read only that",
            )
