"""One reader per format. Each streams the records of one file."""

from collections.abc import Callable, Iterator

from probing.data.formats import (
    alternating,
    bio,
    brackets,
    conll2012,
    conllu,
    delimited,
    edge_json,
    jsonl,
    parallel,
    parquet,
    plain_text,
    propbank,
    semeval,
    senteval,
    spreadsheet,
    squad,
    tacred,
    word_labels,
)
from probing.data.formats.datafile import DataFile
from probing.data.records import Record

READERS: dict[str, Callable[[DataFile], Iterator[Record]]] = {
    "edge-json": edge_json.read,
    "conllu": conllu.read,
    "bio": bio.read,
    "word-lines": word_labels.read_lines,
    "word-table": word_labels.read_table,
    "ptb": brackets.read,
    "conll-2012": conll2012.read,
    "universal-propbank": propbank.read,
    "semeval": semeval.read,
    "tacred": tacred.read,
    "senteval": senteval.read,
    "csv": delimited.read,
    "tsv": delimited.read,
    "xlsx": spreadsheet.read,
    "jsonl": jsonl.read,
    "parquet": parquet.read,
    "lines": plain_text.read_texts,
    "alternating": alternating.read,
    "squad": squad.read,
    "parallel": parallel.read,
    "text": plain_text.read,
}
