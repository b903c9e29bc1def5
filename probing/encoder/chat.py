"""Chats, and other texts in which special tokens count as such, as pieces with their characters."""

import json
import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

from tokenizers import Tokenizer

from probing.data.messages import Message, words_of
from probing.encoder.chat_marks import Range
from probing.encoder.chat_template import ChatTemplate, Rendered
from probing.encoder.pieces import PieceEncoder
from probing.errors import UserError


class Markup:
    def __init__(self, tokenizer: Any, pieces: PieceEncoder) -> None:
        self._tokenizer, self._pieces = tokenizer, pieces
        added = {i: t.content for i, t in tokenizer.added_tokens_decoder.items() if t.special}
        self._specials = added | dict(
            zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=False)
        )
        spellings = sorted(token for token in set(self._specials.values()) if len(token) > 1)
        self._pattern = re.compile("|".join(map(re.escape, spellings)) or "(?!)")
        is_word = tokenizer.unk_token_id not in (tokenizer.eos_token_id, tokenizer.bos_token_id)
        self.special_ids = self._specials.keys() - ({tokenizer.unk_token_id} if is_word else set())
        """Without the unknown token, which stands for a word."""
        self.template = ChatTemplate(tokenizer)

    def special_token_in(self, text: str) -> str | None:
        return found[0] if (found := self._pattern.search(text)) else None

    def spelt_in(self, messages: Sequence[Message], rendered: Rendered) -> list[Range]:
        """The ranges of a chat in which a special token is a message's, and so is text."""
        spells = any(self.special_token_in(words_of(message)) for message in messages)
        return rendered.quoted() if spells else []

    def encode(self, text: str, spelt: Sequence[Range] = ()) -> tuple[list[int], list[Range]]:
        """The pieces, with none added, and each one's characters. Within the ranges `spelt`, a
        special token is spelt out as text."""
        encoding = self._parser.encode(text, add_special_tokens=False)
        ids, offsets = [], []
        inside = overlapping(encoding.offsets, spelt)
        for piece, (start, end), is_text in zip(
            encoding.ids, encoding.offsets, inside, strict=True
        ):
            is_special = piece in self._specials and self._specials[piece] in text[start:end]
            if is_special and is_text:
                own, ranges = self._pieces.encode_with_offsets(text[start:end])
                ids += own
                offsets += [(start + first, start + last) for first, last in ranges]
            else:
                ids.append(piece)
                offsets.append((start, end))
        return ids, offsets

    @cached_property
    def _parser(self) -> Tokenizer:
        """A private copy that never pads or cuts, and whose offsets keep a piece's spaces."""
        if not isinstance(
            backend := getattr(self._tokenizer, "backend_tokenizer", None), Tokenizer
        ):
            raise UserError(
                f"a {type(self._tokenizer).__name__} doesn't say which characters a piece stands "
                "for, as chats, spans and special_tokens = parse need; use one with a "
                "tokenizer.json"
            )
        plain = {"padding": None, "truncation": None, "post_processor": None}
        return Tokenizer.from_str(json.dumps(json.loads(backend.to_str()) | plain))


def overlapping(offsets: Sequence[Range], ranges: Sequence[Range]) -> list[bool]:
    """For each piece, whether it shares a character with any of the ranges."""
    wanted = sorted((first, last) for first, last in ranges if first < last)
    firsts = [first for first, _ in wanted]
    reach = [0, *accumulate((last for _, last in wanted), max)]  # of the first so many ranges
    return [start < reach[bisect_left(firsts, end)] for start, end in offsets]
