"""Which of the user's characters each piece stands for.

The tokenizer's offsets are within what it was given, which may be stripped, or set in a template.
Here they are traced back to the text or the message as the user wrote it.
"""

import unicodedata
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from probing.encoder.chat_marks import Range

_LONGEST_CHARACTER = 4
"""In bytes, and so in pieces."""


class Piece(NamedTuple):
    """A piece that a probe reads."""

    text: str
    """Its characters. One that takes several pieces is in the last of them."""
    position: int
    """Among all the pieces that the model is given, from 0."""
    message: int | None = None
    """The number of its message, from 0. A text is 0, and a pair's second text 1. None for a piece
    that the tokenizer or a template adds."""
    start: int | None = None
    """With `end`, its half-open range of that text or of that message's content. All the pieces of
    a character have it in their ranges. None outside the content, as in a tool call."""
    end: int | None = None


class Quotation(NamedTuple):
    """A stretch of the tokenizer's input that comes from the user's row."""

    extent: Range
    message: int
    origin: int | None
    """Where `written` begins in the text or the content; None if it is no part of that."""
    written: str


class Source(NamedTuple):
    """What the tokenizer was given for one row."""

    text: str
    offsets: Sequence[Range | None]
    """For each piece, its characters there. None for one that was added."""
    quotations: Sequence[Quotation]

    def pieces(self, positions: Sequence[int], spell: Callable[[int], str]) -> list[Piece]:
        """Those at these positions. `spell` gives the text of an added one, from its position."""
        origins = self._origins()
        pieces = []
        for position in positions:
            own = self.offsets[position]
            if own is None:
                pieces.append(Piece(spell(position), position))
                continue
            start, end = own
            following = self.offsets[position + 1] if position + 1 < len(self.offsets) else None
            limit = following[0] if following else len(self.text)
            # A tokenizer that drops or merges accents gives no piece their characters.
            while end < limit and unicodedata.category(self.text[end]).startswith("M"):
                end += 1
            text = self.text[start : min(end, limit)]
            quoted = [origins[i] for i in range(start, max(end, start + 1)) if i in origins]
            if not quoted:
                pieces.append(Piece(text, position))
                continue
            message = quoted[-1][0]
            ranges = [where for number, where in quoted if number == message and where]
            if not ranges:
                pieces.append(Piece(text, position, message))
                continue
            first = ranges[0][0]
            last = ranges[-1][1] if start < end else first
            pieces.append(Piece(text, position, message, first, last))
        return pieces

    def _origins(self) -> dict[int, tuple[int, Range | None]]:
        """For each quoted character: its message, and the range there that it stands for."""
        origins: dict[int, tuple[int, Range | None]] = {}
        for (start, end), message, origin, written in self.quotations:
            if origin is None:
                origins.update(dict.fromkeys(range(start, end), (message, None)))
                continue
            for place, (first, last) in enumerate(_aligned(self.text[start:end], written), start):
                origins[place] = message, (origin + first, origin + last)
        return origins


def _aligned(quoted: str, written: str) -> list[Range]:
    """For each quoted character, its range of the written text. A template may have rewritten
    that, as by escaping its line breaks."""
    if quoted == written:
        return [(i, i + 1) for i in range(len(written))]
    ranges: list[Range] = []
    matcher = SequenceMatcher(None, quoted, written, autojunk=False)
    for change, start, end, first, last in matcher.get_opcodes():
        if change == "equal":
            ranges += [(i, i + 1) for i in range(first, last)]
        else:
            ranges += [(first, last)] * (end - start)
    return ranges


def decoded(ids: Sequence[int], decode: Callable[[list[int]], str]) -> list[str]:
    """Each piece's text, where there are no offsets. As in `Piece.text`, a character that takes
    several pieces is in the last of them."""
    texts = [decode([piece]) for piece in ids]
    start = 0
    while start < len(ids):
        end = start + 1
        if not texts[start] or texts[start].endswith("\ufffd"):
            for stop in range(start + 2, min(start + 2 * _LONGEST_CHARACTER, len(ids)) + 1):
                joined = decode(list(ids[start:stop]))
                if joined and not joined.endswith("\ufffd"):
                    texts[start:stop] = [""] * (stop - start - 1) + [joined]
                    end = stop
                    break
        start = end
    return texts
