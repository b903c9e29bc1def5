"""What a table's label cell holds: a name, a number, a list of labels, or no gold label."""

import ast
import json
import re
from typing import Any, NamedTuple

from probing.data.formats.columns import plain
from probing.data.formats.datafile import DataFile
from probing.data.formats.values import StoredNumber, json_label, label_text, value_key
from probing.data.textfile import shown

MISSING = ""
"""In place of a label that stands for no gold label. Its row is skipped."""

_NUMBERS = {
    "point": re.compile(r"[-+]?(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]*)(?:\.[0-9]+)?"),
    "comma": re.compile(r"[-+]?(?:[0-9]{1,3}(?:\.[0-9]{3})+|[0-9]*)(?:,[0-9]+)?"),
}
"""By `decimal_mark`. The other mark may only separate thousands."""
_DIGITS_AND_MARKS = re.compile(r"[-+]?[0-9.,]*[0-9]")
_TYPESET = re.compile(r"[-\u2212]?(?:[0-9]{1,3}(?:[\u00a0\u202f][0-9]{3})+|[0-9]+)(?:[.,][0-9]+)?")
"""With a true minus sign, or no-break spaces between thousands, as some locales save numbers."""
_UNTYPESET = str.maketrans({"\u2212": "-", "\u00a0": None, "\u202f": None})
_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?[0-9][0-9.]*+|[Tt]rue|[Ff]alse"""
_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM})[\s,]*+)*+\]")
"""As JSON or Python writes it, or NumPy, which leaves out the commas."""
_FLAGS = {"0", "1", "true", "false"}


class CellLabel(NamedTuple):
    text: str | None
    """None if the cell is blank."""
    parts: tuple[str, ...] | None = None
    """The distinct labels of a list, or of a cell that `label_separator` divides."""


def cell_label(cell: Any, column: str, file: DataFile, line: int) -> CellLabel:
    """`cell` is text, or any JSON value. `column` is its column's name, if that has one."""
    if isinstance(cell, str) and _LIST.fullmatch(cell.strip()):
        cell = [_item(item, file, line) for item in re.findall(_ITEM, cell)]
    if isinstance(cell, list):
        return _of_list(cell, file, line)
    label = single_label(cell, column, file, line)
    separator = file.settings.label_separator
    if not (label and separator):
        return CellLabel(label)
    parts = filter(None, map(label_text, label.split(separator)))
    return CellLabel(label, tuple(dict.fromkeys(parts)))


def single_label(cell: Any, column: str, file: DataFile, line: int) -> str | None:
    """None if the cell is blank, or `MISSING`."""
    if cell is None or cell != cell or not str(cell).strip():  # pandas writes NaN
        return None
    if isinstance(cell, str) and not isinstance(cell, StoredNumber):
        label = label_text(_with_decimal_point(cell.strip(), file, line))
    else:
        label = json_label(cell, file, line)
    return MISSING if _is_missing(label, column, file) else label


def _is_missing(label: str, column: str, file: DataFile) -> bool:
    marks = file.settings.missing_labels
    # SNLI and MNLI write so where the annotators didn't agree.
    if label == "-" and plain(column) == "goldlabel" and marks != ():
        return True
    if not marks:
        return False
    folds = file.settings.folds_case
    return value_key(label, folds) in {value_key(label_text(mark), folds) for mark in marks}


def _with_decimal_point(cell: str, file: DataFile, line: int) -> str:
    """A number as Python writes it, if `decimal_mark` says how the file does."""
    if not cell.isascii() and _TYPESET.fullmatch(cell):
        cell = cell.translate(_UNTYPESET)
    if not _DIGITS_AND_MARKS.fullmatch(cell):
        return cell
    mark = file.settings.decimal_mark
    if mark is None:
        if cell not in file.remarks.numbers:
            file.remarks.numbers[cell] = file.place(line)
        return cell
    if not _NUMBERS[mark].fullmatch(cell):
        raise file.error(
            line,
            f"the label {shown(cell)} is no number with a decimal {mark}; mend it, or change "
            "`decimal_mark`",
        )
    if mark == "point":
        return cell.replace(",", "")
    return cell.replace(".", "").replace(",", ".")


def _item(text: str, file: DataFile, line: int) -> Any:
    try:
        return json.loads(text) if text[0] in '"tf' else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise file.error(line, f"the list of labels has {shown(text)}; write it as JSON") from None


def _of_list(items: list[Any], file: DataFile, line: int) -> CellLabel:
    labels = [json_label(item, file, line) for item in items]
    distinct = tuple(dict.fromkeys(labels))
    if len(distinct) < len(labels) and _FLAGS.issuperset(distinct):
        raise file.error(
            line,
            f"the label {shown(items)} has a flag for each class; list the names or numbers of "
            "the classes that the row has",
        )
    separator = file.settings.label_separator or ","
    return CellLabel(separator.join(labels) or separator, distinct)
