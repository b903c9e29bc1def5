"""What a task's files can be read as, and all that differs between those."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from probing.data.formats import TREE

_TABLES = {".parquet": "parquet", ".pq": "parquet", ".xlsx": "xlsx", ".xlsm": "xlsx"}


@dataclass(frozen=True)
class RecordKind:
    are_arrays: bool = False
    """Whether its files hold vectors with their labels, and no text."""
    has_labels: bool = False
    """Whether its records have labels that a probe predicts, which can be counted."""
    has_spans: bool = False
    """Whether those labels are on spans of words. Such records have an edge JSON form."""
    has_good_and_bad: bool = False
    """Whether a record is two sentences, of which the model should prefer one."""
    has_regions: bool = False
    """Whether a record is two texts in regions, between which vectors are swapped."""
    has_several_outputs: bool = False
    """Whether `label_column` may list several columns."""
    has_whole_texts: bool = False
    """Whether a label is of a whole text, so that each class may have its own file or column."""
    is_predicted_by_line: bool = True
    """Whether a file of predictions has a line for each record."""
    annotation: str | None = None
    """What its reader is asked for, if not the task's own `annotation`."""
    format_synonyms: Mapping[str, str] = field(default_factory=dict)
    """Names of formats that stand for another format here."""
    format_by_suffix: Mapping[str, str] = field(default_factory=dict)
    """The formats that a file's name tells."""
    default_format: str | None = None
    """That of any other file. If None, it is told from the file's first lines."""


RECORD_KINDS = {
    "edge": RecordKind(
        has_labels=True,
        has_spans=True,
        format_synonyms={"csv": "word-table", "tsv": "word-table", "parallel": "word-lines"},
    ),
    "sentence": RecordKind(
        has_labels=True,
        has_several_outputs=True,
        has_whole_texts=True,
        format_synonyms={"text": "lines"},
        format_by_suffix=_TABLES,
    ),
    "tree": RecordKind(annotation=TREE, default_format="conllu"),
    "pairs": RecordKind(has_good_and_bad=True, format_by_suffix=_TABLES),
    "swap": RecordKind(has_regions=True, format_by_suffix=_TABLES),
    "vectors": RecordKind(are_arrays=True),
    "mlm": RecordKind(
        is_predicted_by_line=False,
        format_by_suffix={".safetensors": "shards"},
        default_format="text",
    ),
    "qa": RecordKind(is_predicted_by_line=False, default_format="squad"),
    "translation": RecordKind(default_format="parallel"),
}
