"""Sentences, or pairs of them, in CSV or TSV with a label column."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from statistics import median

from probing.data.formats.blocks import Row
from probing.data.formats.chats import is_chat, refuse_idle_keys, with_chat
from probing.data.formats.class_columns import texts_by_column
from probing.data.formats.columns import (
    Columns,
    chat_columns,
    chosen_column,
    header_score,
    minimal_pair,
    named_columns,
    names_given,
)
from probing.data.formats.datafile import DataFile
from probing.data.formats.dialect import (
    MAX_TITLE_ROWS,
    SAMPLE,
    table_rows,
    trimmed,
)
from probing.data.formats.label_cells import cell_label
from probing.data.formats.pair_prompts import prompt_column, with_prompt
from probing.data.formats.unread_columns import refuse_rivals
from probing.data.records import SentenceRecord
from probing.data.textfile import shown
from probing.notice_table import Notice

_MAX_NAME_WORDS = 3


def read(file: DataFile) -> Iterator[SentenceRecord]:
    names, columns, sample, rows = open_table(file)
    if not sample:
        return
    titles = names or [""] * max(map(len, sample))
    if file.settings.class_columns:
        whole = (
            (line, cells, dict(zip(names, cells, strict=True)) if names else None)
            for line, cells in rows
        )
        yield from texts_by_column(names or titles[: _width(sample)], whole, file, 1)
        return
    if names:
        refuse_rivals(names, columns, sample, file, 1)
    whole_rows = [cells for cells in sample if len(cells) > columns.text]
    prompt = prompt_column(titles, columns, whole_rows, file, 1)
    chats = chat_columns(titles, columns.text, whole_rows, file, 1)
    label_title = "" if columns.label is None else titles[columns.label]
    for line, cells in rows:
        text = cells[columns.text]
        pair = None if columns.pair is None else cells[columns.pair]
        label_cell = None if columns.label is None else cells[columns.label]
        label, parts = cell_label(label_cell, label_title, file, line)
        original = dict(zip(names, cells, strict=True)) if names else None
        record = SentenceRecord(text, label, file.place(line), pair, original, parts)
        if is_chat(titles[columns.text], text, file, line):
            record = with_chat(record, [(titles[i], cells[i]) for i in chats], file, line)
        if prompt is not None and pair is not None:
            cell = cells[prompt] if prompt < len(cells) else ""
            record = with_prompt(record, cell, (text, pair), file, line)
        refuse_idle_keys(record, file, line)
        yield record


def open_table(file: DataFile) -> tuple[list[str], Columns, list[list[str]], Iterator[Row]]:
    """The header's names if any, the columns, the first rows' cells, and all the rows."""
    rows = table_rows(file)
    sample = list(islice(rows, SAMPLE))
    if not sample:
        return [], Columns(0, None, None), [], rows
    width = Counter(len(trimmed(cells)) for _, cells in sample[::-1]).most_common(1)[0][0]
    start = _header_position(sample, width, file)
    if start is None:
        if file.settings.class_columns:  # of which the last may be the shortest
            width = _width([cells for _, cells in sample])
        names, columns = [], _unnamed_columns(sample, width, file)
    else:
        if start:
            file.remark(sample[0][0], Notice.TITLE_ROWS(), start)
        line, names = sample[start][0], trimmed(sample[start][1])
        sample, width = sample[start + 1 :], len(names)
        columns = named_columns(names, file, line, sample[0][1] if sample else ())

    def checked() -> Iterator[Row]:
        for line, cells in chain(sample, rows):
            if trimmed(cells) == names:
                file.remark(line, Notice.REPEATED_HEADERS())
                continue
            yield line, _padded(trimmed(cells), width, columns, file, line)

    return names, columns, [cells for _, cells in sample], checked()


def _width(rows: list[list[str]]) -> int:
    return max(len(trimmed(cells)) for cells in rows)


def _padded(cells: list[str], width: int, columns: Columns, file: DataFile, line: int) -> list[str]:
    texts = [] if file.settings.class_columns else [i for i in columns[:2] if i is not None]
    if file.settings.format == "xlsx":  # where a row can't be cut short or run over
        if len(cells) > width:
            raise file.error(
                line, f"{shown(cells[-1])} is outside the table; give its column a name, or move it"
            )
        cells = cells + [""] * (width - len(cells))
    needed = max(texts, default=0) + 1
    if not needed <= len(cells) <= width:
        remedy = "quote a cell that holds the delimiter" if len(cells) > width else "complete it"
        raise file.error(
            line,
            f"the row {shown(cells)} has {len(cells)} cells where the table has {width}; "
            f"{remedy}, or set `delimiter`, or `quoting = true` if cells are quoted",
        )
    if not all(cells[column] for column in texts):
        raise file.error(line, f"the row {shown(cells)} has no text; fill it in, or remove it")
    return cells + [""] * (width - len(cells))


def _header_position(sample: list[Row], width: int, file: DataFile) -> int | None:
    """Which row names the columns. Rows above it are a title only if they are no table rows."""
    if file.settings.header is False:
        return None
    for position, (_, cells) in enumerate(sample[: MAX_TITLE_ROWS + 1]):
        score = header_score(cells, file)
        is_full = len(trimmed(cells)) >= width
        if score >= 2:
            return position if position == 0 or not _has_data(sample[:position], width) else None
        if is_full and (file.settings.header or names_given(file)):
            return position
        if is_full and score and not _is_example(cells, sample[position + 1 :], file):
            return position if not _has_data(sample[:position], width) else None
    return 0 if file.settings.header or names_given(file) else None


def _has_data(rows: list[Row], width: int) -> bool:
    if width == 1:  # A comment is then as wide as a row.
        rows = [row for row in rows if not row[1][0].startswith("#")]
    return sum(sum(map(bool, cells)) >= width for _, cells in rows) > 1


def _is_example(cells: list[str], rows: list[Row], file: DataFile) -> bool:
    """Whether a cell such as `question` is a label: it is beside a sentence, or it comes again."""
    if any(len(cell.split()) > _MAX_NAME_WORDS for cell in cells):
        return True
    named = [(i, cell) for i, cell in enumerate(cells) if header_score([cell], file)]
    return any(other[i : i + 1] == [cell] for i, cell in named for _, other in rows)


def _unnamed_columns(sample: list[Row], width: int, file: DataFile) -> Columns:
    line, first = sample[0]
    if not file.has_label_column:
        return _unnamed_texts(sample, width, file)
    if len(trimmed(first)) == 1 < width:
        raise file.error(
            line,
            f"{shown(first[0])} has no label, and no header follows it; remove it if it is a title",
        )
    if file.settings.good_column:
        return minimal_pair([""] * width, file, line)
    text_key = "messages_column" if file.settings.messages_column else "text_column"
    keys = (text_key, "pair_column", "label_column")
    text, pair, label = (chosen_column(key, [""] * width, file, line) for key in keys)
    rows = [cells for _, cells in sample if len(cells) >= width]
    if text is None and width == 1 and file.split == "test":
        text = 0
    if file.settings.format == "word-table" and width > 2:
        text, label = text or 0, width - 1 if label is None else label
    if width == 2 and pair is None:
        if text is None and label is None:
            left, right = (sum(len(cells[i].split()) for cells in rows) for i in (0, 1))
            text = 0 if left > 1.5 * right else 1 if right > 1.5 * left else None
        text = 1 - label if text is None and label is not None else text
        label = 1 - text if label is None and text is not None else label
    if text is None or label == text or (label is None and file.split != "test"):
        raise file.error(
            line,
            f"cannot tell the text from the label in {shown(first)}; set `text_column` and "
            "`label_column` to names or positions from 0, and `delimiter` if the cells are wrong",
        )
    if label is not None and file.settings.header is None and first is rows[0]:
        _refuse_likely_header([cells[label] for cells in rows], file, line)
    return Columns(text, pair, label)


def _unnamed_texts(sample: list[Row], width: int, file: DataFile) -> Columns:
    """Of a table that has no labels. Short cells above sentences may be names."""
    line, first = sample[0]
    text_key = "messages_column" if file.settings.messages_column else "text_column"
    text, pair = (chosen_column(key, [""] * width, file, line) for key in (text_key, "pair_column"))
    if text is None and width > 1:
        raise file.error(
            line,
            f"cannot tell which of the cells {shown(first)} is the text; set `text_column` to a "
            "name or a position from 0, or `format = lines` if each line is one text",
        )
    text = text or 0
    lengths = [len("".join(cells[text : text + 1]).split()) for _, cells in sample]
    is_first_short = len(lengths) > 1 and lengths[0] <= 2 and median(lengths[1:]) > 2
    if is_first_short and file.settings.header is None:
        raise file.error(
            line,
            f"cannot tell whether {shown(first)} is data or the header; set `header = true` or "
            "`header = false`",
        )
    return Columns(text, pair, None)


def _refuse_likely_header(labels: list[str], file: DataFile, line: int) -> None:
    """A first label that never comes again may be a column's name, if the others are numbers or
    mostly do come again."""
    first, *others = labels
    if not others or first in others or _is_number(first):
        return
    if all(map(_is_number, others)) or 2 * len(set(others)) <= len(others):
        raise file.error(
            line,
            f"cannot tell whether {shown(labels[0])} is a label or the name of a column; "
            "set `header = true` or `header = false`",
        )


def _is_number(label: str) -> bool:
    return label.lstrip("-").replace(".", "").isdigit()
