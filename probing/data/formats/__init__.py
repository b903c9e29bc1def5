"""The formats that a task block can name, and what each can annotate."""

from dataclasses import dataclass

FEATURE, MISCELLANY = "feats.", "misc."
"""The prefixes of CoNLL-U annotations that name a key in its columns FEATS and MISC."""
TEMPLATE = "task."
"""The prefix of an annotation that names one of the tasks in a file of templates."""
TREE = "tree"
"""The annotation, and the records, that give each word its head."""
_COLUMNS = ("text_column", "label_column")
_DIALECT = ("delimiter", "quoting")
_ONE_LABEL = ("skip_unlabelled", "missing_labels", "label_case", "decimal_mark")
_LABELS = (*_ONE_LABEL, "label_separator")
PAIR_KEYS = ("good_column", "bad_column", "prompt_column")
_CHATS = ("messages_column", "roles", "template_args")
_FIELDS = (*_COLUMNS, "pair_column", *_CHATS, "span_column", "spans_column", *PAIR_KEYS)
_DELIMITED = (*_FIELDS, "header", *_DIALECT, *_LABELS)
_IN_TABLES = ("sentence", "pairs", "swap")
LAYOUT_KEYS = (*_DELIMITED, "sheet", "good_line")
"""The keys that only some formats have a use for."""


@dataclass(frozen=True)
class Format:
    records: tuple[str, ...]
    """What it can be read as."""
    annotations: tuple[str, ...] = ()
    """Empty if the format holds only one. `feats.<Name>` stands for any feature."""
    default: str | None = None
    keys: tuple[str, ...] = ()
    """Those of `LAYOUT_KEYS` that its reader heeds."""

    @property
    def is_table(self) -> bool:
        """Whether its labels are in cells, which people fill in and spreadsheets rewrite."""
        return "label_case" in self.keys

    def offers(self, annotation: str) -> bool:
        for prefix in FEATURE, MISCELLANY, TEMPLATE:
            if annotation.startswith(prefix) and annotation != prefix:
                annotation = f"{prefix}<Name>"
        return annotation in self.annotations


FORMATS = {
    "edge-json": Format(("edge",)),
    "conllu": Format(
        ("edge", TREE),
        (
            *("upos", "xpos", "deprel", "coref", "lemma", "depth", "distance"),
            *(f"{FEATURE}<Name>", f"{MISCELLANY}<Name>"),
        ),
        keys=("label_column",),
    ),
    "bio": Format(("edge",), ("entities", "tags"), "entities", (*_COLUMNS, "header")),
    "word-lines": Format(("edge",), ("tags", "entities"), "tags"),
    "word-table": Format(("edge",), keys=(*_COLUMNS, "header", *_DIALECT, *_ONE_LABEL)),
    "ptb": Format(("edge",), ("pos", "constituents")),
    "conll-2012": Format(("edge",), ("pos", "constituents", "entities", "roles", "coref")),
    "universal-propbank": Format(("edge",), ("roles",), default="roles"),
    "semeval": Format(("edge",)),
    "tacred": Format(("edge",)),
    "senteval": Format(("sentence",), keys=("text_column", *_DIALECT, *_LABELS)),
    "csv": Format(_IN_TABLES, keys=_DELIMITED),
    "tsv": Format(_IN_TABLES, keys=_DELIMITED),
    "xlsx": Format(_IN_TABLES, keys=(*_FIELDS, "header", "sheet", *_LABELS)),
    "jsonl": Format(_IN_TABLES, keys=(*_FIELDS, *_LABELS)),
    "parquet": Format(_IN_TABLES, keys=(*_FIELDS, *_LABELS)),
    "lines": Format(("sentence",), keys=("label_case", "missing_labels")),
    "alternating": Format(("pairs",), keys=("good_line", *_DIALECT)),
    "causalgym": Format(("swap",), (f"{TEMPLATE}<Name>",)),
    "squad": Format(("qa",)),
    "parallel": Format(("translation",)),
    "text": Format(("mlm",)),
    "shards": Format(("mlm",)),
    "generated": Format(("edge", "sentence", "swap")),
}
TWO_FILES = ("parallel", "word-lines")
"""The formats in which a split is two files whose lines go together."""
