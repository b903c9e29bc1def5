"""Settings that say where a task's data is and how to read it."""

import ast
import io
import json
from contextlib import suppress
from itertools import chain
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from probing.data.formats import FORMATS, MISCELLANY, TEMPLATE
from probing.data.formats.values import SPLIT_OF_NAME, label_text
from probing.data.limits import MAX_FOLDS
from probing.errors import did_you_mean
from probing.hocon.schema import Settings, flattened, is_none, split_list

FILE_KEYS = ("train", "val", "test", "file")
Files = tuple[str, ...] | dict[str, tuple[str, ...]]
"""Paths or globs; or by label, those of each class."""

_DELIMITERS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}


def _typed(value: Any) -> Any:
    """A config's values are all text, and to a template the text `false` is true."""
    if isinstance(value, dict):
        return {name: _typed(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return json.loads(value.lower() if value.lower() in ("true", "false") else value)
    with suppress(ValueError, SyntaxError, TypeError):  # Python's dict in a list comes as its repr.
        return ast.literal_eval(value) if value.startswith("{'") else value
    return value


def _by_label(block: dict[str, Any], example: str) -> dict[str, Any]:
    """A block of classes, in the order of their labels, so that the written order decides nothing.
    `none` drops a class that was inherited."""
    classes = {}
    for name, value in (flattened(block, example) or {}).items():
        label = label_text(name)
        if not label or label in classes:
            raise ValueError(f"should name each class once, as in {example}")
        if not is_none(value):
            classes[label] = value
    if not classes or not all(classes.values()):
        raise ValueError(f"should have a value for each class, as in {example}")
    return dict(sorted(classes.items()))


class SampleSettings(Settings):
    max_examples: int | None = Field(None, ge=2)
    """Use only a seeded sample of so many records of every split, by whole groups, to try a config
    quickly. In raw text it counts sentences, and in shards instances."""


class RowSettings(Settings):
    """How a probing task's rows are chosen and divided. Unlike a file's keys, these may be
    global."""

    folds: int | None = Field(None, ge=2, le=MAX_FOLDS)
    """Cross-validate over `train` in so many stratified folds, in place of a validation set."""
    group_column: str | None = None
    """Rows with one value in this column stay on one side of every held-out share and fold, and are
    resampled together. In CoNLL-U: `word`, `lemma` or `document`."""
    where: dict[str, list[str]] | None = None
    """A block that keeps the rows or targets with one of the listed values in each named column, as
    in `where { upos = [NOUN, PROPN] }`."""
    strip: bool = True
    """Drop the spaces and line breaks around a table's texts."""
    label_case: Literal["fold", "keep"] = "fold"
    """With `fold`, a table's labels that differ only in case are one, under their commonest
    spelling. So are its values for `where` and `group_column`. `true` and `True` are always one."""
    missing_labels: tuple[str, ...] | None = None
    """A table's labels that stand for no label: their rows are skipped and counted. Unset: SNLI's
    `-` under `gold_label` is skipped, and a doubtful label such as `NA` is refused. With `[]`,
    every label is a class."""

    @property
    def folds_case(self) -> bool:
        return self.label_case == "fold"

    @field_validator("where", mode="before")
    @classmethod
    def _flatten_where(cls, value: Any) -> Any:
        flat = flattened(value, "where { upos = [NOUN, PROPN] }")
        return flat and {k: each if isinstance(each, list) else [each] for k, each in flat.items()}


class DataSettings(RowSettings, SampleSettings):
    format: str | None = None
    """`edge-json`, `conllu`, `bio`, `word-lines`, `word-table`, `ptb`, `conll-2012`,
    `universal-propbank`, `semeval`, `tacred`, `senteval`, `csv`, `tsv`, `xlsx`, `jsonl`,
    `parquet`, `lines`, `alternating`, `causalgym`, `squad`, `parallel`, `text`, `shards` or
    `generated`. Unset: told from the files."""
    annotation: str | None = None
    """What to probe for, where a format holds several things: `upos`, `feats.Number`, `roles`..."""
    train: Files = ()
    """The training files: paths or globs, from `data_dir`. `a | b` is the first that exists. In
    `parallel`, the source's file and the target's; in `word-lines`, the words' and the labels'.
    In a block, as in `train { rude = a.json, polite = b.json }`, a text's label is its file."""
    val: Files = ()
    """The validation files. Unset: a seeded share of the training set."""
    test: Files = ()
    """The test files, if any."""
    file: Files = ()
    """A SentEval file, which holds all three splits. In other formats, the same as `train`."""
    val_fraction: float = Field(0.1, gt=0, lt=1)
    """The share of the training set that is held out when there are no validation files."""
    encoding: str | None = None
    """The encoding of all the task's files, such as `cp1252`. Unset: UTF-8, or UTF-16 with a
    byte order mark."""
    sheet: str | dict[str, str] | None = None
    """The sheet of a workbook: a name, a position from 0, or a block with one for each split.
    Unset: the only one with data, or the one that is named as the split."""
    text_column: str | dict[str, str | list[str]] | None = None
    """The column of the sentence (in `bio`, of the word): a name, or a position from 0. Unset: told
    from the file. In a block, as in `text_column { rude = c1, polite = c2 }`, a text's label is its
    column, and a row's texts are one group."""
    pair_column: str | None = None
    """The column of a pair's second sentence."""
    messages_column: str | list[str] | None = None
    """The column of a chat, a list of `{role, content}`; or several, which are joined in order.
    Unset: the text's column if it holds chats, or `prompt` and `completion`."""
    roles: dict[str, str] | None = None
    """A block that renames a chat's roles, as in `roles { developer = system }`. `human`, `gpt`,
    `model` and `observation` need none."""
    template_args: dict[str, Any] | None = None
    """A block of variables for the chat template, as in `template_args { enable_thinking = false
    }`. They come before a row's `tools` and `chat_template_kwargs`."""
    span_column: str | None = None
    """For `pool_over = span`: the column of a half-open range of the text's characters, `[3,
    9]`."""
    spans_column: str | None = None
    """In a `token` task: the column of a list of half-open ranges of characters, `[[3, 9]]`, in the
    text or in a chat's last message. The pieces that overlap one are positive, and so is their
    row. No label is then read."""
    good_column: str | None = None
    """In a `pairs` task, the column of the sentence to prefer. Unset: BLiMP's `sentence_good`."""
    bad_column: str | None = None
    """And that of the other. Unset: `sentence_bad`."""
    good_line: Literal["first", "second"] | None = None
    """For pairs on alternate lines: which of each two is the sentence to prefer. Unset: each line
    begins with `True` or `False`."""
    prompt_column: str | None = "auto"
    """In a `pairs` task, the column of a text or a chat that both sentences follow. Only they are
    scored. `auto` finds one named `prompt` or `question`, and `none` reads none."""
    label_column: str | list[str] | None = None
    """The column of the label (in `bio`, of the tag; in `conllu`, of the annotation). Positions
    below 0 count from the end. With `label_type = real`, a list gives several outputs."""
    label_separator: str | None = None
    """What divides a cell into several labels, each of which gets a sigmoid: text, or `tab`,
    `comma`, `semicolon` or `pipe`."""
    decimal_mark: Literal["point", "comma"] | None = None
    """That of a table's labels, in which the other mark then separates thousands. Unset: told from
    the labels."""
    skip_unlabelled: bool = False
    """Skip the rows whose label is blank, and count them."""
    header: bool | None = None
    """Whether a table's first row names its columns. Unset: told from the file."""
    delimiter: str | None = None
    """What separates a table's cells: a character, or `tab`, `comma`, `semicolon` or `pipe`. Unset:
    told from the file."""
    quoting: bool | None = None
    """Whether `"` encloses a table's cells. Unset: yes, but between tabs only if the file plainly
    uses it so."""

    @field_validator(*FILE_KEYS, mode="before")
    @classmethod
    def _read_class_files(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, dict):
            return value
        classes = _by_label(value, f"{info.field_name} {{ rude = a.json, polite = b.json }}")
        if all(label.lower() in SPLIT_OF_NAME for label in classes):
            raise ValueError("should name classes, not splits; give each split under its own key")
        return {k: split_list(v) if isinstance(v, str) else v for k, v in classes.items()}

    @field_validator("text_column", mode="before")
    @classmethod
    def _read_class_columns(cls, value: Any) -> Any:
        example = "text_column { rude = c1, polite = c2 }"
        if isinstance(value, list):
            raise ValueError(f"should be one column, or one for each class, as in {example}")
        return _by_label(value, example) if isinstance(value, dict) else value

    @field_validator("sheet")
    @classmethod
    def _check_sheets(cls, value: Any) -> Any:
        if isinstance(value, dict) and not {"train", "val", "test"}.issuperset(value):
            raise ValueError("should be a name, or a block such as sheet { train = A, test = B }")
        return value

    @field_validator(
        "text_column", "pair_column", "prompt_column", "label_column", "sheet", mode="before"
    )
    @classmethod
    def _accept_positions(cls, value: Any) -> Any:
        return str(value) if isinstance(value, int) else value

    @field_validator("label_column", "messages_column")
    @classmethod
    def _check_columns(
        cls, value: str | list[str] | None, info: ValidationInfo
    ) -> str | list[str] | None:
        if isinstance(value, list) and not 0 < len(set(value)) == len(value):
            raise ValueError("should list one or more columns, each once")
        is_one = isinstance(value, list) and len(value) == 1 and info.field_name == "label_column"
        return value[0] if value and is_one else value

    @field_validator("roles", mode="before")
    @classmethod
    def _flatten_roles(cls, value: Any) -> Any:
        return flattened(value, "roles { gpt = assistant }")

    @field_validator("template_args", mode="before")
    @classmethod
    def _type_template_args(cls, value: Any) -> Any:
        """Lists and blocks are kept as JSON, which a config file can hold at any depth."""
        if not flattened(value, "template_args { enable_thinking = false }"):
            return None
        typed = {name: _typed(each) for name, each in value.items()}
        return {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in typed.items()}

    @property
    def chat_variables(self) -> dict[str, Any]:
        return {name: _typed(value) for name, value in (self.template_args or {}).items()}

    def entries(self, key: str) -> tuple[str, ...]:
        """All the paths and globs of one of `FILE_KEYS`."""
        given = getattr(self, key)
        return tuple(chain(*given.values())) if isinstance(given, dict) else given

    def class_files(self, key: str) -> dict[str, tuple[str, ...]]:
        """Its entries by label; empty unless each class has its own."""
        given = getattr(self, key)
        return given if isinstance(given, dict) else {}

    @property
    def class_columns(self) -> dict[str, list[str]]:
        """By label; empty unless each class has its own. Several hold the parts of a chat."""
        given = self.text_column if isinstance(self.text_column, dict) else {}
        return {label: [each] if isinstance(each, str) else each for label, each in given.items()}

    @property
    def text_columns(self) -> list[str]:
        if isinstance(self.text_column, str):
            return [self.text_column]
        return list(chain(*self.class_columns.values()))

    @property
    def messages_columns(self) -> list[str]:
        given = self.messages_column
        return [given] if isinstance(given, str) else given or []

    @property
    def label_columns(self) -> list[str]:
        return (
            [self.label_column] if isinstance(self.label_column, str) else self.label_column or []
        )

    def of_reading(self, *, holds_out: bool) -> dict[str, Any]:
        """What decides a split's records beside its files' bytes. `probing compare` matches two
        runs' data by a digest of this, so a key counts only once it leaves its default: then a new
        key changes no digest."""
        changed = self.model_dump(exclude_defaults=True).keys()
        counted = changed - {*FILE_KEYS, "val_fraction"}
        if holds_out:
            counted.add("val_fraction")
        return self.model_dump(mode="json", include=counted)

    @property
    def trims_texts(self) -> bool:
        """Whether a reader may. A range of characters counts the spaces before a text too."""
        return self.strip and not (self.span_column or self.spans_column)

    @field_validator("format")
    @classmethod
    def _check_format(cls, value: str | None) -> str | None:
        if value is not None and value not in FORMATS:
            hint = did_you_mean(value, FORMATS) or f"; choose from {', '.join(FORMATS)}"
            raise ValueError(f"unknown format {value!r}{hint}")
        return value

    @field_validator("annotation")
    @classmethod
    def _check_annotation(cls, value: str | None, info: ValidationInfo) -> str | None:
        name = info.data.get("format")
        formats = [FORMATS[name]] if name else list(FORMATS.values())
        if value is None or any(each.offers(value) for each in formats):
            return value
        known = list(dict.fromkeys(a for each in formats for a in each.annotations))
        if not known:
            raise ValueError(f"format {name} has no choice of annotation; remove {value!r}")
        # A feature's name begins with a capital, and no other annotation does.
        feature = value.partition(".")[2] or (value if value[:1].isupper() else "<Name>")
        spelt = [annotation.replace("<Name>", feature) for annotation in known]
        if "." not in value:
            spelt = [a for a in spelt if not a.startswith((MISCELLANY, TEMPLATE))]
        hint = did_you_mean(value, spelt) or f"; choose from {', '.join(known)}"
        raise ValueError(f"unknown annotation {value!r}{f' for {name}' if name else ''}{hint}")

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, value: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), value or "utf-8")
        except LookupError:
            raise ValueError(f"unknown encoding {value!r}; try utf-8, utf-16 or cp1252") from None
        return value

    @field_validator("label_separator")
    @classmethod
    def _spell_separator(cls, value: str | None) -> str | None:
        return _DELIMITERS.get(value or "", value)

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, value: str | None) -> str | None:
        if value is None:
            return None
        character = _DELIMITERS.get(value, value)
        if len(character) != 1 or character in '"\r\n':
            raise ValueError(f"{value!r} is not one character, or tab, comma, semicolon or pipe")
        return character
