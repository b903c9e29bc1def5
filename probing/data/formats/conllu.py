"""CoNLL-U and CoNLL-U Plus: tags, features, dependencies and coreference.

The `conllu` library parses every column of every word, which takes six times as long as
reading the one column that a task needs, and its errors name no line.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from probing.data.formats import FEATURE, MISCELLANY, TREE
from probing.data.formats.blocks import Row, blocks
from probing.data.formats.columns import chosen_column
from probing.data.formats.coreference import mention_pairs
from probing.data.formats.datafile import DataFile
from probing.data.formats.values import whole_number
from probing.data.records import EdgeRecord, Target, word_target
from probing.data.textfile import Line, shown
from probing.notice_table import Notice

ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL, DEPS, MISC = range(10)
NAMES = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
WIDTH = len(NAMES)
COLUMNS_COMMENT = re.compile(r"#\s*global\.columns\s*=(.*)")

_BLANKS = frozenset(("_", "", " "))
_NOT_A_WORD = re.compile(r"[0-9]+[-.][0-9]+")
_NEW_DOCUMENT = re.compile(r"#\s*newdoc\b(?:\s+id\s*=)?(.*)")
_ENTITY = re.compile(r"(?:^|\|)Entity=([^|]+)")
_UNIVERSAL_TAGS = {
    *("ADJ", "ADP", "ADV", "AUX", "CCONJ", "CONJ", "DET", "INTJ", "NOUN", "NUM", "PART", "PRON"),
    *("PROPN", "PUNCT", "SCONJ", "SYM", "VERB", "X"),
}
_PENN_PUNCTUATION = {"``", "''", ",", ".", ":", "-LRB-", "-RRB-"}
"""The tags that Hewitt and Manning (2019) leave out."""
_PENN_SIGNS = {"#", "$", "CC", "IN", "NN", "POS", "TO"}
"""The Penn Treebank's tags for signs that are read as words, such as `%` and `&`."""


class Sentence(NamedTuple):
    rows: list[Row]
    """The words: no ranges of multiword tokens, and no empty nodes."""
    empty_nodes: list[tuple[int, Row]]
    """Each with the number of words before it."""
    document: str | None

    def record(self, targets: tuple[Target, ...], file: DataFile) -> EdgeRecord:
        words = tuple([cells[FORM] for _, cells in self.rows])
        return EdgeRecord(words, targets, file.place(self.rows[0][0]), about=self.about)

    def about(self, word: int, name: str) -> str | None:
        cells, (column, _, key) = self.rows[word][1], name.partition(".")
        if name == "document":
            return self.document or ""
        if column.upper() not in NAMES:
            return None
        cell = cells[NAMES.index(column.upper())]
        if key:
            return _pairs(cell).get(key, "")
        return "" if cell == "_" != cells[FORM] else cell


def read(file: DataFile) -> Iterator[EdgeRecord]:
    annotation = file.settings.annotation or ""
    column, targets = _ANNOTATIONS.get(annotation) or (
        MISC if annotation.startswith(MISCELLANY) else FEATS,
        partial(_features, cache(partial(_feature_value, annotation, file))),
    )
    for sentence in sentences(file, column):
        yield sentence.record(targets(column, sentence, file), file)


def sentences(file: DataFile, label: int | None = None) -> Iterator[Sentence]:
    """Rows have CoNLL-U's ten cells in its order, and any further ones of the file's. The cell at
    `label` is taken from `label_column`, if that is set."""
    layout = _Layout(file, label if file.settings.label_column else None)
    is_standard = layout.is_standard
    documents: list[str] = []

    def note_comment(text: str) -> bool:
        if start := _NEW_DOCUMENT.match(text):
            documents.append(start[1].strip() or f"{file.path.name}, no. {len(documents) + 1}")
        return True

    for block in blocks(file, note_comment):
        sentence = Sentence([], [], documents[-1] if documents else None)
        rows, number = sentence.rows, 1
        for line, text in block:
            cells = text.split("\t")
            if not is_standard or len(cells) != WIDTH or " " in text:
                cells = layout.arranged((line, text), cells, number)
            if cells[ID] == f"{number}" and cells[FORM]:
                rows.append((line, cells))
                number += 1
            elif not _NOT_A_WORD.fullmatch(cells[ID]):
                raise file.error(line, _misplaced(cells, number))
            elif "." in cells[ID]:
                sentence.empty_nodes.append((len(rows), (line, cells)))
        if not rows:
            raise file.error(block[0][0], "the sentence has no words; number them from 1")
        yield sentence


