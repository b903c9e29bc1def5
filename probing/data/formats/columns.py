"""Which of a table's columns hold the text, a pair's second text, and the label."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from probing.data.formats.chats import MESSAGES, TWO_HALVES
from probing.data.formats.datafile import DataFile
from probing.data.formats.nested_cells import holds_chat
from probing.data.formats.values import LABELS_ELSEWHERE
from probing.data.textfile import shown
from probing.errors import UserError, did_you_mean
from probing.notice_table import Notice

# The names of GLUE's files and of common exports, as `plain` spells them, the likeliest first.
PAIR_NAMES = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("1string", "2string"),
    ("texta", "textb"),
    ("text1", "text2"),
    ("text", "pair"),
    ("text", "textpair"),
    ("sentence", "sentence2"),
    ("text", "text2"),
    ("sentencea", "sentenceb"),
)
_TEXTS = ("text", "sentence")
LABEL_NAMES = (
    *("goldlabel", "label", "labels"),
    *("isduplicate", "quality", "class", "category", "target"),
)
_KNOWN = {*_TEXTS, *LABEL_NAMES, *(name for pair in PAIR_NAMES for name in pair)}
SWAP_NAMES = ("base", "src", "base_label", "src_label", "base_type", "src_type")
_KNOWN |= {name.replace("_", "") for name in SWAP_NAMES if "_" in name}
_POSITION = re.compile(r"-?[0-9]{1,9}")


class Columns(NamedTuple):
    text: int
    pair: int | None
    label: int | None
    """None in an unlabelled test set."""


def plain(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def names_given(file: DataFile) -> set[str]:
    """The columns that the task block names, as opposed to numbers."""
    settings = file.settings
    values = (
        *settings.text_columns,
        *settings.messages_columns,
        settings.pair_column,
        settings.good_column,
        settings.bad_column,
        settings.spans_column,
    )
    return {
        plain(value)
        for value in (*values, *settings.label_columns)
        if value and not _POSITION.fullmatch(value)
    }


def header_score(cells: Sequence[str], file: DataFile) -> int:
    """How many cells are names that a header is expected to have."""
    return len({plain(cell) for cell in cells if len(cell) < 100} & (_KNOWN | names_given(file)))


def named_columns(
    names: Sequence[str], file: DataFile, line: int, first_row: Sequence[Any] = ()
) -> Columns:
    """The task block's choice, completed from the usual names, and from where the chats are."""
    text, pair, label = (
        chosen_column(key, names, file, line)
        for key in ("text_column", "pair_column", "label_column")
    )
    plain_names = [plain(name) for name in names]
    if file.settings.good_column:
        return minimal_pair(names, file, line)
    if file.settings.messages_column:
        text = chosen_column("messages_column", names, file, line)

    def position(name: str) -> int:
        if plain_names.count(name) > 1:
            raise file.error(line, f"two columns are called {name!r}; rename one")
        return plain_names.index(name)

    if text is None and pair is None:
        both = next((each for each in PAIR_NAMES if set(each) <= set(plain_names)), None)
        text, pair = map(position, both) if both else (None, None)
    if text is None:
        text = next((position(name) for name in (*_TEXTS, MESSAGES) if name in plain_names), None)
    if text is None:
        chats = {
            plain_names[i] for i, cell in enumerate(first_row[: len(names)]) if holds_chat(cell)
        }
        if chats == set(TWO_HALVES) or len(chats) == 1:
            text = position(TWO_HALVES[0] if len(chats) > 1 else chats.pop())
    if not file.has_label_column:
        return Columns(_only_text(names, file, line) if text is None else text, pair, None)
    if label is None and file.settings.label_column is None:
        label = next((position(name) for name in LABEL_NAMES if name in plain_names), None)
    # Two columns of which one is known leave no doubt about the other.
    if len(names) == 2 and pair is None:
        if text is None and label is not None and not _is_id(plain_names[1 - label]):
            text = 1 - label
        elif label is None and text is not None and not _is_id(plain_names[1 - text]):
            label = None if file.settings.label_column else 1 - text
    if text is None or (label is None and not _may_be_unlabelled(names, (text, pair), file)):
        what = "text" if text is None else "label"
        raise _untold(what, names, file, line, f". {LABELS_ELSEWHERE}" if label is None else "")
    if label in (text, pair) and label is not None:
        raise file.error(line, f"column {label} is both text and label; set `label_column`")
    return Columns(text, pair, label)


