"""The prompt that both sentences of a minimal pair follow: its column, and how they are joined."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from probing.data.formats.chat_cells import listed_chat
from probing.data.formats.chats import template_args
from probing.data.formats.columns import Columns, chosen_column, plain
from probing.data.formats.datafile import DataFile
from probing.data.formats.nested_cells import holds_talk, looks_like_chat
from probing.data.formats.values import UNSPACED
from probing.data.messages import with_roles
from probing.data.records import SentenceRecord
from probing.data.textfile import shown

_FOUND = ("prompt", "question")
_POSSIBLE = ("context", "prefix", "passage", "premise", "instruction", "input", "messages")
"""Names that are too vague to be read without being asked for, and too likely to be passed over."""
_NUMBER_OR_ID = re.compile(r"[\w.-]*[0-9]", re.ASCII)


def prompt_column(
    names: Sequence[str], columns: Columns, rows: Sequence[Sequence[Any]], file: DataFile, line: int
) -> int | None:
    """Its position, if the table holds minimal pairs and has one. `rows` are its first."""
    settings = file.settings
    if not settings.good_column or columns.pair is None:
        return None
    if settings.prompt_column != "auto":
        chosen = chosen_column("prompt_column", names, file, line)
        if chosen in (columns.text, columns.pair):
            raise file.error(line, "`prompt_column` is one of the two sentences; name another")
        return chosen
    candidates = [
        i
        for i, name in enumerate(names)
        if i not in columns
        and any(i < len(row) and _may_be_prompt(name, row[i], row[columns.text]) for row in rows)
    ]
    if not candidates:
        return None
    if len(candidates) == 1 and plain(names[candidates[0]]) in _FOUND:
        return candidates[0]
    raise file.error(
        line,
        f"the sentences may follow {shown([names[i] for i in candidates])}; set `prompt_column` "
        "to the column that they follow, or to none",
    )


def _may_be_prompt(column: str, cell: Any, sentence: Any) -> bool:
    return holds_talk(cell) or (plain(column) in (*_FOUND, *_POSSIBLE) and _adds_to(cell, sentence))


def _adds_to(cell: Any, sentence: Any) -> bool:
    """Whether the cell is a chat, or a text that the sentence doesn't hold already."""
    if not isinstance(cell, str):
        return isinstance(cell, list)
    text = cell.strip()
    return not _NUMBER_OR_ID.fullmatch(text) and text not in str(sentence)


def with_prompt(
    record: SentenceRecord, cell: Any, written: tuple[str, str], file: DataFile, line: int
) -> SentenceRecord:
    """`written` are the two sentences as the file has them, with any spaces before them."""
    if looks_like_chat(cell):
        messages = listed_chat("the prompt", cell, file, line)
        chat = with_roles(messages, file.settings.roles, record.place)
        if chat[-1]["role"] != "user":
            raise file.error(
                line, "the sentences reply to the prompt's last turn; end it with the user's"
            )
        args = template_args(record, file.settings) | file.settings.chat_variables
        return replace(record, prompt=chat, template_args=args)
    if not isinstance(cell, str) or not cell.strip():
        raise file.error(
            line,
            f"the prompt is {shown(cell)}; give a text or a chat, or set `prompt_column = none`",
        )
    if not file.settings.strip:
        return replace(record, prompt=cell)
    good, bad = (continuation(cell, sentence.rstrip()) for sentence in written)
    return replace(record, prompt=cell.strip(), text=good, pair=bad)


def continuation(prompt: str, sentence: str) -> str:
    """The sentence, after the space that parts it from the prompt: the file's own, or else the one
    that a writer would put. Tokenizers count a space to the word after it."""
    space = prompt[len(prompt.rstrip()) :]
    if space or sentence[0].isspace():
        return sentence if space == sentence[0] == " " else space + sentence
    is_opened = unicodedata.category(prompt[-1]) in ("Ps", "Pi")
    closes = sentence[0] in ".,;:!?" or unicodedata.category(sentence[0]) in ("Pe", "Pf")
    if is_opened or closes or UNSPACED.search(prompt[-1] + sentence[0]):
        return sentence
    return f" {sentence}"