class _Layout:
    """Where a file has each of CoNLL-U's columns, by `# global.columns` and `label_column`."""

    def __init__(self, file: DataFile, label: int | None) -> None:
        self._file, self._label = file, label
        comments = (COLUMNS_COMMENT.match(text) for _, text in file.head(5))
        self._declared = next((found[1].upper().split() for found in comments if found), None)
        self._names = names = self._declared or list(NAMES)
        if "FORM" not in names:
            raise file.error(1, "global.columns has no FORM; merge in the treebank's words")
        self._order = [names.index(name) if name in names else None for name in NAMES]
        self.is_standard = tuple(names[:WIDTH]) == NAMES and label is None

    def arranged(self, line: Line, cells: list[str], number: int) -> list[str]:
        """The cells in CoNLL-U's order. `number` is the word's, should the file have no IDs."""
        file, order, width = self._file, self._order, min(len(self._names), WIDTH)
        if len(cells) < width or " " in line[1]:
            cells = _tidy(line, cells, width, file)
        if self._label is not None:
            order[self._label] = self._label_column(len(cells), line[0])
        elif not self._declared and _is_conll_2009(cells):
            raise file.error(
                line[0],
                "these are CoNLL-2009's columns, with the head in the ninth; convert the file "
                "to CoNLL-U, or for its tags alone set `annotation = upos, label_column = 4`",
            )
        if not self.is_standard:
            cells = ["_" if i is None or i >= len(cells) else cells[i] for i in order]
            cells[ID] = str(number) if order[ID] is None else cells[ID]
        return cells

    def _label_column(self, width: int, line: int) -> int:
        names = (self._names + [""] * width)[:width]
        column = chosen_column("label_column", names, self._file, line)
        if column is None:
            raise self._file.error(line, f"`label_column` is not among this line's {width} columns")
        return column


def _is_conll_2009(cells: list[str]) -> bool:
    return len(cells) > 12 and cells[DEPS].isdigit() and not cells[HEAD].isdigit()


