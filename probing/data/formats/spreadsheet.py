"""Sentences, or pairs of them, in a sheet of an Excel workbook. Its columns are found as in CSV."""

from collections.abc import Iterator

from probing.data.formats import delimited
from probing.data.formats.datafile import DataFile
from probing.data.formats.values import CELL_ERRORS
from probing.data.records import SentenceRecord
from probing.errors import UserError


def read(file: DataFile) -> Iterator[SentenceRecord]:
    """A label that is an error is refused later, with the other marks of a missing one."""
    for record in delimited.read(file):
        for text in record.text, record.pair, record.prompt:
            if isinstance(text, str) and text.strip() in CELL_ERRORS:
                raise UserError(
                    f"{record.place}: a cell has the error {text.strip()} in place of a text; mend "
                    "it, or remove the row"
                )
        yield record
