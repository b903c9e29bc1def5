"""A text in regions as a model reads it: its pieces, where each region ends, and its answer."""

from collections.abc import Collection, Iterator
from functools import cache
from itertools import accumulate, chain, islice
from typing import NamedTuple

import numpy as np

from probing.core.ragged import common_length
from probing.data.records import RegionText
from probing.data.textfile import shown
from probing.encoder.encoder import Encoder
from probing.errors import UserError
from probing.files.hashing import derive_seed
from probing.training.task import unknown_id

MASK = "[MASK]"
"""In a text, it stands for any model's mask token."""
EMPTY = -1
_CONTROL_WORDS = (" dog", " give", " blue", " often", " under", " seven", " river", " sing")


class Pieced(NamedTuple):
    ids: tuple[int, ...]
    ends: tuple[int, ...]
    """The position of each region's last piece, or `EMPTY`."""
    read: int
    """The position whose logits are the answer: a decoder's last, or the mask's."""


class Piecer:
    def __init__(self, encoder: Encoder, task: str) -> None:
        self._encoder = encoder
        self._tokenizer = encoder.tokenizer
        self._is_causal = encoder.windows.causal
        self._bare = cache(encoder.pieces.encode_bare)
        if not self._is_causal and self._tokenizer.mask_token_id is None:
            raise UserError(
                f"{task}: the model is no decoder, and its tokenizer has no mask token, so it "
                "predicts no word; use a decoder or a masked language model"
            )

    def pieced(self, text: RegionText, place: str) -> Pieced:
        """A masked model's text without a mask gets one at its end."""
        regions = self._with_plain_masks(text, place)
        whole = "".join(regions)
        own = self._ids(whole)
        start = self._encoder.pieces.prefix
        ends = []
        for region, so_far in zip(regions, accumulate(regions), strict=True):
            if not region.strip(" "):
                ends.append(EMPTY)
                continue
            beginning = self._ids(so_far.rstrip(" "))
            # A piece may join the region's end to what follows, and is then its last.
            last = min(common_length(beginning, own), len(beginning) - 1, len(own) - 1)
            ends.append(len(start) + last if last >= 0 else EMPTY)
        ids = [*start, *own]
        read = len(ids) - 1
        if not self._is_causal:
            if MASK not in whole:
                ids.append(self._tokenizer.mask_token_id)
            read = ids.index(self._tokenizer.mask_token_id)
            ids += self._encoder.pieces.suffix
        if not own or len(ids) > self._encoder.windows.size:
            raise UserError(
                f"{place}: the text {shown(whole)} has {len(ids) if own else 0} pieces, and the "
                f"model takes from 1 to {self._encoder.windows.size}; shorten or remove the pair"
            )
        return Pieced(tuple(ids), tuple(ends), read)

    def answers(self, base: RegionText, src: RegionText, place: str) -> tuple[int, int]:
        """The first piece of each one's label."""
        own = self._first_piece(base, place)
        other = self._first_piece(src, place)
        if own == other:
            raise UserError(
                f"{place}: the labels {shown(base.label)} and {shown(src.label)} both begin with "
                f"the piece {shown(self._tokenizer.decode([own]))}, and only the first piece is "
                "scored; choose words that begin differently, or end both texts with what the "
                "labels share"
            )
        return own, other

    def control_pieces(self, count: int, labels: Collection[int]) -> list[int]:
        """So many arbitrary pieces, none of which is special or among the labels'."""
        size = min(len(self._tokenizer), self._encoder.vocabulary_size)
        drawn = np.random.default_rng(derive_seed("control words")).permutation(size).tolist()
        special = {*self._tokenizer.all_special_ids}
        candidates = dict.fromkeys(chain(self._control_words(), drawn))
        usable = (piece for piece in candidates if piece not in special and piece not in labels)
        pieces = list(islice(filter(self._is_legible, usable), count))
        if len(pieces) < count:
            raise UserError(
                f"the vocabulary has no {count} words beside the labels, one for each class's "
                "control; use fewer classes or labels"
            )
        return pieces

    def _is_legible(self, piece: int) -> bool:
        word = self._tokenizer.decode([piece]).strip()
        return bool(word) and word.isprintable() and "\ufffd" not in word

    def _control_words(self) -> Iterator[int]:
        """Those that are one piece."""
        before = self._bare("the")
        for word in _CONTROL_WORDS:
            ids = self._bare(f"the{word}")
            if ids[:-1] == before:
                yield ids[-1]

    def _with_plain_masks(self, text: RegionText, place: str) -> list[str]:
        own_mask = self._tokenizer.mask_token or MASK
        regions = [region.replace(own_mask, MASK) for region in text.regions]
        count = "".join(regions).count(MASK)
        if count and self._is_causal:
            raise UserError(
                f"{place}: {shown(text.text)} has a mask, but a decoder predicts the word after "
                "the text; end the text before the mask, or use a masked language model"
            )
        if count > 1:
            raise UserError(f"{place}: {shown(text.text)} has {count} masks; keep one")
        return regions

    def _ids(self, text: str) -> list[int]:
        """The space before a mask belongs to the word that it hides."""
        before, mask, after = text.partition(MASK)
        if not mask:
            return self._bare(text)
        return [*self._bare(before.rstrip(" ")), self._tokenizer.mask_token_id, *self._bare(after)]

    def _first_piece(self, text: RegionText, place: str) -> int:
        """As the label is split after its text, since alone it may be split otherwise."""
        before, mask, _ = "".join(self._with_plain_masks(text, place)).partition(MASK)
        with_label = before + (text.label.lstrip(" ") if mask else text.label)
        given = self._bare(before.rstrip(" ") if mask else before)
        ids = self._bare(with_label)
        if ids[: len(given)] != given or len(ids) == len(given):
            raise UserError(
                f"{place}: in {shown(with_label)}, the label {shown(text.label)} begins no piece "
                "of its own; give a whole word, with the space before it"
            )
        if ids[len(given)] == unknown_id(self._encoder):
            raise UserError(
                f"{place}: the label {shown(text.label)} is unknown to the tokenizer, so the model "
                "can't predict it; choose another word"
            )
        return ids[len(given)]
