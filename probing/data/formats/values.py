"""One spelling for a label or a position, however a file writes it."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from functools import lru_cache
from uuid import UUID

from probing.data.textfile import TextFile, shown

LABELS_ELSEWHERE = (
    "If each class has a file, write train { a = a.csv, b = b.csv }; if a column, "
    "text_column { a = first, b = second }"
)
NO_LABEL = "the row has no label; give it one, remove it, or set `skip_unlabelled = 1`"
CELL_ERRORS = ("#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#SPILL!")
"""What a spreadsheet shows in place of a value."""
SPLIT_OF_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    "test": "test",
}
"""What people call the splits, in lower case."""
UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
"""A character of a script with no spaces between words, such as Chinese, Japanese or Thai."""

_DECORATED_NUMBER = re.compile(r"-?[0-9]{1,15}(?:\.0+|(?:\.[0-9]+)?[eE][-+]0?[0-9])")
_DIGITS = re.compile(r"-?[0-9]{1,18}")


class StoredNumber(str):
    """A cell that its file stores as a number, so that its point is a decimal one."""


@lru_cache(maxsize=4096)
def label_text(text: str) -> str:
    """With composed accents and no spaces around it; a spreadsheet's `1.0` or `1E+00` is `1`."""
    text = unicodedata.normalize("NFC", text.strip())
    if _DECORATED_NUMBER.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def value_key(text: str, folds_case: bool) -> str:
    """What the spellings of one label or value share. A boolean's case never counts."""
    folded = text.casefold()
    return folded if folds_case or folded in ("true", "false") else text


def spelt_as(known: Collection[str], labels: Iterable[str], folds_case: bool) -> tuple[str, ...]:
    """The labels, each in the spelling that `known` has for it, if it has one."""
    spellings = {value_key(label, folds_case): label for label in known}
    return tuple(
        label if label in known else spellings.get(value_key(label, folds_case), label)
        for label in labels
    )


def json_label(value: object, file: TextFile, line: int) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    if (is_number or isinstance(value, str)) and (label := label_text(str(value))):
        return label
    raise file.error(line, f"the label is {shown(value)}; give a name or a number")


def json_value(value: object) -> object:
    """A typed table's cell as JSON would hold it: a decimal is a number, and bytes may be text."""
    match value:
        case str() | int() | float() | None:
            return value
        case Decimal():
            is_whole = value.is_finite() and value == value.to_integral_value()
            return int(value) if is_whole else float(value)
        case bytes():
            with suppress(UnicodeDecodeError):
                return value.decode()
        case list():
            return list(map(json_value, value))
        case dict():
            return {key: json_value(each) for key, each in value.items()}
        case date() | time() | timedelta() | UUID():
            return str(value)
    return value


def whole_number(value: object) -> int | None:
    """3 for `3`, `3.0` and `"3"`; None for what is no whole number."""
    if type(value) is int:
        return value
    text = label_text(str(value)) if isinstance(value, float | str) else ""
    return int(text) if _DIGITS.fullmatch(text) else None


def look_alikes(labels: Iterable[str]) -> list[list[str]]:
    """The groups of labels that differ only in case, width or a final full stop."""
    groups = defaultdict(list)
    for label in sorted(labels):
        key = unicodedata.normalize("NFKC", label).casefold()
        groups[key.removesuffix(".") if key[-2:-1].isalnum() else key].append(label)
    return [group for group in groups.values() if len(group) > 1]


def hidden_label(
    counts: Mapping[str, int], targets: int, known: Collection[str], *, real: bool
) -> str | None:
    """The stand-in for a test set's hidden labels, such as GLUE's -1: a label that all its targets
    have and that is not `known`. Of real values, where any number may be new, only -1 counts."""
    if len(counts) != 1:
        return None
    ((label, count),) = counts.items()
    is_hidden = count == targets and label not in known and (label == "-1" or not real)
    return label if is_hidden else None
