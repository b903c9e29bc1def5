"""CoNLL-2012, the layout in which OntoNotes is used.

Columns: document, part, word number, word, tag, parse, lemma, frameset, sense, speaker, entities,
one column of roles per predicate, coreference. The short layout has only the word's number, the
word and coreference.
"""

import re
from collections.abc import Callable, Iterator

from probing.data.formats.blocks import Row, blocks, check_width
from probing.data.formats.brackets import constituents
from probing.data.formats.coreference import mention_pairs
from probing.data.formats.datafile import DataFile
from probing.data.records import EdgeRecord, Span, Target, split_words
from probing.data.textfile import shown
from probing.notice_table import Notice

NUMBER, WORD, TAG, PARSE, ENTITIES, ROLES = 2, 3, 4, 5, 10, 11
WIDTH, SHORT_WIDTH = 12, 3

_BRACKETS = re.compile(r"((?:\([^()*]+)*)\*?(\)*)")
_ANALYSIS = re.compile(r"(?<=[^#])(?:#[^#]*){3}$")
"""What follows a word in Arabic OntoNotes: `#lemma#unvocalised#vocalised`."""


def read(file: DataFile) -> Iterator[EdgeRecord]:
    annotation = file.settings.annotation or ""
    for block in blocks(file):
        rows = [(line, _cells(text, file, line)) for line, text in block]
        first, width = rows[0][0], check_width(rows, file)
        is_short = width == SHORT_WIDTH and annotation == "coref"
        if width < WIDTH and not is_short:
            raise file.error(
                first,
                f"{width} columns, but CoNLL-2012 has {WIDTH} or more "
                f"(or {SHORT_WIDTH}, for `annotation = coref` only)",
            )
        if not is_short:
            _check_numbers(rows, file)
        words = tuple(
            [cells[1] if is_short else _ANALYSIS.sub("", cells[WORD]) for _, cells in rows]
        )
        if set(words) == {"[WORD]"}:
            raise file.error(
                first, "the words are all [WORD]; use the *_conll files, not the *_skel ones"
            )
        yield EdgeRecord(words, _ANNOTATIONS[annotation](rows, file), file.place(first))


def _cells(text: str, file: DataFile, line: int) -> list[str]:
    cells = text.strip().split("\t")
    if len(cells) != SHORT_WIDTH:
        return list(split_words(text))
    if not cells[1].strip(" "):
        file.remark(line, Notice.EMPTY_WORDS())
    return [cell.strip(" ") or "_" for cell in cells]


def _check_numbers(rows: list[Row], file: DataFile) -> None:
    for expected, (line, cells) in enumerate(rows):
        if cells[NUMBER] != str(expected):
            raise file.error(
                line,
                f"the word number is {shown(cells[NUMBER])} where {expected} is due; number each "
                "sentence's words from 0, with a blank line between sentences",
            )


def _spans(rows: list[Row], column: int, file: DataFile) -> list[tuple[Span, str]]:
    """The labelled spans of a column of `(NP*`, `*`, `*)` and `(PERSON)`."""
    spans, opened = [], []
    for i, (line, cells) in enumerate(rows):
        if cells[column] in ("*", "-"):
            continue
        match = _BRACKETS.fullmatch(cells[column])
        if not match:
            raise file.error(line, f"{shown(cells[column])} is not like (NP*, * or *); mend it")
        opened += [(line, i, label) for label in match[1].split("(")[1:]]
        if len(match[2]) > len(opened):
            raise file.error(line, f"{shown(cells[column])} closes a span that is not open")
        for _ in match[2]:
            _, start, label = opened.pop()
            spans.append(((start, i + 1), label))
    if opened:
        raise file.error(opened[0][0], f"the span {shown(opened[0][2])} never closes; add its *)")
    return spans


def _is_parsed(rows: list[Row], file: DataFile) -> bool:
    """A sentence with no tree has a flat one under TOP, and the tag XX on most or all words."""
    flat = rows[0][1][PARSE].count("(") <= 1 and all("(" not in c[PARSE] for _, c in rows[1:])
    if flat and any(cells[TAG] == "XX" for _, cells in rows):
        file.remark(rows[0][0], Notice.NO_TREE())
        return False
    return True


def _tags(rows: list[Row], file: DataFile) -> tuple[Target, ...]:
    if not _is_parsed(rows, file):
        return ()
    return tuple(Target(((i, i + 1),), (cells[TAG],)) for i, (_, cells) in enumerate(rows))


def _constituents(rows: list[Row], file: DataFile) -> tuple[Target, ...]:
    return constituents(_spans(rows, PARSE, file)) if _is_parsed(rows, file) else ()


def _entities(rows: list[Row], file: DataFile) -> tuple[Target, ...]:
    return tuple(Target((span,), (label,)) for span, label in _spans(rows, ENTITIES, file))


def _roles(rows: list[Row], file: DataFile) -> tuple[Target, ...]:
    targets = []
    for column in range(ROLES, len(rows[0][1]) - 1):
        spans = _spans(rows, column, file)
        predicates = [span for span, label in spans if label == "V"]
        if predicates:
            targets += [Target((predicates[0], s), (role,)) for s, role in spans if role != "V"]
        elif spans:
            file.remark(rows[0][0], Notice.NO_PREDICATE(), len(spans))
    return tuple(targets)


def _coreference(rows: list[Row], file: DataFile) -> tuple[Target, ...]:
    marks = ((line, i, i + 1, cells[-1]) for i, (line, cells) in enumerate(rows))
    return mention_pairs((mark for mark in marks if mark[-1] not in ("-", "_")), file)


_ANNOTATIONS: dict[str, Callable[[list[Row], DataFile], tuple[Target, ...]]] = {
    "pos": _tags,
    "constituents": _constituents,
    "entities": _entities,
    "roles": _roles,
    "coref": _coreference,
}
