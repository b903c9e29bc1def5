"""A cell that holds a chat: a list of messages, or that list as a table saves it."""

import ast
import json
import re
from typing import Any

from probing.data.formats.datafile import DataFile
from probing.data.records import Message, chat_in
from probing.data.textfile import shown

MESSAGES = "messages"
_LIST_OF_OBJECTS = re.compile(r"\s*\[\s*\{")
_ROLE = re.compile(r"""["']role["']\s*:""")


def chat_of(column: str, cell: Any, file: DataFile, line: int) -> tuple[Message, ...] | None:
    """None if the cell of the text's column is a plain text, as one named `messages` may be."""
    settings = file.settings
    is_named = column.casefold() == MESSAGES
    if settings.messages_column or (is_named and looks_like_chat(cell)):
        return listed_chat(column, cell, file, line)
    if is_named and not settings.text_column and _ROLE.search(str(cell)):
        raise file.error(
            line,
            f"{column} is {shown(cell)}, which is like a chat but no list of messages; mend it, or "
            "set `text_column` to read it as plain text",
        )
    return None


def looks_like_chat(cell: Any) -> bool:
    return isinstance(cell, list) or (isinstance(cell, str) and bool(_LIST_OF_OBJECTS.match(cell)))


def listed_chat(column: str, cell: Any, file: DataFile, line: int) -> tuple[Message, ...]:
    if isinstance(cell, str):
        try:  # pandas writes a list as Python does, and others as JSON
            cell = json.loads(cell) if re.match(r'[\s\[{]*"', cell) else ast.literal_eval(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise file.error(
                line, f"{column} is {shown(cell)}; give a list of {{role, content}} in JSON"
            ) from None
    return chat_in(cell, file.place(line))
