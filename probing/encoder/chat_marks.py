"""Where each message's words stand in a rendered chat.

A template may trim, rewrite or omit them, and the same words may stand elsewhere, so they aren't
searched for. The chat is rendered once more, with a numbered mark at both ends of each of its
texts. If that is the same rendering but for the marks, they say where the texts went.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

from probing.data.messages import REASONING_FIELDS, Message

Range = tuple[int, int]
Kind = Literal["content", "reasoning", "tool call"]

_ENDS_OF_REASONING = ("</think>", "[/THINK]", "<channel|>")
_TAGS = re.compile(r"(</?think>|\[/?THINK\]|<\|channel>|<channel\|>|</?tool_response>)")
"""Templates cut a content at these."""
_VALUE_REACH = 200
"""An argument's value starts within so many characters of what precedes it."""


class Passage(NamedTuple):
    """One of the things that a message says."""

    message: int
    kind: Kind
    quoted: list[Range]
    """The user's own characters. Empty if the template leaves it out."""
    extent: list[Range]
    """The same; but a tool call's runs from its name to its last argument."""
    origin: int | None
    """Where `written` begins in the message's content; None if it is no part of that."""
    written: str
    """What each of the `quoted` ranges stands for; empty for a tool call."""


class Found(NamedTuple):
    passages: list[Passage]
    is_exact: bool
    """If not, the passages say what is left out, but their ranges are of no use."""
    prints_parts: bool
    """Whether a list of parts came out as Python or JSON writes it."""


class Marks:
    def __init__(self, messages: Sequence[Message], text: str, *, tight: bool) -> None:
        """`text` is their rendering. `tight` marks go inside the spaces and tags that a template
        may drop."""
        self._text, self._tight = text, tight
        self._stem = f"~{zlib.crc32(text.encode(errors='replace'))}^"
        self._marked: list[tuple[int, Kind, Any, int | None]] = []
        """By the marks' number: the message, the kind, the text or a call's arguments, and where
        that text begins in the content."""
        self._unread_key = f"{self._stem}part"
        self.messages = [self._message(i, message) for i, message in enumerate(messages)]
        """The marked copy, to be rendered."""

    def find(self, rendered: str) -> Found:
        """From the rendering of `self.messages`."""
        first, *rest = re.split(re.escape(self._stem) + r"([0-9]+)([()=:;])", rendered)
        marks: dict[int, list[tuple[str, int]]] = defaultdict(list)
        position = len(first)
        for number, sign, following in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            marks[int(number)].append((sign, position))
            position += len(following)

        is_exact = first + "".join(rest[2::3]) == self._text
        passages = []
        for number, (message, kind, written, origin) in enumerate(self._marked):
            quoted = _enclosed(marks[number])
            extent = quoted
            if kind == "tool call":
                extent = [self._call_range(marks[number], written)] if quoted else []
                written = ""
            elif not self._tight and _TAGS.search(written):  # its middle may be gone
                is_exact &= [self._text[start:end] for start, end in quoted] == [written]
            passages.append(Passage(message, kind, quoted, extent, origin, written))
        return Found(passages, is_exact, self._unread_key in rendered)

    def _message(self, i: int, message: Message) -> Message:
        marked = dict(message)
        # A template reads one of the reasoning's fields, so those with one text share a mark.
        fields = [field for field in REASONING_FIELDS if field in message]
        for reasoning in dict.fromkeys(message[field] for field in fields):
            enclosed = self._enclose(i, "reasoning", reasoning)
            marked |= {field: enclosed for field in fields if message[field] == reasoning}

        content, is_reply = message["content"], message["role"] == "assistant"
        if isinstance(content, str):
            marked["content"] = self._content(i, content, is_reply, 0)
        elif content:
            marked["content"] = []
            origin = 0
            for part in content:
                text = self._content(i, part["text"], is_reply, origin)
                marked["content"].append(part | {"text": text, self._unread_key: 0})
                origin += len(part["text"])
        if "tool_calls" in message:
            marked["tool_calls"] = [self._call(i, call) for call in message["tool_calls"]]
        return marked

    def _content(self, i: int, text: str, is_reply: bool, origin: int) -> str:
        pieces = _TAGS.split(text) if self._tight else [text]
        origins = list(accumulate(map(len, pieces), initial=origin))
        for at in range(0, len(pieces), 2):
            is_thought = is_reply and at + 1 < len(pieces) and pieces[at + 1] in _ENDS_OF_REASONING
            kind: Kind = "reasoning" if is_thought else "content"
            pieces[at] = self._enclose(i, kind, pieces[at], origins[at])
        return "".join(pieces)

    def _enclose(self, i: int, kind: Kind, text: str, origin: int | None = None) -> str:
        if not text.strip():
            return text
        start = len(text) - len(text.lstrip()) if self._tight else 0
        end = len(text.rstrip()) if self._tight else len(text)
        mark = self._new_mark(i, kind, text[start:end], None if origin is None else origin + start)
        return f"{text[:start]}{mark}({text[start:end]}{mark}){text[end:]}"

    def _call(self, i: int, call: dict[str, Any]) -> dict[str, Any]:
        """Its name goes between `:` and `;`, its texts in brackets, and its keys after `=`."""
        function = call["function"]
        mark = self._new_mark(i, "tool call", function["arguments"])

        def marked(value: Any) -> Any:
            if isinstance(value, dict):  # All keys get one mark, so they are sorted as before.
                return {f"{mark}={key}": marked(each) for key, each in value.items()}
            if isinstance(value, list):
                return [marked(each) for each in value]
            return f"{mark}({value}{mark})" if isinstance(value, str) and value else value

        own = {
            "name": f"{mark}:{function['name']}{mark};",
            "arguments": marked(function["arguments"]),
        }
        return call | {"function": function | own}

    def _new_mark(self, i: int, kind: Kind, written: Any, origin: int | None = None) -> str:
        self._marked.append((i, kind, written, origin))
        return f"{self._stem}{len(self._marked) - 1}"

    def _call_range(self, marks: list[tuple[str, int]], arguments: Any) -> Range:
        """Some templates repeat the name before the tool's answer, which is not the call's."""
        of_arguments = [mark for mark in marks if mark[0] in "()="]
        sign, end = of_arguments[-1] if of_arguments else marks[1]
        if sign == "=":  # The last value is no text, so it could take no mark.
            named = [entry for entry in _entries(arguments) if self._text.startswith(entry[0], end)]
            key, value = max(named[::-1], key=lambda entry: len(entry[0]), default=("", []))
            end += len(key)
            for leaf in _leaves(value):
                spelt = "null|none" if leaf is None else re.escape(str(leaf))
                if found := re.search(spelt, self._text[end : end + _VALUE_REACH], re.IGNORECASE):
                    end += found.end()
        return marks[0][1], max(end, marks[1][1])


def _enclosed(marks: list[tuple[str, int]]) -> list[Range]:
    pairs = pairwise(marks)
    return [(start, end) for (one, start), (other, end) in pairs if one + other in ("()", ":;")]


def _entries(value: Any) -> Iterator[tuple[str, Any]]:
    """The keys, with their values, at every depth."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield str(key), each
            yield from _entries(each)
    elif isinstance(value, list):
        for each in value:
            yield from _entries(each)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    else:
        yield value
