"""A word a line, with a tag: entities in BIO, IOB1, BIOES, BMES or BILOU, or plain tags."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from probing.data.formats.blocks import Row, blocks
from probing.data.formats.datafile import DataFile
from probing.data.records import EdgeRecord, Target, word_target
from probing.data.textfile import Line, shown
from probing.errors import UserError

_TAG = re.compile(r"O|[BIMESLU](?:[-_].+)?")
_SPACES = re.compile(r"[ \t]+")
_SAMPLE = 500
_WORD_NAMES = ("word", "words", "token", "tokens", "form")


class _Columns(NamedTuple):
    word: int
    tag: int
    width: int
    tags: set[str]
    """Those of the first sentences."""


def read(file: DataFile) -> Iterator[EdgeRecord]:
    # Whether a line with `#` is a comment depends on the columns, so these are first told from
    # the lines of a sample that are likely to be words.
    sentences = blocks(file, is_comment=lambda _: False)
    sample: list[list[Line]] = []
    likely: list[list[Row]] = []
    for block in sentences:
        if rows := _rows([line for line in block if not _is_comment(line[1])]):
            likely.append(rows)
        sample.append(block)
        if len(likely) == _SAMPLE:
            break
    if not likely:
        return
    first = likely[0][0][0]
    header = _take_header(likely[0], file)
    plain = [[row for row in rows if row[1][0].partition(" ")[0] != "#"] for rows in likely]
    likely = list(filter(None, plain)) or list(filter(None, likely))
    columns = _columns(likely, header, file)
    for block in chain(sample, sentences):
        rows = _words([line for line in block if not header or line[0] > first], columns, file)
        if rows:
            words = tuple([cells[columns.word] for _, cells in rows])
            tags = [(line, cells[columns.tag]) for line, cells in rows]
            yield EdgeRecord(words, tagged_targets(tags, file), file.place(rows[0][0]))


def tagged_targets(tags: list[Line], file: DataFile) -> tuple[Target, ...]:
    """From each word's line and tag: a target for each word, or for each entity."""
    if file.settings.annotation == "tags":
        return tuple([word_target(i, tag) for i, (_, tag) in enumerate(tags)])
    return tuple(_entities(tags, file))


def _words(block: list[Line], columns: _Columns, file: DataFile) -> list[Row]:
    """The rows that are no comments. A line that starts with `#` is a word if it is tagged like
    the others, and above a sentence it is a comment if it is not laid out like them."""
    rows: list[Row] = []
    texts = dict(block)
    for line, cells in _rows(block):
        fits = len(cells) == columns.width and cells[columns.word] and cells[columns.tag]
        if texts[line][0] == "#":
            may_be_word = fits and "=" not in cells
            # The Penn Treebank tags the word `#` as `#`.
            is_sign = "#" in cells[1:] and file.settings.annotation == "tags"
            is_tagged = may_be_word and (is_sign or cells[columns.tag] in columns.tags)
            # As GermEval's `#<tab>source` and MultiCoNER's `# id 7<tab>domain=en`.
            is_above = not rows and len(cells) > 1 and columns.tags.isdisjoint(cells)
            is_unlike = cells[0].startswith("# ") or (cells[0] == "#" and not fits)
            if not is_tagged and (_is_comment(texts[line]) or (is_above and is_unlike)):
                if rows and may_be_word:
                    raise file.error(
                        line,
                        f"{shown(texts[line])} may be a word or a comment; put a tab after a word, "
                        "and a comment above its sentence",
                    )
                continue
        if not fits:
            raise file.error(
                line,
                f"{shown(cells)} is not a word and its tag in {columns.width} columns, like "
                "the other lines; mend it, or start a comment with '# '",
            )
        rows.append((line, cells))
    return rows


def _is_comment(text: str) -> bool:
    """`# sent_id = 1` is a comment. `#hashtag O` and `# O` are words."""
    if not text.startswith("#"):
        return False
    text = text.rstrip()
    if "\t" in text:
        return text.startswith("# ") and " = " in text
    cells = text.split()
    if len(cells) == 1:
        return "=" in text or not text.strip("#")
    if cells[0] == "#" and "=" in cells:
        return True
    is_tag = _TAG.fullmatch(cells[-1]) or (len(cells) == 2 and not cells[1].islower())
    return cells[0] in ("#", "#begin", "#end") and not is_tag


def _rows(block: list[Line]) -> list[Row]:
    rows = []
    for line, text in block:
        text = text.rstrip(" \t")
        cells = text.split("\t") if "\t" in text else _SPACES.split(text.lstrip(" "))
        if cells[0] != "-DOCSTART-":
            rows.append((line, [cell.strip(" ") for cell in cells]))
    return rows


