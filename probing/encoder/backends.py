"""A Hugging Face tokenizer's two kinds of backend, behind one interface.

Both split text as text: a word that reads `[SEP]` or `</s>` is spelt with ordinary pieces.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, cast

from tokenizers import Tokenizer
from tokenizers.models import Unigram

from probing.errors import UserError

Offsets = list[tuple[int, int]]
Framed = tuple[list[int], list[int], list[int]]
"""Ids with the special ones, their token types, and 1 for each that is special."""


def backend_of(tokenizer: Any, *, target: bool = False) -> "RustBackend | PythonBackend":
    """With `target`, for the texts that a translation model writes."""
    if isinstance(getattr(tokenizer, "backend_tokenizer", None), Tokenizer):
        return RustBackend(tokenizer, target)
    return PythonBackend(tokenizer, target)


class RustBackend:
    """A tokenizer that the `tokenizers` library backs."""

    def __init__(self, tokenizer: Any, target: bool) -> None:
        if target and hasattr(tokenizer, "set_tgt_lang_special_tokens"):
            tokenizer = deepcopy(tokenizer)
            tokenizer.set_tgt_lang_special_tokens(tokenizer.tgt_lang)
        spec = json.loads(tokenizer.backend_tokenizer.to_str())
        self._trims = _stop_trimming(spec["post_processor"])
        self._tokenizer = _text_only(spec, tokenizer.all_special_tokens)

    def pieces(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def batch_pieces(self, texts: Sequence[str]) -> list[list[int]]:
        batch = self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in batch]

    def normalize(self, text: str) -> str:
        normalizer = self._tokenizer.normalizer
        return normalizer.normalize_str(text) if normalizer else text

    def with_offsets(self, text: str, *, keeps_spaces: bool) -> tuple[list[int], Offsets]:
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        if keeps_spaces or not self._trims:
            return encoding.ids, encoding.offsets
        # The library trims by a piece's spelling, and so cuts a letter if its space was added.
        offsets = []
        for start, end in encoding.offsets:
            start = end - len(text[start:end].lstrip(" "))
            offsets.append((start, start + len(text[start:end].rstrip(" "))))
        return encoding.ids, offsets

    def with_words(self, text: str) -> tuple[list[int], list[int]]:
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        if len(set(encoding.word_ids)) > 1:
            return encoding.ids, cast(list[int], encoding.word_ids)  # Only specials have none.
        # Some tokenizers cut a text straight into pieces. Their words are what spaces divide.
        word_ends = [word.end() for word in re.finditer(r"\S+", text)]
        return encoding.ids, [bisect_left(word_ends, end) for _, end in encoding.offsets]

    def framed(self, text: str, *, twice: bool) -> Framed:
        encoding = self._tokenizer.encode(text, text if twice else None)
        return encoding.ids, encoding.type_ids, encoding.special_tokens_mask


class PythonBackend:
    """Any other tokenizer, such as ByT5's or OPUS-MT's."""

    def __init__(self, tokenizer: Any, target: bool) -> None:
        self._tokenizer = deepcopy(tokenizer)
        self._keys = ("text_target", "text_pair_target") if target else ("text", "text_pair")
        self._specials = [token for token in tokenizer.all_special_tokens if len(token) > 1]
        self._special_ids = set(tokenizer.convert_tokens_to_ids(self._specials))

    def pieces(self, text: str) -> list[int]:
        # Splitting special tokens turns off all added tokens, which some vocabularies consist of.
        spelt = any(token in text for token in self._specials)
        ids = self._call([text], add_special_tokens=False, split_special_tokens=spelt)["input_ids"]
        if spelt and (unknown := self._tokenizer.unk_token_id) is not None:
            return [unknown if piece in self._special_ids else piece for piece in ids]
        return ids

    def batch_pieces(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.pieces(text) for text in texts]

    def normalize(self, text: str) -> str:
        return text

    def with_offsets(self, text: str, *, keeps_spaces: bool) -> tuple[list[int], Offsets]:
        raise UserError(
            f"a {type(self._tokenizer).__name__} doesn't say which characters a piece stands for, "
            "which question answering and spans need; use a tokenizer that has a tokenizer.json"
        )

    def with_words(self, text: str) -> tuple[list[int], list[int]]:
        raise UserError(
            f"a {type(self._tokenizer).__name__} doesn't say which word a piece is of; unset "
            "mask_rest_of_word, or use a tokenizer that has a tokenizer.json"
        )

    def framed(self, text: str, *, twice: bool) -> Framed:
        found = self._call([text] * (1 + twice), return_token_type_ids=True)
        ids, own = found["input_ids"], self.pieces(text)
        special, start = [1] * len(ids), 0
        for _ in range(1 + twice):
            places = (i for i in range(start, len(ids)) if ids[i : i + len(own)] == own)
            if (start := next(places, -1)) < 0:
                raise UserError(
                    f"a {type(self._tokenizer).__name__} changes a text's pieces as it adds the "
                    "special ones; name another with `tokenizer`"
                )
            special[start : start + len(own)] = [0] * len(own)
            start += len(own)
        types = found["token_type_ids"]
        return ids, types if len(types) == len(ids) else [0] * len(ids), special

    def _call(self, texts: list[str], **options: Any) -> Any:
        try:
            return self._tokenizer(
                **dict(zip(self._keys, texts, strict=False)), **options, verbose=False
            )
        except (ImportError, AssertionError, TypeError, ValueError) as error:  # TAPAS wants a table
            raise UserError(
                f"a {type(self._tokenizer).__name__} can't split the text {texts[0][:40]!r} "
                f"({' '.join(str(error).split())}); name another with `tokenizer`"
            ) from error


def _stop_trimming(processor: dict[str, Any] | None) -> bool:
    """Turn off a post-processor's trimming of spaces from offsets, and say whether it was on."""
    if not processor:
        return False
    inner = [_stop_trimming(each) for each in processor.get("processors", ())]
    if trims := processor.get("trim_offsets", False):
        processor["trim_offsets"] = False
    return trims or any(inner)


def _text_only(spec: dict[str, Any], special_tokens: list[str]) -> Tokenizer:
    """The described tokenizer, but it never pads, cuts or samples, nor finds a special token."""
    spec.update(padding=None, truncation=None)
    model = spec["model"]

    # `split_special_tokens` only turns off the matching of added tokens, and the model may still
    # find `</s>` in its own vocabulary. So specials get names that no word has, and keep their ids.
    specials = {token["content"] for token in spec["added_tokens"] if token["special"]}
    specials.update(special_tokens)
    hidden = {token: f"\U0010ffff {token}" for token in specials if len(token) > 1}
    for token in spec["added_tokens"]:
        if token["content"] in hidden:
            token.update(content=hidden[token["content"]], normalized=False)
    if model["type"] == "Unigram":
        model["vocab"] = [(hidden.get(piece, piece), score) for piece, score in model["vocab"]]
    else:
        model["vocab"] = {hidden.get(piece, piece): i for piece, i in model["vocab"].items()}
        model["unk_token"] = hidden.get(model["unk_token"], model["unk_token"])
    if model["type"] == "BPE":
        joint = model["continuing_subword_prefix"] or ""
        model["dropout"] = None
        model["merges"] = [
            [left, right]
            for left, right in model["merges"]
            if hidden.keys().isdisjoint((left, right, left + right.removeprefix(joint)))
        ]
    copy = Tokenizer.from_str(json.dumps(spec))
    if model["type"] == "Unigram":
        # The library's JSON parser can miss a score's last bit, which decides between equal splits.
        copy.model = Unigram(model["vocab"], model["unk_id"], model["byte_fallback"])
    return copy
