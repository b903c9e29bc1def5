"""A caller's texts, chats, table or file, as a stream of records with the caller's own ids."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from probing.data.detect import detect_class_format
from probing.data.formats.checks import checked
from probing.data.formats.columns import plain
from probing.data.formats.datafile import DataFile, Remarks
from probing.data.formats.jsonl import sentences_in
from probing.data.formats.readers import READERS
from probing.data.formats.values import json_value
from probing.data.records import SentenceRecord
from probing.data.settings import DataSettings
from probing.data.textfile import TextFile, shown
from probing.errors import UserError

_ID_COLUMNS = ("id", "uid", "uuid", "idx", "index")
_OF_CHATS = ("roles", "template_args")
_COLUMNS = ("text_column", "pair_column", "messages_column")
_NAMING_ROWS = 100
_ANY_LABEL = "unread"
"""A reader that is told its file's label looks for none in the rows."""


class Row(NamedTuple):
    id: Any
    """Its cell under `id` or the like, its label in a DataFrame's index, or its place from 0."""
    record: SentenceRecord


@dataclass(frozen=True)
class Rows:
    given: Any
    name: str
    """What messages call them, if they are not a file."""
    settings: DataSettings
    """The task's. Its columns are looked for first, and then those of the usual names."""
    file_settings: Mapping[str, Any]
    """What the caller says of a file's layout, which wins."""

    def count(self) -> int | None:
        """None for an iterator. A file is read through, so its faults show before a model runs."""
        if isinstance(self.given, str | PathLike):
            return sum(1 for _ in self)
        return len(self.given) if isinstance(self.given, Sized) else None

    def __iter__(self) -> Iterator[Row]:
        given = self.given
        if isinstance(given, str | PathLike):
            records = self._with_either_columns(self._in_file)
        elif isinstance(given, Mapping) or not isinstance(given, Iterable):
            raise UserError(
                f"`{self.name}` is a {type(given).__name__}; give a list of texts, of chats or of "
                "rows, a table, or a file's path"
            )
        else:
            records = self._in_memory()
        index = iter(given.index) if hasattr(given, "itertuples") else None
        for place, record in enumerate(records):
            fallback = _plain_value(next(index)) if index else place
            cells = {plain(name): cell for name, cell in (record.original or {}).items()}
            ids = (cells[name] for name in _ID_COLUMNS if cells.get(name) is not None)
            yield Row(next(ids, fallback), record)

    def _in_file(self, settings: DataSettings) -> Iterator[SentenceRecord]:
        path = Path(self.given)
        if len(str(path)) > 255 or not path.is_file():
            raise UserError(f"{shown(str(path))}: no such file; to give one text, put it in a list")
        names_columns = any(getattr(settings, key) for key in _COLUMNS)
        format_name = settings.format or detect_class_format(
            TextFile(path, settings.encoding), "sentence", names_columns=names_columns
        )
        settings = settings.model_copy(update={"format": format_name})
        file = DataFile(path, settings, "test", Remarks(), label=_ANY_LABEL)
        return _unlabelled(checked(READERS[format_name], [file]))

    def _in_memory(self) -> Iterator[SentenceRecord]:
        items = enumerate(_items_of(self.given), 1)
        first_items = list(islice(items, _NAMING_ROWS))
        if not first_items:
            return iter(())
        first = first_items[0][1]
        if isinstance(first, Mapping) and {"role", "content"} <= first.keys():
            raise UserError(f"`{self.name}` is one chat; give a list of chats, as [chat]")

        def read(settings: DataSettings) -> Iterator[SentenceRecord]:
            file = DataFile(Path(), settings, "test", Remarks(), table=self.name, label=_ANY_LABEL)
            rows = ((line, _as_row(item, line, file)) for line, item in chain(first_items, items))
            return _unlabelled(checked(lambda _: sentences_in(rows, file), [file]))

        # A failed reading takes only the first items, so the next one still has them all.
        if isinstance(first, Mapping):
            return self._with_either_columns(read)
        return read(self._settings_with(_OF_CHATS))

    def _with_either_columns(
        self, read: Callable[[DataSettings], Iterator[SentenceRecord]]
    ) -> Iterator[SentenceRecord]:
        usual = self._settings_with((*_OF_CHATS, "span_column"))
        columns = () if self.settings.class_columns else _COLUMNS
        own = self._settings_with((*_OF_CHATS, "span_column", *columns))
        if own != usual and not self.file_settings.keys() & _COLUMNS:
            try:
                return _begun(read(own))
            except UserError as error:
                try:
                    return _begun(read(usual))
                except UserError:
                    raise error from None
        return read(usual)

    def _settings_with(self, keys: Iterable[str]) -> DataSettings:
        """The texts keep their spaces, so that offsets are those of the caller's characters."""
        inherited = {key: getattr(self.settings, key) for key in keys}
        return DataSettings().model_copy(update={**inherited, **self.file_settings, "strip": False})


def _begun(records: Iterator[SentenceRecord]) -> Iterator[SentenceRecord]:
    """The same records, of which the first has been read."""
    return chain(list(islice(records, 1)), records)


def _unlabelled(records: Iterator[Any]) -> Iterator[SentenceRecord]:
    return (replace(record, label=None) for record in records)


def _items_of(given: Any) -> Iterator[Any]:
    if hasattr(given, "itertuples"):  # pandas
        names = list(map(str, given.columns))
        rows = given.itertuples(index=False, name=None)
        return (dict(zip(names, row, strict=True)) for row in rows)
    if hasattr(given, "iter_rows"):  # polars
        return given.iter_rows(named=True)
    if hasattr(given, "to_batches"):  # Arrow
        return (row for batch in given.to_batches() for row in batch.to_pylist())
    return iter(given)


def _as_row(item: Any, line: int, file: DataFile) -> dict[str, Any]:
    match _plain_value(item):
        case Mapping() as row:
            return {str(name): _plain_value(cell) for name, cell in row.items()}
        case str() as text:
            return {"text": text}
        case (str() as first, str() as second):
            return {"text": first, "pair": second}
        case [Mapping(), *_] as chat:
            return {"text": list(chat)}
    raise file.error(line, f"{shown(item)} is no text, pair of texts, chat or row; remove it")


def _plain_value(value: Any) -> Any:
    """As JSON would hold it. A DataFrame's missing cell is NaN, or `NA`."""
    value = value.tolist() if hasattr(value, "tolist") else json_value(value)
    is_missing = type(value).__name__ == "NAType" or (isinstance(value, float) and value != value)
    return None if is_missing else value
