"""What a first pass over a task's tables settles: how each label and group is spelt, and whether
the splits can be read in one way."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from probing.data.fields import spelt
from probing.data.formats.columns import plain
from probing.data.formats.values import value_key
from probing.data.records import EdgeRecord, Labelled, SentenceRecord
from probing.errors import UserError

_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:\.[0-9]{3})+")
_TOTALS = ("total", "totals", "grand total", "sum")


class Survey:
    """It is given the splits in their order, so that none depends on a later one."""

    def __init__(self, *, folds_case: bool, group_column: str | None) -> None:
        self.splits: set[str] = set()
        self._respelt: dict[str, str] = {}
        """For each label that is written in another way than usual, the usual one."""
        self._group_column = group_column if folds_case else None
        self._groups: dict[str, str] = {}
        """By each group's name in lower case, its first spelling."""
        self._folds_case = folds_case
        self._usual: dict[str, str] = {}
        self._numbers: dict[str, str] = {}
        self._first: SentenceRecord | None = None

    def add(self, split: str, records: Iterable[Labelled], numbers: Mapping[str, str]) -> None:
        """Once `records` are read, `numbers` has the labels that are numbers, as they are written,
        each with its first place."""
        counts: Counter[str] = Counter()
        last: SentenceRecord | None = None
        for record in records:
            if isinstance(record, EdgeRecord):
                counts.update(label for target in record.targets for label in target.labels)
            else:
                counts.update(record.labels)
                self._check_texts(record)
                group = self._group_of(record)
                self._groups.setdefault(group.casefold(), group)
                last = record
        if last is not None:
            _refuse_total(last, counts)
        # The commonest spelling wins, and of equals the one in lower case.
        for label in sorted(counts, key=lambda label: (counts[label], label), reverse=True):
            usual = self._usual.setdefault(value_key(label, self._folds_case), label)
            if usual != label:
                self._respelt[label] = usual
        self._numbers = {**numbers, **self._numbers}
        self._check_points()
        self.splits.add(split)

    def respelt(self, record: Labelled) -> Labelled:
        """A record of a split that has been added, in the usual spellings."""
        if self._respelt:
            record = record.respelt(self._respelt)
        if isinstance(record, EdgeRecord) or not (group := self._group_of(record)):
            return record
        usual = self._groups.get(group.casefold(), group)
        return record if usual == group else replace(record, group=usual)

    def _group_of(self, record: SentenceRecord) -> str:
        """Empty if it has none, which an unlabelled test set needn't."""
        if self._group_column is None:
            return ""
        row = record.original or {}
        if self._group_column in row:
            return spelt(row[self._group_column])
        cells = (cell for name, cell in row.items() if plain(name) == plain(self._group_column))
        return spelt(next(cells, None))

    def _check_texts(self, record: SentenceRecord) -> None:
        """Each file's columns are found by themselves, so two files may disagree."""
        first = self._first = self._first or record
        if (record.pair is None) != (first.pair is None):
            single, pair = (record, first) if record.pair is None else (first, record)
            raise UserError(
                f"{single.place}: it has one text, but {pair.place} has a pair; give the files "
                "the same columns, or name them with `text_column` and `pair_column`"
            )

    def _check_points(self) -> None:
        """`1.200` beside `950` or `4,7` may be a thousand and two hundred."""
        pointed = [number for number in self._numbers if "." in number]
        if 0 < len(pointed) < len(self._numbers) and all(map(_GROUPED.fullmatch, pointed)):
            raise UserError(
                f"{self._numbers[pointed[0]]}: the point in the label {pointed[0]} may separate "
                "thousands, as other labels have none; if it does, set `decimal_mark = comma`, "
                "and if not, `decimal_mark = point`"
            )


def _refuse_total(last: SentenceRecord, counts: Mapping[str, int]) -> None:
    """A spreadsheet's last row may add up the others. `counts` are the labels of all the rows."""
    if last.label is None or last.text.casefold().rstrip(":") not in _TOTALS:
        return
    try:
        own = float(last.label.replace(",", "."))
        whole = sum(float(label.replace(",", ".")) * count for label, count in counts.items())
    except ValueError:
        return
    if math.isclose(own, whole - own, rel_tol=1e-3):
        raise UserError(f"{last.place}: the row's label is the sum of the others; remove the row")
