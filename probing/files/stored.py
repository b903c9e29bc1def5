"""The version that every stored file carries, so that a later release's is refused, not misread."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from probing.errors import UserError


def check_header(
    path: Path, header: Mapping[str, Any] | None, newest: int, content: str | None = None
) -> int:
    """Return the file's version. A header that isn't ours, or is another `content`'s, raises
    `ValueError`, `KeyError` or `TypeError`, for the caller to explain."""
    if header is None or (content and header.get("content") != content):
        raise ValueError("it holds something else")
    if (version := int(header["format_version"])) > newest:
        raise UserError(
            f"{path}: format version {version} is from a later release; upgrade lm-probing"
        )
    return version


def read_json(
    path: Path, newest: int, upgrade: Callable[[dict[str, Any]], dict[str, Any]]
) -> dict[str, Any]:
    """`upgrade` gives an earlier version's content in today's form."""
    try:
        stored = json.loads(path.read_text(encoding="utf-8-sig"))
        if check_header(path, stored, newest) < newest:
            stored = upgrade(stored)
    except FileNotFoundError as error:
        raise UserError(f"{path}: no such file; name the folder of an evaluated run") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path}: not a file that lm-probing wrote, or damaged ({error})"
        ) from error
    return stored
