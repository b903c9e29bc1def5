"""Minimal pairs with a sentence a line, which may follow its mark: True if it is the good one."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from probing.data.formats.datafile import DataFile
from probing.data.formats.dialect import SAMPLE, table_rows, trimmed
from probing.data.records import SentenceRecord
from probing.data.textfile import shown

_MARK = re.compile(r'\s*"?(?:true|false)"?[\s,;|]', re.IGNORECASE)
_MARK_AND_ONE_CELL = re.compile(
    r'\s*"?(?:true|false)"? *(?:\t[^\t]+\s*|([,;|]) *(?:"(?:[^"]|"")*+"|(?:(?!\1).)+)\1*\s*)',
    re.IGNORECASE,
)


class Sentence(NamedTuple):
    line: int
    text: str
    is_good: bool


def are_marked_sentences(lines: Sequence[str]) -> bool:
    """Whether most of the lines are a mark and one sentence, as in CLAMS."""
    return 2 * sum(bool(_MARK_AND_ONE_CELL.fullmatch(line)) for line in lines) > len(lines)


def read(file: DataFile) -> Iterator[SentenceRecord]:
    lines = [text for _, text in file.head(SAMPLE)]
    if 2 * sum(bool(_MARK.match(text)) for text in lines) <= len(lines):
        pairs = _by_twos(_unmarked(file), file)
    elif _are_twos_opposed(_marked(file)):
        pairs = _by_twos(_marked(file), file)
    else:
        pairs = _by_runs(_marked(file), file)
    for first, second in pairs:
        if (side := file.settings.good_line) and first.is_good != (side == "first"):
            raise file.error(
                first.line, f"the line is marked {first.is_good}, against `good_line`; unset that"
            )
        good, bad = (first, second) if first.is_good else (second, first)
        fields = {"sentence_good": good.text, "sentence_bad": bad.text}
        yield SentenceRecord(good.text, None, file.place(first.line), bad.text, fields)


def _unmarked(file: DataFile) -> Iterator[Sentence]:
    """Blank lines may part the pairs, but not the two lines of one."""
    is_first = True
    previous = 0
    for line, text in file.lines():
        if not text.strip():
            continue
        if file.settings.good_line is None:
            raise file.error(
                line,
                "no True or False says which line of a pair is the good one; set `good_line` to "
                "first or second",
            )
        if "\t" in text.strip():
            raise file.error(
                line,
                f"{shown(text)} has a tab, but no True or False before it; give a sentence a line, "
                "or for a pair a row, set `good_column` and `bad_column`",
            )
        if not is_first and line > previous + 1:
            raise file.error(previous, "a blank line follows, in place of its pair's second line")
        is_good = is_first == (file.settings.good_line == "first")
        yield Sentence(line, text.strip() if file.settings.trims_texts else text, is_good)
        is_first = not is_first
        previous = line


def _marked(file: DataFile) -> Iterator[Sentence]:
    for line, cells in table_rows(file):
        mark, *texts = trimmed(cells)
        mark = mark.strip().lower()
        if mark not in ("true", "false") or len(texts) != 1:
            raise file.error(
                line,
                f"{shown(cells)} is not True or False, a tab and a sentence; mend it, or remove it",
            )
        yield Sentence(line, texts[0], mark == "true")


def _are_twos_opposed(sentences: Iterator[Sentence]) -> bool:
    twos = zip_longest(sentences, sentences)
    return all(second and first.is_good != second.is_good for first, second in twos)


def _by_twos(sentences: Iterator[Sentence], file: DataFile) -> Iterator[tuple[Sentence, Sentence]]:
    for first, second in zip_longest(sentences, sentences):
        if second is None:
            raise file.error(
                first.line,
                f"the number of sentences is odd, so {shown(first.text)} has no partner; add the "
                "line that is missing, or remove any title",
            )
        yield first, second


def _by_runs(sentences: Iterator[Sentence], file: DataFile) -> Iterator[tuple[Sentence, Sentence]]:
    """Each good sentence with each of the bad ones that follow it."""
    good = None
    unpaired = None
    for sentence in sentences:
        if sentence.is_good and unpaired is None:
            good = unpaired = sentence
        elif sentence.is_good or good is None:
            unpaired = unpaired or sentence
            break
        else:
            yield good, sentence
            unpaired = None
    if unpaired:
        raise file.error(
            unpaired.line,
            f"{shown(unpaired.text)} has no partner; follow each True line with its False ones",
        )