def _only_text(names: Sequence[str], file: DataFile, line: int) -> int:
    spans = plain(file.settings.spans_column or "")
    others = [i for i, name in enumerate(map(plain, names)) if not _is_id(name) and name != spans]
    if len(others) != 1:
        raise _untold("text", names, file, line)
    return others[0]


def _untold(
    what: str, names: Sequence[str], file: DataFile, line: int, hint: str = ""
) -> UserError:
    return file.error(
        line,
        f"cannot tell which of the columns {shown(list(names))} holds the {what}; "
        f"set `{what}_column` to its name, or its position from 0{hint}",
    )


def chat_columns(
    names: Sequence[str], text: int, rows: Sequence[Sequence[Any]], file: DataFile, line: int
) -> list[int]:
    """The columns that are joined, if a row holds a chat. `rows` are the table's first."""
    given = file.settings.messages_column
    if isinstance(given, list):
        return [position_of(name, "messages_column", names, file, line) for name in given]
    first, second = TWO_HALVES
    others = [i for i, name in enumerate(names) if plain(name) == second and i != text]
    rest = [i for i in others if any(holds_chat(row[i]) for row in rows if i < len(row))]
    if plain(names[text]) != first or not rest:
        return [text]
    if given or file.settings.text_column:
        raise file.error(
            line,
            f"the chats go on in {second!r}, which would be left unread; set messages_column = "
            f"[{first}, {second}], or [{first}] to read only that",
        )
    return [text, *rest]


def minimal_pair(names: Sequence[str], file: DataFile, line: int) -> Columns:
    good, bad = (chosen_column(key, names, file, line) for key in ("good_column", "bad_column"))
    if good is None or good == bad:
        raise file.error(line, "`good_column` and `bad_column` are one column; name two")
    return Columns(good, bad, None)


def chosen_column(key: str, names: Sequence[str], file: DataFile, line: int) -> int | None:
    """The position that a `*_column` key asks for. A name wins over a number."""
    value = getattr(file.settings, key)
    if value is None or (key == "label_column" and not file.has_label_column):
        return None
    if isinstance(value, dict):
        value = file.settings.text_columns
    if key == "messages_column" and isinstance(value, list):
        value = value[-1]  # The first may be a system message, which a row can lack.
    value = value[0] if isinstance(value, list) else value  # the others are read by their names
    if key == "label_column" and file.split == "test":
        return _found(value, key, names, file, line)
    return position_of(value, key, names, file, line)


def _found(value: str, key: str, names: Sequence[str], file: DataFile, line: int) -> int | None:
    if names.count(value) == 1:
        return names.index(value)
    if _POSITION.fullmatch(value):
        if -len(names) <= int(value) < len(names):
            return int(value) % len(names)
    elif matches := [i for i, name in enumerate(names) if name and plain(name) == plain(value)]:
        if matches[1:]:
            raise file.error(
                line, f"`{key}` is {value!r}, which two columns are called; rename one"
            )
        return matches[0]
    return None


def position_of(value: str, key: str, names: Sequence[str], file: DataFile, line: int) -> int:
    if (found := _found(value, key, names, file, line)) is not None:
        return found
    among = shown(list(names)) if any(names) else f"{len(names)} columns with no header"
    hint = did_you_mean(value, names) or "; give a name, or a position from 0"
    raise file.error(line, f"`{key}` is {value!r}, which is not among {among}{hint}")


def _is_id(name: str) -> bool:
    return name in ("", "id", "idx", "index")


def _may_be_unlabelled(names: Sequence[str], texts: tuple[int | None, ...], file: DataFile) -> bool:
    if file.split != "test":
        return False
    if any(not _is_id(plain(name)) for i, name in enumerate(names) if i not in texts):
        file.remark(1, Notice.NO_LABEL_COLUMN())
    return True
