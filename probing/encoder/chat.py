"""Chats, and other texts in which special tokens count as such, as pieces with their characters."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer

from probing.core.ragged import common_length
from probing.data.records import Message
from probing.encoder.pieces import PieceEncoder
from probing.errors import UserError

Range = tuple[int, int]
TODAY = datetime(2025, 1, 1)
"""What a template is told, if it asks: a text that changed daily would change the scores."""
_MARK = "\U0010fffd"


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
        self.was_dated = False

    def special_token_in(self, text: str) -> str | None:
        return found[0] if (found := self._pattern.search(text)) else None

    def render(self, messages: Sequence[Message], place: str) -> str:
        """With the generation prompt, if the last turn is the user's."""
        if not self._tokenizer.chat_template:
            raise UserError(
                f"{place}: it is a chat, and the tokenizer has no chat template; use a chat model, "
                "or write the chats out as texts"
            )
        try:
            return self._tokenizer.apply_chat_template(
                list(messages),
                tokenize=False,
                add_generation_prompt=messages[-1]["role"] == "user",
                strftime_now=self._today,
            )
        except (TemplateError, ValueError, TypeError) as error:
            raise UserError(f"{place}: the model's chat template refuses it: {error}") from error

    def content_range(self, messages: Sequence[Message], i: int, text: str, place: str) -> Range:
        """Where in `text`, their rendering, the ith message's content stands. A template may trim
        or rewrite it, and the same words may stand elsewhere, so it isn't searched for: it is what
        differs when a mark takes its place."""
        marked = self.render(
            [*messages[:i], {**messages[i], "content": _MARK}, *messages[i + 1 :]], place
        )
        if _MARK not in marked:  # the template leaves it out
            return 0, 0
        before, after = marked.partition(_MARK)[0], marked.rpartition(_MARK)[2]
        start = common_length(text, before)
        return start, len(text) - common_length(text[start:][::-1], after[::-1])

    def encode(self, text: str, spelt: Sequence[Range] = ()) -> tuple[list[int], list[Range]]:
        """The pieces, with none added, and each one's characters. Within the ranges `spelt`, a
        special token is spelt out as text."""
        encoding = self._parser.encode(text, add_special_tokens=False)
        ids, offsets = [], []
        for piece, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            is_special = piece in self._specials and self._specials[piece] in text[start:end]
            if is_special and any(start < last and first < end for first, last in spelt):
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

    def _today(self, form: str) -> str:
        self.was_dated = True
        return TODAY.strftime(form)
