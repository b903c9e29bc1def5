"""A row that holds a chat: its cells of messages, and what else it has for the chat template."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from probing.data.formats.chat_cells import joined_chat
from probing.data.formats.datafile import DataFile
from probing.data.formats.nested_cells import (
    holds_chat,
    looks_like_chat,
    mentions_role,
    nested_value,
)
from probing.data.messages import Message, chat_text, check_nesting, with_roles
from probing.data.records import SentenceRecord
from probing.data.settings import DataSettings
from probing.data.textfile import shown
from probing.errors import UserError

MESSAGES = "messages"
TWO_HALVES = ("prompt", "completion")
"""The columns between which trl's data sets divide a chat."""
_TOOLS, _KWARGS = TEMPLATE_COLUMNS = ("tools", "chat_template_kwargs")


def with_chat(
    record: SentenceRecord, cells: Sequence[tuple[str, Any]], file: DataFile, line: int
) -> SentenceRecord:
    """`cells` are those of the chat's columns, each with its name."""
    return as_chat(record, joined_chat(cells, file, line), file.settings)


def as_chat(
    record: SentenceRecord, messages: Sequence[Message], settings: DataSettings
) -> SentenceRecord:
    """The task's variables for the template come before the row's own."""
    args = template_args(record, settings)
    chat = with_roles(messages, settings.roles, record.place)
    heeded = {name: value for name, value in args.items() if name not in settings.chat_variables}
    variables = heeded | settings.chat_variables
    return replace(record, text=chat_text(chat, heeded), messages=chat, template_args=variables)


def is_chat(column: str, cell: Any, file: DataFile, line: int) -> bool:
    """Whether the cell of the text's column is a chat. One named `messages` may be a plain text."""
    settings = file.settings
    is_named = column.casefold() == MESSAGES
    if settings.messages_column or (is_named and looks_like_chat(cell)):
        return True
    if holds_chat(cell) and not settings.good_column and settings.format != "word-table":
        return True
    if is_named and not settings.text_column and mentions_role(cell):
        raise file.error(
            line,
            f"{column} is {shown(cell)}, which is like a chat but no list of messages; mend it, or "
            "set `text_column` to read it as plain text",
        )
    return False


def refuse_idle_keys(record: SentenceRecord, file: DataFile, line: int) -> None:
    if record.messages or isinstance(record.prompt, tuple):
        return
    for key in "roles", "template_args":
        if getattr(file.settings, key):
            raise file.error(line, f"`{key}` is for chats, and this row has none; remove the key")


def template_args(record: SentenceRecord, settings: DataSettings) -> dict[str, Any]:
    """The row's own."""
    row = record.original or {}
    place = record.place
    args: dict[str, Any] = {}
    if row.get(_KWARGS):
        given = nested_value(_KWARGS, row[_KWARGS], "an object", settings, place) or {}
        if not isinstance(given, Mapping):
            raise UserError(f"{place}: {_KWARGS} is {shown(given)}; give an object")
        args |= {str(name): value for name, value in given.items() if value is not None}
    if row.get(_TOOLS) and _TOOLS not in settings.chat_variables:
        tools = nested_value(_TOOLS, row[_TOOLS], "a list of JSON schemas", settings, place) or []
        if not isinstance(tools, list) or not all(isinstance(each, Mapping) for each in tools):
            raise UserError(
                f"{place}: {_TOOLS} is {shown(tools)}; give a list of JSON schemas, or set "
                "template_args { tools = [] } to go without"
            )
        args |= {_TOOLS: tools} if tools else {}
    check_nesting(args, place)
    return args
