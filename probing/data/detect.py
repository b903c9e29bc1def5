"""Tells a file's format from its first lines, where that is plain."""

import re
from pathlib import Path

from probing.data.formats import FORMATS
from probing.data.formats.alternating import are_marked_sentences
from probing.data.formats.conllu import COLUMNS_COMMENT
from probing.data.formats.senteval import JIANT_HEADER
from probing.data.record_kinds import RECORD_KINDS
from probing.data.records import split_words
from probing.data.textfile import TextFile, shown, uncompressed_name
from probing.errors import UserError

_TOP = 5
_CONLLU = re.compile(r"[0-9]+(?:[-.][0-9]+)?(?:\t[^\t]*){9}")
_CONLL_2012 = re.compile(r"\S+\s+[0-9]+\s+0\s+\S+\s+\S+\s+\S*\*\S*\s")
_SEMEVAL = re.compile(r'[0-9]+\s+".*<e1>')
_BIO_TAG = re.compile(r"\s[BIESLU]-\w")
_WORD_ROW = re.compile(r'(?=[^\t]*\S \S).*[\t,;] ?"?[0-9]+"?[\t,;][^\t]+\s*')
_WORD_HEADER = re.compile(r"(?=.*\b(?:sentence|text)\b).*(?:index|idx|position)\b", re.IGNORECASE)
_TREE = re.compile(r"\s*\(|\*x\*")
_TREE_LEAF = re.compile(r"\([^\s()]+ [^\s()]+ ?\)")
_SENTEVAL = re.compile(r'\s*"?(?:tr|va|te)"? *([\t,;]).*\1', re.IGNORECASE)
_JSON_LINE = re.compile(r'\[?\{"[^"]*":')
_JSON_TEXTS = re.compile(r'\s*\[\s*(?:"(?:[^"\\]|\\.)*+"\s*[,\]]|\[\s*\{)')
_TEXT_HEADER = re.compile(r'(?:[\w"]*[,;|])*"?(?:text|sentence)"?(?:[,;|][\w"]*)*', re.IGNORECASE)
_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*["\'}]|\s*\[\s*\]\s*$')


def detect_format(file: TextFile, records: str, partner: TextFile | None = None) -> str:
    """`partner` is the split's second file, if it has just two."""
    record_kind = RECORD_KINDS[records]
    suffix = file.path.suffix.lower()
    if by_name := record_kind.format_by_suffix.get(suffix, record_kind.default_format):
        return by_name
    start = file.start()
    lines = [line for line in start.split("\n") if line.strip()]
    if not lines:
        raise UserError(f"{file.name}: the file is empty")
    if record_kind.has_spans:
        name = _edge_format(start, lines)
        if partner and name in (None, "bio") and _are_word_lines(start, partner, name):
            name = "word-lines"
    elif record_kind.has_good_and_bad and are_marked_sentences(lines[:100]):
        name = "alternating"
    else:
        name = _sentence_format(file, start, lines)
    if name is None:
        choices = [each for each in FORMATS if records in FORMATS[each].records]
        choices = [each for each in choices if each != "generated"]
        raise UserError(
            f"{file.name}: cannot tell the format of a file that starts {shown(lines[0])}; "
            f"for kind = {records}, set `format` to one of {', '.join(choices)}"
        )
    return name


def detect_class_format(file: TextFile, records: str, *, names_columns: bool) -> str:
    """For a file of one class's texts, which needs no second column. `names_columns` says whether
    the task's keys imply a table."""
    if by_name := RECORD_KINDS[records].format_by_suffix.get(file.path.suffix.lower()):
        return by_name
    start = file.start()
    lines = [line for line in start.split("\n") if line.strip()]
    if not lines:
        raise UserError(f"{file.name}: the file is empty")
    suffix = Path(uncompressed_name(file.path.name.lower())).suffix
    if suffix in (".json", ".jsonl") or _is_json(start, lines) or _JSON_TEXTS.match(start):
        return "jsonl"
    if suffix in (".csv", ".tsv"):
        return suffix[1:]
    if sum("\t" in line.strip() for line in lines) * 2 > len(lines):
        return "tsv"
    if names_columns or _TEXT_HEADER.fullmatch(lines[0].strip()):
        return "csv" if re.search("[,;|]", lines[0]) else "tsv"
    return "lines"


def _are_word_lines(start: str, partner: TextFile, guess: str | None) -> bool:
    """Whether each line is a sentence, with as many labels on the same line of `partner`."""
    counts = _word_counts(start)
    # In columns, blank lines part the sentences and every line has as many cells.
    is_running = 0 not in counts and (len(set(counts)) > 1 or (not guess and counts[0] > 2))
    return is_running and counts == _word_counts(partner.start())


def _word_counts(start: str) -> list[int]:
    return [len(split_words(line)) for line in start.strip().split("\n", 100)[:100]]


def _near_top(pattern: re.Pattern[str], lines: list[str]) -> bool:
    """A stray first line should get the reader's error, not hide the format."""
    return any(pattern.match(line) for line in lines[:_TOP])


def _is_json(start: str, lines: list[str]) -> bool:
    return bool(_JSON.match(start)) or _near_top(_JSON_LINE, lines)


def _edge_format(start: str, lines: list[str]) -> str | None:
    if _is_json(start, lines):
        return "tacred" if '"subj_start"' in start and '"targets"' not in start else "edge-json"
    rows = [line for line in lines if not line.startswith("#")]
    if _near_top(_CONLL_2012, rows) or re.match(r"#\s*begin document", lines[0]):
        return "conll-2012"
    if _near_top(_CONLLU, rows):
        extended = any(row.rstrip().count("\t") > 9 for row in rows)
        return "universal-propbank" if extended else "conllu"
    if _near_top(COLUMNS_COMMENT, lines):
        return "conllu"
    if _near_top(_SEMEVAL, rows):
        return "semeval"
    if _near_top(_TREE, rows[:1]) and _TREE_LEAF.search(start):
        return "ptb"
    if rows[1:] and all(map(_WORD_ROW.fullmatch, rows[1:_TOP])):
        return "word-table"
    if _BIO_TAG.search(start):
        return "bio"
    return "word-table" if _near_top(_WORD_HEADER, rows) else None


def _sentence_format(file: TextFile, start: str, lines: list[str]) -> str | None:
    if _is_json(start, lines):
        return "jsonl"
    if _near_top(JIANT_HEADER, lines) or _SENTEVAL.match(lines[0]):
        return "senteval"
    if uncompressed_name(file.path.name.lower()).endswith(".csv"):
        return "csv"
    if sum("\t" in line for line in lines) * 2 > len(lines):
        return "tsv"
    return "csv" if any(all(mark in line for line in lines[:_TOP]) for mark in ",;|") else None
