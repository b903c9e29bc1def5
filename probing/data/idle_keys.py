"""Refuses a key of a task's block that reading its files would pass over."""

from collections.abc import Collection

from probing.data.formats import FORMATS, LAYOUT_KEYS, PAIR_KEYS
from probing.data.formats.columns import SWAP_NAMES
from probing.data.locate import SPLITS
from probing.data.record_kinds import RecordKind
from probing.data.settings import FILE_KEYS, DataSettings
from probing.errors import UserError

_OF_FILES = ("train", "val", "test", "file", "val_fraction", "encoding")
_OF_A_PROMPT = ("roles", "template_args")
_ONLY_FOR_PAIRS = (*PAIR_KEYS, "good_line")
_OF_A_TABLE = ("header", "delimiter", "quoting", "sheet", "label_case")
_READ_FOR_PAIRS = (*_ONLY_FOR_PAIRS, *_OF_A_PROMPT, *_OF_A_TABLE)
_READ_FOR_SWAPS = ("delimiter", "quoting", "sheet", "label_case")
_NOT_TEXT = ("parquet", "xlsx", "shards")
_OF_LABEL_CELLS = ("label_column", "label_separator", "decimal_mark", "skip_unlabelled")


def own_keys(settings: DataSettings, inherited: Collection[str]) -> list[str]:
    """Those that have left their defaults, but for the `inherited` ones."""
    return [key for key in settings.model_dump(exclude_defaults=True) if key not in inherited]


def refuse_for_kind(task: str, keys: Collection[str], record_kind: RecordKind) -> None:
    """Minimal pairs and labelled texts are in the same formats, but have other columns."""
    for key in keys:
        if key in _ONLY_FOR_PAIRS and not record_kind.has_good_and_bad:
            raise UserError(f"{task}: `{key}` is for kind = pairs; remove it")
        if record_kind.has_good_and_bad and key in LAYOUT_KEYS and key not in _READ_FOR_PAIRS:
            raise UserError(
                f"{task}: a pairs task doesn't read `{key}`; remove it. Its columns are "
                "`good_column`, `bad_column` and, to score only what follows a text, "
                "`prompt_column`"
            )
        if record_kind.has_regions and key in LAYOUT_KEYS and key not in _READ_FOR_SWAPS:
            raise UserError(
                f"{task}: a swap task doesn't read `{key}`; remove it. A header names its columns: "
                f"{', '.join(SWAP_NAMES)}"
            )


def refuse_for_classes(
    task: str, keys: Collection[str], settings: DataSettings, record_kind: RecordKind
) -> None:
    """Where a text's label is its file, its column, or whether it has spans."""
    given = [key for key in FILE_KEYS if getattr(settings, key)]
    by_class = [key for key in given if settings.class_files(key)]
    blocks = [*by_class, *(["text_column"] if settings.class_columns else [])]
    of_labels = *_OF_LABEL_CELLS, "missing_labels"
    if settings.spans_column and (unread := [key for key in keys if key in of_labels]):
        raise UserError(
            f"{task}: `{unread[0]}` isn't read beside `spans_column`, which makes a row positive "
            "if it has a span; remove one"
        )
    if not blocks:
        return
    if not record_kind.has_whole_texts:
        raise UserError(f"{task}: a block of classes in `{blocks[0]}` is for kind = sentence")
    if by_class and settings.class_columns:
        raise UserError(f"{task}: both `{by_class[0]}` and `text_column` give the labels; keep one")
    if settings.spans_column:
        raise UserError(f"{task}: both `{blocks[0]}` and `spans_column` give the labels; keep one")
    idle = [*_OF_LABEL_CELLS] if settings.class_columns or by_class == given else []
    idle += ["messages_column", "span_column"] if settings.class_columns else []
    if unread := [key for key in keys if key in idle]:
        raise UserError(
            f"{task}: `{unread[0]}` isn't read beside a block of classes in `{blocks[0]}`; "
            "remove it"
        )


def refuse_for_formats(
    task: str, keys: Collection[str], settings: DataSettings, formats: Collection[str]
) -> None:
    """A key counts as read if the format of any split reads it."""
    idle = {"annotation", *LAYOUT_KEYS}
    for name in formats:
        idle.difference_update(FORMATS[name].keys)
    # Of alternatives such as `a.json | a.conllu`, only one may need an annotation.
    has_alternatives = any("|" in entry for key in SPLITS for entry in settings.entries(key))
    if has_alternatives or any(FORMATS[name].annotations for name in formats):
        idle.remove("annotation")
    if all(name in _NOT_TEXT for name in formats):
        idle.add("encoding")
    if "generated" in formats:
        idle.update(_OF_FILES)
    if unread := [f"`{key}`" for key in keys if key in idle]:
        raise UserError(
            f"{task}: the format {' or '.join(sorted(formats))} doesn't read {', '.join(unread)}; "
            f"remove {'them' if unread[1:] else 'it'}, or set `format` if the data has another"
        )