def _take_header(rows: list[Row], file: DataFile) -> list[str]:
    """Remove and return the first row, if it names the columns."""
    names = [cell.lower() for cell in rows[0][1]]
    header = file.settings.header
    if header is None:
        header = any(name in _WORD_NAMES for name in names) and any(
            name in ("tag", "tags", "label", "labels", "ner", "ner_tags", "pos") for name in names
        )
    if not header:
        return []
    del rows[0]
    return names


def _columns(sample: list[list[Row]], header: list[str], file: DataFile) -> _Columns:
    rows = [cells for sentence in sample for _, cells in sentence]
    if not rows:
        raise UserError(f"{file.name}: there is a header but no words")
    width = sorted(map(len, rows))[len(rows) // 2]
    rows = [cells for cells in rows if len(cells) == width]
    if width < 2:
        raise file.error(sample[0][0][0], "there is one column; put a tab between word and tag")
    word = _chosen("text_column", header, width, file)
    if word is None:
        numbered = width > 2 and all(sentence[0][1][0] in ("0", "1") for sentence in sample)
        word = next((i for i, name in enumerate(header[:width]) if name in _WORD_NAMES), +numbered)
        if width > 2:
            _check_words(sample, word, file)
    tag = _chosen("label_column", header, width, file)
    if tag is None:
        candidates = [i for i in range(width) if i > word]
        if file.settings.annotation == "entities" and len(candidates) > 1:
            candidates = _entity_columns(rows, candidates) or candidates
        if len(candidates) != 1:
            raise file.error(
                sample[0][0][0],
                f"cannot tell which column of {shown(rows[0])} has the tags; "
                "set `label_column` to its position, from 0",
            )
        tag = candidates[0]
    return _Columns(word, tag, width, {cells[tag] for cells in rows})


def _check_words(sample: list[list[Row]], column: int, file: DataFile) -> None:
    """Refuse a column of numbers or IDs as the words: such as `s12`, `s1w2`, or a document's name
    beside each of its words."""
    sentences = [[cells[column] for _, cells in rows if cells[column:]] for rows in sample]
    words = [word for sentence in sentences for word in sentence]
    repeats = sum(len(set(sentence)) for sentence in sentences) == len(sentences) < len(words)
    have_digits = sum(bool(re.search(r"\d", word)) for word in words) > 0.9 * len(words)
    if repeats or have_digits:
        line, first = sample[0][0]
        raise file.error(
            line,
            f"column {column} of {shown(first)} has numbers or IDs where words are expected; set "
            "`text_column` to the words' position, from 0",
        )


def _entity_columns(rows: list[list[str]], candidates: list[int]) -> list[int]:
    """The columns of BIO tags. Of several, not the one of phrase chunks that CoNLL-2003 has,
    nor one with no entity."""
    tagged = [
        i for i in candidates if sum(bool(_TAG.fullmatch(row[i])) for row in rows) > len(rows) / 2
    ]
    tagged = [i for i in tagged if not any(row[i].endswith("-NP") for row in rows)] or tagged
    return [i for i in tagged if any(row[i] != "O" for row in rows)] or tagged


def _chosen(key: str, header: list[str], width: int, file: DataFile) -> int | None:
    value = getattr(file.settings, key)
    if value is None:
        return None
    if value.lower() in header[:width]:
        return header.index(value.lower())
    if re.fullmatch(r"-?[0-9]{1,9}", value) and -width <= int(value) < width:
        return int(value) % width
    raise UserError(f"{file.name}: no column {value!r}; set `{key}` from 0 to {width - 1}")


def _entities(tags: list[Line], file: DataFile) -> list[Target]:
    """The CoNLL evaluation's rule, which serves every scheme: `I-X` starts an entity unless it
    follows `B-X` or `I-X`."""
    entities: list[Target] = []
    is_open = False
    for i, (line, tag) in enumerate(tags):
        if not _TAG.fullmatch(tag):
            raise file.error(
                line,
                f"the tag {shown(tag)} is not O or like B-PER; mend it, set `label_column`, "
                "or set `annotation = tags` to take each tag as its word's label",
            )
        position, labels = tag[0], (tag[2:] or "entity",)
        if position in "IMEL" and is_open and entities[-1].labels == labels:
            entities[-1] = Target(((entities[-1].spans[0][0], i + 1),), labels)
        elif position != "O":
            entities.append(Target(((i, i + 1),), labels))
        is_open = position in "BIM"
    return entities
