"""Users' text, made fit to show."""

import re
from collections.abc import Iterable

_BREAKS = re.compile("[\t-\r\x85\u2028\u2029]")
_UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """On one line, and without the characters that XML, TeX or UTF-8 can't hold."""
    return _UNSHOWABLE.sub("\ufffd", _BREAKS.sub(" ", text))


def shortened(text: str, limit: int) -> str:
    """Cut in the middle, since names that begin alike differ at their ends."""
    if len(text) <= limit:
        return text
    head = limit // 2
    return f"{text[:head]}…{text[head + 1 - limit :]}"


def slug(text: str) -> str:
    """Safe as part of a file's name, and as an anchor."""
    return re.sub(r"[^\w-]+", "-", text).strip("-")[:40] or "task"


def distinct(names: Iterable[str], separator: str) -> list[str]:
    """With a number after each repeat. Case doesn't count, as on some file systems."""
    taken: dict[str, str] = {}
    for name in names:
        candidate, number = name, 1
        while candidate.casefold() in taken:
            number += 1
            candidate = f"{name}{separator}{number}"
        taken[candidate.casefold()] = candidate
    return list(taken.values())
