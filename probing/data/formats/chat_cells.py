"""The messages in a row's cells. A chat may be in one, or be joined from several."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from probing.data.formats.datafile import DataFile
from probing.data.formats.nested_cells import (
    holds_message,
    looks_like_chat,
    mentions_role,
    nested_value,
)
from probing.data.messages import Message, chat_in, with_roles, words_of
from probing.data.textfile import shown

ROLE_OF_COLUMN = {
    **dict.fromkeys(("system", "system_prompt"), "system"),
    **dict.fromkeys(("user", "prompt", "question", "instruction", "query"), "user"),
    **dict.fromkeys(("assistant", "completion", "response", "answer", "reply"), "assistant"),
    **dict.fromkeys(("output", "chosen", "rejected"), "assistant"),
}
"""Who says a plain text that is joined into a chat, by its column's usual name."""


def joined_chat(cells: Sequence[tuple[str, Any]], file: DataFile, line: int) -> list[Message]:
    """`cells` are those of the chat's columns, each with its name."""
    if len(cells) == 1:
        return list(listed_chat(*cells[0], file, line))
    parts = [(name, _part(name, cell, file, line)) for name, cell in cells]
    for (earlier_name, earlier), (name, later) in pairwise(parts):
        if earlier and later and _repeats(earlier[-1], later, file, line):
            raise file.error(
                line,
                f"{name!r} already holds the message in {earlier_name!r}, which would be read "
                f"twice; leave {earlier_name!r} out of the chat's columns",
            )
    return [message for _, part in parts for message in part]


def listed_chat(column: str, cell: Any, file: DataFile, line: int) -> tuple[Message, ...]:
    place = file.place(line)
    value = nested_value(column, cell, "a list of {role, content}", file.settings, place)
    return chat_in([value] if isinstance(value, Mapping) else value, place)


def _part(column: str, cell: Any, file: DataFile, line: int) -> tuple[Message, ...]:
    """One of several cells: a list of messages, one message, or the plain text of one."""
    if holds_message(cell) or (looks_like_chat(cell) and mentions_role(cell)):
        return listed_chat(column, cell, file, line)
    roles = file.settings.roles or {}
    role = roles.get(column) or ROLE_OF_COLUMN.get(column.casefold())
    is_text = isinstance(cell, str) and bool(cell.strip())
    if role == "system" and not is_text and not str(cell or "").strip():
        return ()
    if not is_text:
        raise file.error(line, f"{column} is {shown(cell)}; give a text, or a list of messages")
    if role is None:
        raise file.error(
            line,
            f"{column} is the plain text {shown(cell)}; say whose message it is, as by "
            f'roles {{ "{column}" = user }}',
        )
    content = cell.strip() if file.settings.trims_texts else cell
    # A name among `roles` is renamed later, with the other messages' roles.
    return ({"role": column if column in roles else role, "content": content},)


def _repeats(last: Message, later: Sequence[Message], file: DataFile, line: int) -> bool:
    """Whether a cell that should go on from the `last` message starts the chat again."""
    last, *later = with_roles([last, *later], file.settings.roles, file.place(line))
    if last["role"] != "user":
        return last["role"] == "system" and _said(last) == _said(later[0])
    return later[0]["role"] != "assistant" and _said(last) in map(_said, later)


def _said(message: Message) -> tuple[str, str]:
    return message["role"], words_of(message).strip()
