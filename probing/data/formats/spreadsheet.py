"""Sentences, or pairs of them, in a sheet of an Excel workbook. Its columns are found as in CSV."""

from collections.abc import Iterator

from probing.data.formats import delimited
from probing.data.formats.datafile import DataFile
from probing.data.records import SentenceRecord
from probing.errors import UserError

_ERRORS = {"#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#SPILL!", "#CALC!"}
_NOT_AVAILABLE = "#N/A"
"""As a label, it is checked with the other marks of a missing one."""


def read(file: DataFile) -> Iterator[SentenceRecord]:
    for record in delimited.read(file):
        texts = {record.text, record.pair, record.prompt if type(record.prompt) is str else None}
        if errors := (_ERRORS & {*texts, *record.labels}) | (texts & {_NOT_AVAILABLE}):
            raise UserError(
                f"{record.place}: a cell has the error {errors.pop()} in place of a value; mend "
                "it, or remove the row"
            )
        yield record
