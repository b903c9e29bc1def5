"""Streams JSON objects: one a line, indented over several lines, or in one long array.

`json` parses each record. It is given one at a time, so that a record has a line to be named by,
and so that a file is never in memory as a whole.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from probing.data.limits import MAX_LINE, MAX_NESTING
from probing.data.nesting import is_deeper
from probing.data.textfile import CHUNK, TextFile, shown
from probing.errors import UserError, did_you_mean

_DECODER = json.JSONDecoder()
_NOT_A_SEPARATOR = re.compile(r"[^\s,\ufeff]")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_TOO_DEEP = f"the record is nested over the limit of {MAX_NESTING} levels; flatten it"


def json_objects(
    file: TextFile, text_key: str | None = None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with the line that it starts on. With `text_key`, a string counts as an object
    that has it under that key, and so does a list within the array."""
    chunks = file.chunks()
    text = next(chunks, "")
    position = 0
    line = 1
    in_array = False
    while text:
        mark = _NOT_A_SEPARATOR.search(text, position)
        start = mark.start() if mark else len(text)
        line += text.count("\n", position, start)
        if mark is None:
            text = next(chunks, "")
            position = 0
        elif mark[0] == ("]" if in_array else "["):
            in_array = not in_array
            position = mark.end()
        elif mark[0] not in ('{"[' if text_key else "{"):
            content = shown(text[start : start + 80].partition("\n")[0])
            raise file.error(
                line, f"expected a JSON object, {{...}}, but found {content}; remove it"
            )
        else:
            try:
                record, position = _DECODER.raw_decode(text, start)
            except json.JSONDecodeError as error:
                # The record may go on in the next chunks. Doubling its text keeps the cost linear.
                length = len(text) - start
                more = ""
                if length <= MAX_LINE:
                    more = "".join(islice(chunks, 1 + length // CHUNK))
                if not more:
                    raise _refusal(error, start, file, line) from None
                text = text[start:] + more
                position = 0
                continue
            except RecursionError:
                raise file.error(line, _TOO_DEEP) from None
            except ValueError:
                raise file.error(line, "a number has thousands of digits; quote it") from None
            source = text[start:position]
            if text_key and not isinstance(record, dict):
                record = {text_key: record}
            _check(record, source, file, line)
            yield line, record
            line += source.count("\n")
    if in_array:
        raise file.error(line, "the array has no closing ]; is the file cut short?")


def required(record: dict[str, Any], key: str, file: TextFile, line: int) -> Any:
    if key not in record:
        near = did_you_mean(key, record).replace("did you mean", "rename").removesuffix("?")
        raise file.error(line, f"no {key!r} among the keys {shown(list(record))}{near}")
    return record[key]


def _refusal(error: json.JSONDecodeError, start: int, file: TextFile, line: int) -> UserError:
    """For the record at `start`, which hasn't parsed with all the text that it may have."""
    # `json` puts the fault of a string with no end at the string's start.
    end = len(error.doc) if error.msg.startswith("Unterminated") else error.pos
    if end - start > MAX_LINE:
        return file.error(
            line, f"the record is over the limit of {MAX_LINE:,} characters; split it"
        )
    near = shown(error.doc[max(start, error.pos - 25) : error.pos + 25])
    return file.error(line, f"invalid JSON near {near} ({error.msg}); mend or remove the record")


def _check(record: dict[str, Any], source: str, file: TextFile, line: int) -> None:
    """Refuse what parses but could not be tokenized or written out again."""
    if source.count("[") + source.count("{") > MAX_NESTING and is_deeper(record, MAX_NESTING):
        raise file.error(line, _TOO_DEEP)
    if _SURROGATE.search(source):
        try:
            json.dumps(record, ensure_ascii=False).encode()
        except UnicodeEncodeError as error:
            half = shown(error.object[error.start])
            raise file.error(line, f"{half} is half of a character; remove it") from None
