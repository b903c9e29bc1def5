"""CoNLL-U: tags, features, dependencies and coreference.

The `conllu` library parses every column of every word, which takes six times as long as
reading the one column that a task needs, and its errors name no line.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from probing.data.formats import FEATURE
from probing.data.readers.blocks import Row, blocks
from probing.data.readers.coreference import mention_pairs
from probing.data.readers.datafile import DataFile
from probing.data.records import EdgeRecord, Target
from probing.data.textfile import Line, shown

ID, FORM, _, UPOS, XPOS, FEATS, HEAD, DEPREL, _, MISC = range(10)
WIDTH = 10

_NOT_A_WORD = re.compile(r"[0-9]+[-.][0-9]+")
_ENTITY = re.compile(r"(?:^|\|)Entity=([^|]+)")


class Sentence(NamedTuple):
    rows: list[Row]
    """The words: no ranges of multiword tokens, and no empty nodes."""
    empty_nodes: list[tuple[int, Row]]
    """Each with the number of words before it."""

    def record(self, targets: tuple[Target, ...], file: DataFile) -> EdgeRecord:
        words = tuple([cells[FORM] for _, cells in self.rows])
        return EdgeRecord(words, targets, file.place(self.rows[0][0]))


def read(file: DataFile) -> Iterator[EdgeRecord]:
    annotation = file.settings.annotation or ""
    targets: Callable[[Sentence, DataFile], tuple[Target, ...]]
    if annotation.startswith(FEATURE):
        targets = partial(_features, cache(partial(_feature_value, annotation, file)))
    else:
        targets = _ANNOTATIONS[annotation]
    for sentence in sentences(file):
        yield sentence.record(targets(sentence, file), file)


def sentences(file: DataFile) -> Iterator[Sentence]:
    """Rows have ten cells or more, so formats that extend CoNLL-U can be read too."""
    for block in blocks(file):
        sentence = Sentence([], [])
        rows = sentence.rows
        for line, text in block:
            cells = text.split("\t")
            if len(cells) < WIDTH or " " in text:
                cells = _tidy((line, text), cells, file)
            if cells[ID] == str(len(rows) + 1) and cells[FORM]:
                rows.append((line, cells))
            elif not _NOT_A_WORD.fullmatch(cells[ID]):
                raise file.error(line, _misplaced(cells, len(rows) + 1))
            elif "." in cells[ID]:
                sentence.empty_nodes.append((len(rows), (line, cells)))
        if not rows:
            raise file.error(block[0][0], "the sentence has no words; number them from 1")
        yield sentence


def _tidy(line: Line, cells: list[str], file: DataFile) -> list[str]:
    """The cells without spaces around them. An editor may also have turned the tabs to spaces."""
    if len(cells) >= WIDTH:
        return [cell.strip(" ") or cell for cell in cells]
    spaced = line[1].split()
    if len(cells) == 1 and len(spaced) == WIDTH:
        return spaced
    raise file.error(
        line[0],
        f"{shown(line[1])} has {len(cells)} of CoNLL-U's {WIDTH} tab-separated columns; "
        "write _ in an empty one, and start a comment with #",
    )


def _misplaced(cells: list[str], expected: int) -> str:
    if cells[ID] == str(expected):
        return f"word {expected} is empty; give its form in the second column"
    return (
        f"the ID is {shown(cells[ID])} where {expected} is due; number each sentence's words "
        "from 1, with a blank line between sentences"
    )


def _labelled(column: int, sentence: Sentence, file: DataFile) -> list[tuple[int, Row]]:
    rows = [(i, row) for i, row in enumerate(sentence.rows) if row[1][column] not in ("_", "", " ")]
    if missing := len(sentence.rows) - len(rows):
        what = f"words with no {file.settings.annotation}, which are not targets"
        file.remark(sentence.rows[0][0], what, missing)
    return rows


def _tags(column: int, sentence: Sentence, file: DataFile) -> tuple[Target, ...]:
    rows = _labelled(column, sentence, file)
    return tuple([Target(((i, i + 1),), (cells[column],)) for i, (_, cells) in rows])


def _dependencies(sentence: Sentence, file: DataFile) -> tuple[Target, ...]:
    positions = {cells[ID]: i for i, (_, cells) in enumerate(sentence.rows)}
    targets = []
    for i, (line, cells) in _labelled(DEPREL, sentence, file):
        head = i if cells[HEAD] == "0" else positions.get(cells[HEAD])
        if head is None:
            raise file.error(
                line,
                f"the head is {shown(cells[HEAD])}; give a word from 1 to {len(positions)}, "
                "or 0 for the root",
            )
        targets.append(Target(((i, i + 1), (head, head + 1)), (cells[DEPREL],)))
    return tuple(targets)


def _feature_value(annotation: str, file: DataFile, features: str) -> str | None:
    pairs = (feature.partition("=") for feature in features.split("|"))
    values = {FEATURE + name: value for name, _, value in pairs if value}
    file.remarks.annotations.update(values)
    return values.get(annotation)


def _features(
    value_in: Callable[[str], str | None], sentence: Sentence, _: DataFile
) -> tuple[Target, ...]:
    values = (value_in(cells[FEATS]) for _, cells in sentence.rows)
    return tuple(Target(((i, i + 1),), (value,)) for i, value in enumerate(values) if value)


def _coreference(sentence: Sentence, file: DataFile) -> tuple[Target, ...]:
    nodes = [(line, i, i + 1, cells) for i, (line, cells) in enumerate(sentence.rows)]
    nodes += [(line, i, i, cells) for i, (line, cells) in sentence.empty_nodes]
    marks = [
        (line, start, end, entity[1])
        for line, start, end, cells in nodes
        if (entity := _ENTITY.search(cells[MISC]))
    ]
    return mention_pairs(sorted(marks), file)


_ANNOTATIONS: dict[str, Callable[[Sentence, DataFile], tuple[Target, ...]]] = {
    "upos": partial(_tags, UPOS),
    "xpos": partial(_tags, XPOS),
    "deprel": _dependencies,
    "coref": _coreference,
}
