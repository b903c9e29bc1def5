"""What a record's other columns say of its targets: for `where`, groups and breakdowns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from probing.data.formats.columns import plain
from probing.data.formats.values import label_text, value_key
from probing.data.records import EdgeRecord, Labelled, SentenceRecord
from probing.data.textfile import shown
from probing.errors import UserError, did_you_mean

_OF_WORDS = "word, label, and in CoNLL-U lemma, upos, xpos, deprel, feats.NAME, misc.NAME, document"


def cell_of(record: SentenceRecord, name: str, key: str) -> Any:
    """`key` is the setting that names the column."""
    row = record.original or {}
    if name in row:
        return row[name]
    if matches := [value for column, value in row.items() if plain(column) == plain(name)]:
        return matches[0]
    if not row:
        raise UserError(f"{record.place}: `{key}` needs a table whose header names {name!r}")
    raise UserError(
        f"{record.place}: `{key}` names {name!r}, which is not among {shown(list(row))}"
        f"{did_you_mean(name, row)}"
    )


def spelt(value: Any) -> str:
    """One spelling for a cell, whatever format holds it. A missing value is empty."""
    text = "" if value is None or value != value else label_text(str(value))
    return text.lower() if text.lower() in ("true", "false") else text


def values_of(record: Labelled, name: str, key: str) -> list[str]:
    """For each target. A span has the value of its last word, and a pair that of its first span."""
    if isinstance(record, SentenceRecord):
        return [spelt(cell_of(record, name, key))]
    return [spelt(_of_target(record, i, name, key)) for i in range(len(record.targets))]


def groups_of(record: Labelled, column: str | None) -> list[str]:
    """For each target. `column` may be None if the record has its own `group`. A word at the start
    of a sentence is no new word."""
    if isinstance(record, SentenceRecord) and record.group:
        return [record.group]
    assert column is not None
    groups = values_of(record, column, "group_column")
    if "" in groups:
        raise UserError(f"{record.place}: the group's {column} is missing; give every row one")
    is_word = isinstance(record, EdgeRecord) and column in ("word", "lemma")
    return [group.casefold() for group in groups] if is_word else groups


class Where:
    """Keeps the targets that have one of the listed values in each named column."""

    def __init__(self, listed: Mapping[str, Sequence[str]], *, folds_case: bool) -> None:
        self._folds_case = folds_case
        self._wanted = {
            column: {self._key(spelt(value)): value for value in values}
            for column, values in listed.items()
        }
        self._seen: dict[str, set[str]] = {column: set() for column in listed}

    def select(self, records: Iterable[Labelled]) -> Iterator[Labelled]:
        for record in records:
            tests = []
            for column, wanted in self._wanted.items():
                keys = [self._key(value) for value in values_of(record, column, "where")]
                self._seen[column].update(keys)
                tests.append([key in wanted for key in keys])
            kept = list(map(all, zip(*tests, strict=True)))
            if any(kept):
                yield record.keeping(kept) if isinstance(record, EdgeRecord) else record

    def unmatched(self) -> dict[str, str]:
        """The listed values that no record has had, each as `column = value`, with the end of a
        message that suggests a near one, if there is any."""
        return {
            f"{column} = {value}": did_you_mean(value, sorted(self._seen[column] - wanted.keys()))
            for column, wanted in self._wanted.items()
            for key, value in wanted.items()
            if key not in self._seen[column]
        }

    def _key(self, value: str) -> str:
        return value_key(value, self._folds_case)


def _of_target(record: EdgeRecord, number: int, name: str, key: str) -> Any:
    (start, end), *_ = (target := record.targets[number]).spans
    if record.about and (value := record.about(end - 1, name)) is not None:
        return value
    if original := record.original:
        for holder in original["targets"][number], original, original.get("info"):
            if isinstance(holder, dict) and name in holder:
                return holder[name]
    if name in ("word", "label"):
        return " ".join(record.words[start:end] if name == "word" else target.labels)
    raise UserError(
        f"{record.place}: `{key}` names {name!r}, which this target lacks; name one of its fields, "
        f"or {_OF_WORDS}"
    )
