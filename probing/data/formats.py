"""The formats that a task block can name, and what each can annotate."""

from dataclasses import dataclass

FEATURE = "feats."
"""The prefix of a CoNLL-U annotation that names a morphological feature."""


@dataclass(frozen=True)
class Format:
    records: tuple[str, ...]
    """What it can be read as."""
    annotations: tuple[str, ...] = ()
    """Empty if the format holds only one. `feats.<Name>` stands for any feature."""
    default: str | None = None

    def offers(self, annotation: str) -> bool:
        if annotation.startswith(FEATURE) and annotation != FEATURE:
            annotation = f"{FEATURE}<Name>"
        return annotation in self.annotations


FORMATS = {
    "edge-json": Format(("edge",)),
    "conllu": Format(("edge",), ("upos", "xpos", "deprel", "coref", f"{FEATURE}<Name>")),
    "bio": Format(("edge",), ("entities", "tags"), default="entities"),
    "ptb": Format(("edge",), ("pos", "constituents")),
    "conll-2012": Format(("edge",), ("pos", "constituents", "entities", "roles", "coref")),
    "universal-propbank": Format(("edge",), ("roles",), default="roles"),
    "semeval": Format(("edge",)),
    "tacred": Format(("edge",)),
    "senteval": Format(("sentence",)),
    "csv": Format(("sentence",)),
    "tsv": Format(("sentence",)),
    "jsonl": Format(("sentence",)),
    "squad": Format(("qa",)),
    "parallel": Format(("translation",)),
    "text": Format(("mlm",)),
    "shards": Format(("mlm",)),
    "generated": Format(("edge", "sentence")),
}
