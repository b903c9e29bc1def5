"""Labels for the words of running text: in a second file, or in a table with the word's index."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby

from probing.data.formats.bio import tagged_targets
from probing.data.formats.columns import Columns, plain
from probing.data.formats.datafile import DataFile
from probing.data.formats.delimited import open_table
from probing.data.formats.label_cells import MISSING, single_label
from probing.data.formats.parallel import aligned
from probing.data.formats.unread_columns import refuse_rivals
from probing.data.formats.values import NO_LABEL, label_text, whole_number
from probing.data.records import EdgeRecord, split_words, word_target
from probing.data.textfile import shown
from probing.notice_table import Notice

_INDEX_NAMES = ("wordindex", "wordidx", "tokenindex", "targetindex", "targetidx", "position")


def read_lines(file: DataFile) -> Iterator[EdgeRecord]:
    """A sentence a line, and its words' labels on the same line of a second file, as in NeuroX."""
    assert file.partner is not None
    for line, text, labels in aligned(file, file.partner):
        words, tags = split_words(text), split_words(labels)
        if len(words) != len(tags):
            raise file.error(
                line,
                f"{len(words)} words, but {file.partner.place(line)} has {len(tags)} labels; "
                "give each word one, with spaces between them",
            )
        if words:
            targets = tagged_targets([(line, label_text(tag)) for tag in tags], file)
            yield EdgeRecord(words, targets, file.place(line))


def read_table(file: DataFile) -> Iterator[EdgeRecord]:
    """A target a row. Neighbouring rows with the same sentence make one record."""
    names, columns, sample, rows = open_table(file)
    if not sample:
        return
    if columns.label is None:
        raise file.error(1, "no column has labels; set `label_column`")
    index = _index_column(names, columns, sample, file)
    word = next((i for i, name in enumerate(names) if plain(name) in ("word", "token")), None)
    if names:
        others = ["" if i in (index, word) else name for i, name in enumerate(names)]
        refuse_rivals(others, columns, sample, file, 1)
    for text, group in groupby(rows, key=lambda row: row[1][columns.text]):
        words, targets, about = split_words(text), {}, {}
        for line, cells in group:
            i = whole_number(cells[index])
            if (
                i is None
                or not 0 <= i < len(words)
                or (word is not None and cells[word] != words[i])
            ):
                raise file.error(
                    line,
                    f"the word index {shown(cells[index])} doesn't fit {shown(cells)}; "
                    f"count the sentence's {len(words)} words, between spaces, from 0",
                )
            if label := single_label(cells[columns.label], "", file, line):
                targets[line] = word_target(i, label)
                about[i] = dict(zip(names, cells, strict=False))
            elif label == MISSING or file.settings.skip_unlabelled:
                file.remark(line, Notice.UNLABELLED_ROWS())
            else:
                raise file.error(line, NO_LABEL)
        if targets:
            place, cell = file.place(min(targets)), partial(_cell, about)
            yield EdgeRecord(words, tuple(targets.values()), place, about=cell)


def _cell(rows: dict[int, dict[str, str]], word: int, column: str) -> str | None:
    return rows[word].get(column)


def _index_column(
    names: list[str], columns: Columns, sample: list[list[str]], file: DataFile
) -> int:
    others = [i for i in range(len(names or sample[0])) if i not in columns]
    named = [i for i in others if names and plain(names[i]) in _INDEX_NAMES]
    numbers = [i for i in others if whole_number("".join(sample[0][i : i + 1])) is not None]
    if len(found := named or numbers) != 1:
        raise file.error(1, "cannot tell which column has the word's index; name it word_index")
    return found[0]
