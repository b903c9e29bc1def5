"""The cells of `spans_column`: the ranges of a row's characters that make it positive."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from probing.data.fields import cell_of
from probing.data.formats.columns import plain
from probing.data.formats.nested_cells import unpacked
from probing.data.formats.values import whole_number
from probing.data.messages import content_text
from probing.data.records import SentenceRecord
from probing.data.textfile import shown
from probing.errors import UserError

_KEY = "spans_column"
_MISSING_COMMA = re.compile(r"(?<=[0-9\])])\s+(?=[0-9\[]|array)")
"""NumPy prints its lists without commas."""


def has_column(record: Any, column: str) -> bool:
    return plain(column) in map(plain, record.original or ())


def with_spans(record: SentenceRecord, column: str, *, may_lack: bool) -> SentenceRecord:
    """With its ranges, and the label 1 if it has any, or else 0. With `may_lack`, a row without
    the column has none."""
    is_lacking = may_lack and not has_column(record, column)
    cell = None if is_lacking else cell_of(record, column, _KEY)
    spans = _ranges_in(cell)
    if spans is None:
        raise UserError(
            f"{record.place}: {column} is {shown(cell)}; give a list of [start, end], or [] for "
            "a row without any"
        )
    text = content_text(record.messages[-1]) if record.messages else record.text
    for start, end in spans:
        if not 0 <= start < end <= len(text):
            whose = "last message's" if record.messages else "text's"
            raise UserError(
                f"{record.place}: {column} has [{start}, {end}]; give [start, end] within the "
                f"{whose} {len(text)} characters (half-open, from 0, and counted in Unicode code "
                "points, not in bytes)"
            )
    return replace(record, spans=spans, label="1" if spans else "0").with_label_field()


def _ranges_in(cell: Any) -> tuple[tuple[int, int], ...] | None:
    """None if the cell holds something else."""
    if cell is None or cell != cell or not str(cell).strip():  # pandas writes NaN
        return ()
    if isinstance(cell, str):
        try:
            cell = unpacked(_MISSING_COMMA.sub(",", cell), drops_nulls=False)
        except ValueError:
            return None
    if alone := _range_in(cell):
        return (alone,)
    if not isinstance(cell, list):
        return None
    spans = tuple(filter(None, map(_range_in, cell)))
    return spans if len(spans) == len(cell) else None


def _range_in(value: Any) -> tuple[int, int] | None:
    """`[start, end]`, or an object with those keys, as annotation tools write."""
    if isinstance(value, Mapping):
        value = [value.get("start"), value.get("end")]
    match [*map(whole_number, value)] if isinstance(value, list) else None:
        case [int() as start, int() as end]:
            return start, end
    return None
