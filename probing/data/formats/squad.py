"""SQuAD 1.1 and 2.0: the official JSON, or a question a line as the Hub's copies have it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from probing.data.formats.datafile import DataFile
from probing.data.formats.json_objects import json_objects
from probing.data.limits import MAX_DOCUMENT
from probing.data.records import Answer, QuestionRecord
from probing.data.textfile import TextFile, shown
from probing.errors import UserError
from probing.notice_table import Notice

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_KINDS = {list: "a list", str: "text", dict: "an object", int: "a whole number"}


def read(file: DataFile) -> Iterator[QuestionRecord]:
    whole = _whole(file)
    if isinstance(whole, dict) and "question" not in whole:
        for i, article in enumerate(_field(whole, "data", list, file.name)):
            place = f"{file.name}: data[{i}]"
            for j, paragraph in enumerate(_field(article, "paragraphs", list, place)):
                within = f"{place}.paragraphs[{j}]"
                context = _field(paragraph, "context", str, within)
                for k, entry in enumerate(_field(paragraph, "qas", list, within)):
                    yield _question(entry, context, f"{within}.qas[{k}]", file)
    else:
        for line, entry in json_objects(file):
            place = file.place(line)
            yield _question(entry, _field(entry, "context", str, place), place, file)


def check_size(file: TextFile) -> None:
    if file.size(MAX_DOCUMENT) > MAX_DOCUMENT:
        raise UserError(f"{file.name}: over the limit of {MAX_DOCUMENT:,} bytes; split it")


def _whole(file: DataFile) -> Any:
    """None if the file isn't one JSON value."""
    check_size(file)
    text = "".join(file.chunks()).strip()
    try:
        return json.loads(text) if text else None
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return None
        near = shown(text[max(0, error.pos - 25) : error.pos + 25])
        raise file.error(error.lineno, f"invalid JSON near {near} ({error.msg}); mend it") from None
    except (RecursionError, ValueError):
        raise UserError(f"{file.name}: nested too deeply, or with a huge number; mend it") from None


def _question(entry: Any, context: str, place: str, file: DataFile) -> QuestionRecord:
    question = _field(entry, "question", str, place).strip()
    name = entry.get("id")
    name = str(name) if isinstance(name, int) else _field(entry, "id", str, place)
    if not (question and context.strip()):
        raise UserError(f"{place}: the question or its context is blank; mend or remove it")
    if isinstance(given := entry.get("answers"), dict):
        texts, starts = (_field(given, key, list, place) for key in ("text", "answer_start"))
        if len(texts) != len(starts):
            raise UserError(f"{place}: {len(texts)} answers have {len(starts)} starts; mend it")
        given = [{"text": a, "answer_start": b} for a, b in zip(texts, starts, strict=True)]
    else:
        given = _field(entry, "answers", list, place)
    if entry.get("is_impossible") is True:
        given = []
    answers = tuple(_answer(each, context, place, file) for each in given)
    return QuestionRecord(name, question, context, answers, place)


def _answer(given: Any, context: str, place: str, file: DataFile) -> Answer:
    text, start = _field(given, "text", str, place), _field(given, "answer_start", int, place)
    if not text.strip() or text not in context:
        raise UserError(f"{place}: the answer {shown(text)} is not in its context; mend it")
    if start < 0 or not context.startswith(text, start):
        file.remarks.add(Notice.MOVED_ANSWERS(), place, 1)
        places = (found.start() for found in re.finditer(re.escape(text), context))
        start = min(places, key=lambda each: abs(each - start))
    return Answer(text.strip(), start + len(text) - len(text.lstrip()))


def _field(entry: Any, key: str, kind: type, place: str) -> Any:
    if not isinstance(entry, dict) or key not in entry:
        found = shown(list(entry) if isinstance(entry, dict) else entry)
        raise UserError(f"{place}: SQuAD's layout has {key!r} here, but there is {found}")
    value = entry[key]
    if kind is int and (whole := re.fullmatch(r"(-?[0-9]{1,12})(\.0)?", str(value))):
        return int(whole[1])  # as a spreadsheet or pandas may have written it
    if not isinstance(value, kind):
        raise UserError(f"{place}: {key} is {shown(value)}, but should be {_KINDS[kind]}")
    if isinstance(value, str) and (half := _HALF_CHARACTER.search(value)):
        raise UserError(f"{place}: {shown(half[0])} in {key} is half of a character; remove it")
    return value
