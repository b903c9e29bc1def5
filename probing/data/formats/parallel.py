"""Two files in which line n of the second translates line n of the first."""

from collections.abc import Iterator
from itertools import zip_longest

from probing.data.formats.datafile import DataFile
from probing.data.records import TranslationRecord
from probing.data.textfile import TextFile
from probing.errors import UserError
from probing.notice_table import Notice


def read(file: DataFile) -> Iterator[TranslationRecord]:
    assert file.partner is not None
    lines = aligned(file, file.partner)
    for number, source, target in lines:
        if "\r" in source + target:
            file.remark(number, Notice.CARRIAGE_RETURNS())
        # Held-out sets stay whole, so that their scores compare with other people's.
        if (source and target) or (file.split != "train" and (source or target)):
            yield TranslationRecord(source, target, file.place(number))
        elif source or target:
            file.remark(number, Notice.BLANK_SIDES())


def aligned(first: TextFile, second: TextFile) -> Iterator[tuple[int, str, str]]:
    """Each line's number and its text in both files. Blank lines at the end don't count."""
    counts, totals = zip(_line_counts(first), _line_counts(second), strict=True)
    if counts[0] != counts[1] and totals[0] != totals[1]:
        raise UserError(
            f"{first.name} has {counts[0]:,} lines, but {second.name} has {counts[1]:,}; "
            "each line of one must go with the same line of the other"
        )
    pairs = zip_longest(first.segments(), second.segments(), fillvalue=(0, ""))
    for number, ((_, source), (_, target)) in enumerate(pairs, 1):
        if number <= max(counts):
            yield number, source.strip(), target.strip()


def _line_counts(file: TextFile) -> tuple[int, int]:
    """Without the blank lines at the end, and with them."""
    filled = total = 0
    for total, text in file.segments():
        filled = total if text.strip() else filled
    return filled, total
