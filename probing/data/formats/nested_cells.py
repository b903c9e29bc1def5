"""A cell that holds lists and objects, such as a chat, as each kind of table saves it."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from probing.data.settings import DataSettings
from probing.data.textfile import shown
from probing.errors import UserError

_LIST_OF_OBJECTS = re.compile(r"\s*\[\s*\{")
_ROLE = re.compile(r"""["'](role|from)["']\s*:""")
_WORDS = re.compile(r"""["'](content|value|tool_calls)["']\s*:""")
_NUMPYS = re.compile(
    r"""(?P<text>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
    r"|(?P<gap>\}\s+(?=\{))|array\(|,\s*dtype=\w+\)"
)
"""NumPy writes a list with no commas, and one within it as `array([...], dtype=object)`."""


def looks_like_chat(cell: Any) -> bool:
    """Enough for a column that is meant to hold chats."""
    return isinstance(cell, list) or (isinstance(cell, str) and bool(_LIST_OF_OBJECTS.match(cell)))


def holds_chat(cell: Any) -> bool:
    """Enough for a column of any name."""
    if isinstance(cell, str):
        return looks_like_chat(cell) and mentions_role(cell) and bool(_WORDS.search(cell))
    first = cell[0] if isinstance(cell, list) and cell else None
    return isinstance(first, dict) and ("role" in first or {"from", "value"} <= first.keys())


def holds_message(cell: Any) -> bool:
    """One message, with no list around it."""
    return holds_chat(f"[{cell}]")


def holds_talk(cell: Any) -> bool:
    """A chat or one message, with words as well as a role: enough for a column that isn't read."""
    return holds_chat(str(cell)) or holds_message(cell)


def mentions_role(cell: Any) -> bool:
    return bool(_ROLE.search(str(cell)))


def nested_value(column: str, cell: Any, wanted: str, settings: DataSettings, place: str) -> Any:
    """`wanted` says what the cell should hold, in case it can't be unpacked."""
    try:
        return unpacked(cell, drops_nulls=settings.format == "parquet")
    except ValueError:
        raise UserError(f"{place}: {column} is {shown(cell)}; give {wanted} in JSON") from None


def unpacked(cell: Any, *, drops_nulls: bool) -> Any:
    """The lists and objects, which a text may spell in JSON, or as Python or NumPy prints them.
    Parquet gives each object the keys that any has, which `drops_nulls` undoes."""
    try:
        if not isinstance(cell, str):
            return _without_nulls(cell) if drops_nulls else cell
        with suppress(ValueError):
            return json.loads(cell)
        python = _NUMPYS.sub(lambda found: found["text"] or ("}," if found["gap"] else ""), cell)
        return json.loads(json.dumps(ast.literal_eval(python.strip())))
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError("it is neither JSON nor Python") from error


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