def _tidy(line: Line, cells: list[str], width: int, file: DataFile) -> list[str]:
    """The cells without spaces around them. An editor may also have turned the tabs to spaces."""
    if len(cells) >= width:
        return [cell.strip(" ") or cell for cell in cells]
    spaced = line[1].split()
    if len(cells) == 1 and len(spaced) == width:
        return spaced
    raise file.error(
        line[0],
        f"{shown(line[1])} has {len(cells)} of CoNLL-U's {width} tab-separated columns; "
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
    rows = [(i, row) for i, row in enumerate(sentence.rows) if row[1][column] not in _BLANKS]
    if missing := len(sentence.rows) - len(rows):
        what = "label" if file.settings.label_column else file.settings.annotation
        file.remark(sentence.rows[0][0], Notice.UNLABELLED_WORDS(what=what), missing)
    return rows


def _tags(column: int, sentence: Sentence, file: DataFile) -> tuple[Target, ...]:
    tags = [cells[column] for _, cells in sentence.rows]
    if _BLANKS.isdisjoint(tags):
        return tuple(map(word_target, range(len(tags)), tags))
    return tuple(word_target(i, tags[i]) for i, _ in _labelled(column, sentence, file))


def _dependencies(column: int, sentence: Sentence, file: DataFile) -> tuple[Target, ...]:
    positions = {cells[ID]: i for i, (_, cells) in enumerate(sentence.rows)}
    targets = []
    for i, (line, cells) in _labelled(column, sentence, file):
        head = i if cells[HEAD] == "0" else positions.get(cells[HEAD])
        if head is None:
            raise file.error(
                line,
                f"the head is {shown(cells[HEAD])}; give a word from 1 to {len(positions)}, "
                "or 0 for the root",
            )
        targets.append(Target(((i, i + 1), (head, head + 1)), (cells[column],)))
    return tuple(targets)


def _heads(sentence: Sentence, file: DataFile) -> tuple[list[int], list[int]]:
    """Each word's head, from 1, and its depth. The root has 0 for both."""
    count, heads = len(sentence.rows), []
    for line, cells in sentence.rows:
        if (head := whole_number(cells[HEAD])) is None or not 0 <= head <= count:
            raise file.error(
                line,
                f"the head is {shown(cells[HEAD])}; give a word from 1 to {count}, or 0 for the "
                "root",
            )
        heads.append(head)
    dependents: list[list[int]] = [[] for _ in range(count + 1)]
    for word, head in enumerate(heads, 1):
        dependents[head].append(word)
    depths, level, depth = [-1] * count, dependents[0], 0
    while level:
        for word in level:
            depths[word - 1] = depth
        level, depth = [below for word in level for below in dependents[word]], depth + 1
    if len(dependents[0]) != 1 or -1 in depths:
        raise file.error(
            sentence.rows[0][0], "the heads make no tree; give the sentence one root, and no cycle"
        )
    return heads, depths


def _depths(_: int, sentence: Sentence, file: DataFile) -> tuple[Target, ...]:
    return tuple(word_target(i, str(depth)) for i, depth in enumerate(_heads(sentence, file)[1]))


def _tree(_: int, sentence: Sentence, file: DataFile) -> tuple[Target, ...]:
    """A word's label is its head, followed by ` PUNCT` if it is that."""
    marks = (" PUNCT" * _is_punctuation(cells) for _, cells in sentence.rows)
    pairs = enumerate(zip(_heads(sentence, file)[0], marks, strict=True))
    return tuple(word_target(i, f"{head}{mark}") for i, (head, mark) in pairs)


def _is_punctuation(cells: list[str]) -> bool:
    """By its universal tag. CoNLL-X has a treebank's own tags in that column, and then the Penn
    Treebank's decide, or else the word's characters, as in CoNLL-X's evaluation."""
    tag = cells[XPOS] if cells[UPOS] in _BLANKS else cells[UPOS]
    if tag in _UNIVERSAL_TAGS:
        return tag == "PUNCT"
    if tag in _PENN_PUNCTUATION or tag in _PENN_SIGNS:
        return tag in _PENN_PUNCTUATION
    return all(unicodedata.category(character)[0] == "P" for character in cells[FORM])


def _pairs(cell: str) -> dict[str, str]:
    pairs = (each.partition("=") for each in cell.split("|"))
    return {name: value for name, _, value in pairs if value}


def _feature_value(annotation: str, file: DataFile, features: str) -> str | None:
    prefix = MISCELLANY if annotation.startswith(MISCELLANY) else FEATURE
    values = {prefix + name: value for name, value in _pairs(features).items()}
    file.remarks.annotations.update(values)
    return values.get(annotation)


def _features(
    value_in: Callable[[str], str | None], column: int, sentence: Sentence, _: DataFile
) -> tuple[Target, ...]:
    values = [value_in(cells[column]) for _, cells in sentence.rows]
    return tuple([word_target(i, value) for i, value in enumerate(values) if value])


def _coreference(column: int, sentence: Sentence, file: DataFile) -> tuple[Target, ...]:
    nodes = [(line, i, i + 1, cells) for i, (line, cells) in enumerate(sentence.rows)]
    nodes += [(line, i, i, cells) for i, (line, cells) in sentence.empty_nodes]
    marks = [
        (line, start, end, entity[1])
        for line, start, end, cells in nodes
        if (entity := _ENTITY.search(cells[column]))
    ]
    return mention_pairs(sorted(marks), file)


_ANNOTATIONS: dict[str, tuple[int, Callable[[int, Sentence, DataFile], tuple[Target, ...]]]] = {
    "upos": (UPOS, _tags),
    "xpos": (XPOS, _tags),
    "lemma": (LEMMA, _tags),
    "depth": (HEAD, _depths),
    TREE: (HEAD, _tree),
    "deprel": (DEPREL, _dependencies),
    "coref": (MISC, _coreference),
}
"""The column that each annotation is read from, and how."""
