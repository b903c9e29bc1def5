"""Refuses a table whose columns were found by their names, where another might as well be meant."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from probing.data.formats.chats import MESSAGES, TEMPLATE_COLUMNS
from probing.data.formats.columns import LABEL_NAMES, PAIR_NAMES, Columns, chat_columns, plain
from probing.data.formats.datafile import DataFile
from probing.data.formats.nested_cells import holds_chat, holds_talk, unpacked
from probing.data.formats.values import UNSPACED, whole_number
from probing.data.messages import chat_in, words_of
from probing.data.textfile import shown
from probing.errors import UserError

_TEXT_NAMES = {name.rstrip("12ab") for pair in PAIR_NAMES for name in pair} | {"context"}
_BOOKKEEPING = re.compile(r"|index|idx|split|fold|unnamed[0-9]*|(?:gu|uu|doc|user|.)?id[0-9]*")
_ENDS_IN_ID = re.compile(r"(?:[\W_]id|I[dD])[\W_]?[0-9]*$")
_WORD = re.compile(r"\S*[^\W\d_]\S*")
_TIME = re.compile(r"[0-9]:[0-9]{2}:[0-9]{2}")
_MANY_ROWS = 20
"""From so many rows on, it says something that a column's values recur, or that they never do."""


def refuse_rivals(
    names: Sequence[str], columns: Columns, rows: Sequence[Sequence[Any]], file: DataFile, line: int
) -> None:
    """`rows` are the table's first, and `line` is where the names are."""
    settings = file.settings
    if settings.good_column:
        return
    named = (*(settings.where or ()), settings.group_column)
    named += settings.span_column, settings.spans_column
    used = {plain(name) for name in named if name}
    has_chats = any(holds_chat(row[columns.text]) for row in rows if columns.text < len(row))
    if has_chats:
        joined = [names[i] for i in chat_columns(names, columns.text, rows, file, line)]
        used |= {*map(plain, (*joined, *TEMPLATE_COLUMNS))}
    unread = {
        name: [row[i] for row in rows if i < len(row) and row[i] not in ("", None)]
        for i, name in enumerate(names)
        if i not in columns and plain(name) not in used and not _is_bookkeeping(name)
    }

    def refuse(rivals: list[str], role: str, chosen: int, remedy: str) -> None:
        if rivals:
            raise file.error(
                line,
                f"the {role} would be {names[chosen]!r}, and {shown(rivals)} left unread; {remedy}",
            )

    if not (settings.text_column or settings.messages_column or settings.format == "word-table"):
        chats = [name for name in unread if plain(name) == MESSAGES]
        refuse(chats, "text", columns.text, "set `messages_column` or `text_column`")
        if columns.pair is None:
            texts = [name for name, cells in unread.items() if _is_text(name, cells)]
            remedy = "set `pair_column` to read a pair of texts, or `text_column` to read one"
            if has_chats or plain(names[columns.text]) == MESSAGES:
                remedy = "set `messages_column` to the chat's column, or to several to be joined"
                texts = _not_in_chats(texts, unread, [row[columns.text] for row in rows])
            refuse(texts, "text", columns.text, remedy)
        elif settings.pair_column is None:  # SNLI's parses look like texts, so names decide
            texts = [name for name in unread if _has_text_name(name)]
            remedy = "set `text_column` and `pair_column` to the two that you mean"
            refuse(texts, "second text", columns.pair, remedy)
    if columns.label is not None and settings.label_column is None:
        label = plain(names[columns.label])
        rivals = [name for name, cells in unread.items() if _rivals_label(name, cells, label)]
        refuse(rivals, "label", columns.label, "set `label_column` to the one that you mean")


def _is_bookkeeping(name: str) -> bool:
    return bool(_BOOKKEEPING.fullmatch(plain(name)) or _ENDS_IN_ID.search(name))


def _has_text_name(name: str) -> bool:
    return plain(name).rstrip("123ab") in _TEXT_NAMES


def _is_text(name: str, cells: Sequence[Any]) -> bool:
    """By its name or its cells. Numbers, times and the names of a few categories are no texts."""
    if any(map(holds_talk, cells)):
        return True
    texts = [cell for cell in cells if isinstance(cell, str) and whole_number(cell) is None]
    if _has_text_name(name):
        return bool(texts) or not cells
    if plain(name).startswith("label"):  # as `label_text`, which spells out a label's number
        return False
    lengths = [_word_count(text) for text in texts if not _TIME.search(text)]
    if 2 * sum(length >= 3 for length in lengths) <= len(cells):
        return False
    recurs = len(texts) >= _MANY_ROWS and 10 * len(set(texts)) <= len(texts)
    return not (recurs and max(lengths) <= 4)


def _word_count(text: str) -> int:
    """In a script without spaces, a word is taken to have two characters."""
    start = text[:500]
    return max(len(_WORD.findall(start[:100])), len(UNSPACED.findall(start)) // 2)


def _not_in_chats(
    names: list[str], unread: dict[str, list[Any]], chats: Sequence[Any]
) -> list[str]:
    """Tables of chats often repeat a message in a column of its own, and then it is read."""
    contents = {content for chat in chats for content in _contents(chat)}
    return [
        name
        for name in names
        if not all(contents.issuperset(_contents(cell) or [str(cell)]) for cell in unread[name])
    ]


def _contents(cell: Any) -> list[str]:
    """What each message says, if the cell holds a sound chat."""
    if holds_chat(cell):
        with suppress(ValueError, UserError):
            return list(map(words_of, chat_in(unpacked(cell, drops_nulls=False), "")))
    return []


def _rivals_label(name: str, cells: Sequence[Any], label: str) -> bool:
    """`label` is the plain name of the column that was found. One that says `label` leaves no
    doubt, but `target` or `class` may be a topic, beside a label with any name."""
    if "label" in label:
        return "label" in plain(name) and plain(name) in LABEL_NAMES
    if plain(name) in LABEL_NAMES:
        return True
    if plain(name).startswith(label) or _is_text(name, cells):  # as `target_name`
        return False
    # Addresses and the like, which are no numbers and never recur.
    distinct = {cell for cell in cells if isinstance(cell, str) and _WORD.search(cell[:100])}
    return not len(distinct) == len(cells) >= _MANY_ROWS
