"""Tables in Parquet. In messages, a row's number from 1 stands for its line."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from probing.data.formats.datafile import DataFile
from probing.data.formats.jsonl import sentences_in
from probing.data.formats.values import json_value
from probing.data.limits import FREE_EXPANSION, MAX_EXPANSION, MAX_LINE
from probing.data.records import SentenceRecord
from probing.data.textfile import TextFile
from probing.errors import UserError

_ROWS_AT_ONCE = 16
"""Few, since a long cell that is stored once may stand in every row."""
_SMALL_FILE = 2**24
"""The bytes up to which a file's lists are measured before they are unpacked."""


def read(file: DataFile) -> Iterator[SentenceRecord]:
    return sentences_in(rows(file), file)


def check_start(file: TextFile) -> None:
    """Refuse a file whose index is over a limit, or whose first rows are, or can't be read."""
    next(rows(file), None)


def rows(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    for first, batch in _batches(file):
        try:
            listed = batch.to_pylist()
        except (OverflowError, ValueError):
            _refuse_unreadable_cell(batch, first, file)
            raise
        for number, row in enumerate(listed, first):
            yield number, {name: json_value(cell) for name, cell in row.items()}


def _batches(file: TextFile) -> Iterator[tuple[int, Any]]:
    """Each with the number of its first row."""
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise UserError(
            f"{file.path}: Parquet needs pyarrow; install lm-probing with the extra `parquet`"
        ) from error
    try:
        stored = file.path.stat().st_size
        allowed = max(FREE_EXPANSION, MAX_EXPANSION * stored)
        with pyarrow.parquet.ParquetFile(file.path) as table:
            if _unpacked_size(table.metadata) > allowed:
                raise _grows_too_much(file)
            if stored <= _SMALL_FILE and _size_of_listed_texts(file, table.schema) > allowed:
                raise _grows_too_much(file)
            first = 1
            size = 0
            for batch in table.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                batch_size = batch.nbytes
                if batch_size > MAX_LINE:
                    _refuse_long_row(batch, first, file)
                size += batch_size
                if size > allowed:
                    raise _grows_too_much(file)
                yield first, batch
                first += len(batch)
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(
            f"{file.path}: not a whole Parquet file ({error}); save or copy it again"
        ) from error


def _unpacked_size(metadata: Any) -> int:
    """The least that the file's values take, in bytes, by its index."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(i) for group in groups for i in range(group.num_columns))
    return sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks)


def _size_of_listed_texts(file: TextFile, schema: Any) -> int:
    """The bytes of the texts within lists, where one that is stored once may fill a single row any
    number of times. So they are measured by their places in the file's dictionaries."""
    import pyarrow.compute
    import pyarrow.parquet

    columns = map(schema.column, range(len(schema)))
    paths = [c.path for c in columns if c.max_repetition_level and c.physical_type == "BYTE_ARRAY"]
    size = 0
    with pyarrow.parquet.ParquetFile(file.path, read_dictionary=paths) as table:
        for group in range(table.num_row_groups) if paths else ():
            for column in table.read_row_group(group, paths, use_threads=False).columns:
                for texts in chain.from_iterable(map(_dictionaries_in, column.chunks)):
                    lengths = pyarrow.compute.binary_length(texts.dictionary).take(texts.indices)
                    size += lengths.sum().as_py() or 0
    return size


def _dictionaries_in(array: Any) -> Iterator[Any]:
    if hasattr(array, "dictionary"):
        yield array
    elif hasattr(array, "values"):  # a list, or a map
        yield from _dictionaries_in(array.values)
    elif hasattr(array, "field"):  # a struct
        for field in array.flatten():
            yield from _dictionaries_in(field)


def _grows_too_much(file: TextFile) -> UserError:
    return UserError(
        f"{file.path}: the file grows to over {MAX_EXPANSION} times its compressed size, which is "
        "the limit; if it is sound, save it as JSON Lines"
    )


def _refuse_long_row(batch: Any, first: int, file: TextFile) -> None:
    for row in range(len(batch)):
        if batch.slice(row, 1).nbytes > MAX_LINE:
            raise file.error(
                first + row, f"the row is over the limit of {MAX_LINE:,} bytes; split it"
            )


def _refuse_unreadable_cell(batch: Any, first: int, file: TextFile) -> None:
    """Python has no value for some cells, such as a date after the year 9999."""
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        for row, cell in enumerate(column):
            try:
                cell.as_py()
            except (OverflowError, ValueError) as error:
                raise file.error(
                    first + row,
                    f"{name} has a value of type {column.type} that can't be read ({error}); mend "
                    "it, or remove the column",
                ) from None
