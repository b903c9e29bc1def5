"""Words and sentences as a tokenizer's pieces, with each word's place among them."""

import sys
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

from probing.encoder.backends import RustBackend, backend_of
from probing.encoder.languages import has_codes, speaking
from probing.errors import UserError

_MEMO_SIZE = 1 << 18
"""How many word types are remembered for each of the two positions."""

_SAMPLE = ("Seven", "owls", "watched", "42", "unhurried", "badgers", ".")


class Encoded(NamedTuple):
    ids: list[int]
    type_ids: list[int] | None
    """Only for a pair, and only if the model reads token types."""
    truncated: bool


class _Frame(NamedTuple):
    """The special pieces before, between and after some sentences, and everyone's token types."""

    gaps: list[list[int]]
    gap_types: list[list[int]]
    sentence_types: list[int]

    def starting_with(self, piece: int) -> "_Frame":
        """With that special piece first, unless it has one there."""
        if self.gaps[0]:
            return self
        gaps = [[piece], *self.gaps[1:]]
        gap_types = [self.sentence_types[:1], *self.gap_types[1:]]
        return _Frame(gaps, gap_types, self.sentence_types)


class PieceEncoder:
    """Encodes text with a private copy of a Hugging Face tokenizer.

    Text is always text: a word that reads `[SEP]` or `</s>` is spelt with ordinary pieces. Any
    padding or truncation that the tokenizer was saved with is ignored.
    """

    prefix: tuple[int, ...]
    """The special ids before a single sentence."""
    suffix: tuple[int, ...]
    """The special ids after it."""
    unknown: tuple[int, ...]
    """What stands for a word or a text that has no piece."""

    def __init__(self, tokenizer: Any, *, target: bool = False) -> None:
        """With `target`, for the texts that a translation model writes."""
        self._tokenizer = tokenizer
        self._variants: dict[str, PieceEncoder] = {}
        self._unstarted: PieceEncoder | None = None
        self._name = getattr(tokenizer, "name_or_path", "") or type(tokenizer).__name__
        self._backend = backend_of(tokenizer, target=target)
        self.has_types = "token_type_ids" in tokenizer.model_input_names
        unknown = tokenizer.unk_token_id
        self.unknown = tuple(self._backend.pieces("\ufffd") if unknown is None else [unknown])
        self._space = self._find_space()
        self._bare_space = self._backend.pieces(self._space)
        self._first_words: dict[str, tuple[int, ...]] = {}
        self._later_words: dict[str, tuple[int, ...]] = {}

        self._single = self._find_frame(pair=False)
        self._pair = self._find_frame(pair=True)
        self.prefix, self.suffix = map(tuple, self._single.gaps)
        if not self._pair.gaps[1] and tokenizer.eos_token_id is not None:
            self._pair.gaps[1].append(tokenizer.eos_token_id)
            self._pair.gap_types[1].append(self._pair.sentence_types[0])

    def in_language(self, code: str | None) -> "PieceEncoder":
        """For texts in the language `src_lang`, if the tokenizer has codes for languages."""
        if not (code and has_codes(self._tokenizer)):
            return self
        if code not in self._variants:
            self._variants[code] = PieceEncoder(speaking(self._tokenizer, "src_lang", code))
        return self._variants[code]

    def with_start_token(self) -> "PieceEncoder":
        """Where the tokenizer puts nothing before a text, this puts its start token, or else its
        end-of-text token. If it has neither, nothing changes."""
        start = self._tokenizer.bos_token_id
        if start is None:
            start = self._tokenizer.eos_token_id
        if start is None:
            return self
        started = copy(self)
        started._variants = {}
        started._unstarted = self
        started._single = self._single.starting_with(start)
        started._pair = self._pair.starting_with(start)
        started.prefix = tuple(started._single.gaps[0])
        return started

    def without_start_token(self) -> "PieceEncoder":
        """Undo `with_start_token`."""
        return self._unstarted or self

    def for_targets(self, code: str | None) -> "PieceEncoder":
        """For translations into the language `tgt_lang`. OPUS-MT splits them in another way."""
        tokenizer = self._tokenizer
        if has_codes(tokenizer):
            if code:
                return PieceEncoder(speaking(tokenizer, "tgt_lang", code), target=True)
            return PieceEncoder(tokenizer, target=True) if tokenizer.tgt_lang else self
        if hasattr(tokenizer, "_switch_to_target_mode") and not tokenizer.is_fast:
            return PieceEncoder(tokenizer, target=True)
        return self

    def encode_words(self, words: Sequence[str]) -> tuple[list[int], list[int]]:
        """A sentence's ids, specials included, and bounds: word i is `ids[bounds[i]:bounds[i+1]]`.

        Each word is encoded by itself, so no piece is shared by two words or left to none. A word
        that the tokenizer deletes gets the unknown token.
        """
        ids = list(self.prefix)
        bounds = [len(ids)]
        memo, space = self._first_words, ""
        for word in words:
            pieces = memo.get(word)
            if pieces is None:
                if len(memo) >= _MEMO_SIZE:
                    memo.clear()
                pieces = memo[word] = self._word_pieces(word, space)
            ids += pieces
            bounds.append(len(ids))
            memo, space = self._later_words, self._space
        ids += self.suffix
        return ids, bounds

    def encode_texts(
        self,
        texts: Sequence[str],
        pairs: Sequence[str | None],
        limit: int,
        *,
        keep_end: bool = False,
    ) -> list[Encoded]:
        """Sentences, each with its second one if that isn't None, in at most `limit` pieces.

        The specials are kept and the text is cut on the right, the longer of a pair first. With
        `keep_end`, it is cut on the left.
        """
        firsts = self._backend.batch_pieces(texts)
        seconds = iter(self._backend.batch_pieces([pair for pair in pairs if pair is not None]))
        return [
            self.frame(first, None if pair is None else next(seconds), limit, keep_end=keep_end)
            for first, pair in zip(firsts, pairs, strict=True)
        ]

    def encode_bare(self, text: str) -> list[int]:
        """The pieces, with no special ones."""
        return self._backend.pieces(text)

    def encode_running(self, sentences: Sequence[str]) -> list[list[int]]:
        """Each sentence's pieces as they would be after another's, with no special ones."""
        return self._backend.batch_pieces([self._space + sentence for sentence in sentences])

    @property
    def has_offsets(self) -> bool:
        return isinstance(self._backend, RustBackend)

    def encode_with_offsets(
        self, text: str, *, keeps_spaces: bool = False
    ) -> tuple[list[int], list[tuple[int, int]]]:
        """The pieces, with no special ones, and the range of characters that each stands for. Some
        tokenizers leave a piece's spaces out of that, unless `keeps_spaces`."""
        return self._backend.with_offsets(text, keeps_spaces=keeps_spaces)

    def encode_with_words(self, text: str) -> tuple[list[int], list[int]]:
        """A text's bare pieces, and for each the number of its word, as the tokenizer divides
        them."""
        return self._backend.with_words(text)

    def frame(
        self,
        first: list[int],
        second: list[int] | None,
        limit: int = sys.maxsize,
        *,
        keep_end: bool = False,
    ) -> Encoded:
        """The special pieces around one sentence's pieces, or a pair's."""
        if second is None:
            return self._frame_single(first, limit, keep_end)
        return self._frame_pair(first, second, limit, keep_end)

    def room(self, limit: int, *, pair: bool) -> int:
        """How many of `limit` pieces the special ones leave for text."""
        return self._room(self._pair if pair else self._single, limit)

    def second_start(self, first_length: int) -> int:
        """Where a pair's second sentence begins."""
        return len(self._pair.gaps[0]) + first_length + len(self._pair.gaps[1])

    def _word_pieces(self, word: str, space: str) -> tuple[int, ...]:
        # A deleted word can leave a bare space piece, whether the normalizer drops its characters
        # (SentencePiece) or the vocabulary lacks their bytes (some byte-level BPE).
        if not self._backend.normalize(word).strip(" "):
            return self.unknown
        pieces = self._backend.pieces(space + word)
        return tuple(pieces) if pieces and pieces != self._bare_space else self.unknown

    def _find_space(self) -> str:
        """What to put before a later word, so that alone it splits as it does in a sentence."""
        whole = self._backend.pieces(" ".join(_SAMPLE))
        for space in ("", " "):
            texts = [_SAMPLE[0], *(space + word for word in _SAMPLE[1:])]
            if whole and whole == [piece for text in texts for piece in self._backend.pieces(text)]:
                return space
        raise UserError(
            f"tokenizer {self._name!r} doesn't split a sentence at its spaces, so words can't be "
            "aligned to its pieces; use a WordPiece, byte-level BPE or SentencePiece tokenizer"
        )

    def _find_frame(self, *, pair: bool) -> _Frame:
        text = " ".join(_SAMPLE)
        length = len(self._backend.pieces(text))
        frame = _Frame([[]], [[]], [])
        seen = 0
        for piece, type_id, special in zip(*self._backend.framed(text, twice=pair), strict=True):
            if special:
                frame.gaps[-1].append(piece)
                frame.gap_types[-1].append(type_id)
                continue
            seen += 1
            if seen % length == 0:
                frame.sentence_types.append(type_id)
                frame.gaps.append([])
                frame.gap_types.append([])
        return frame

    def _room(self, frame: _Frame, limit: int) -> int:
        specials = sum(map(len, frame.gaps))
        least = specials + len(frame.sentence_types)
        if limit < least:
            raise UserError(
                f"a limit of {limit} pieces leaves no room for text beside the {specials} special "
                f"tokens of {self._name!r}; raise max_seq_len to at least {least}"
            )
        return limit - specials

    def _frame_single(self, pieces: list[int], limit: int, keep_end: bool) -> Encoded:
        room = self._room(self._single, limit)
        kept = _cut(pieces, room, keep_end)
        ids = [*self.prefix, *kept, *self.suffix] or list(self.unknown[:room])
        return Encoded(ids, None, len(pieces) > room)

    def _frame_pair(
        self, first: list[int], second: list[int], limit: int, keep_end: bool
    ) -> Encoded:
        gaps, gap_types, sentence_types = self._pair
        if not gaps[1]:
            raise UserError(
                f"tokenizer {self._name!r} has neither a separator nor an end-of-text token to "
                "put between the sentences of a pair; use a tokenizer that has one"
            )
        room = self._room(self._pair, limit)
        truncated = len(first) + len(second) > room
        if truncated:
            # Half the room each, the odd piece to the longer, and what one leaves to the other.
            share = (room + (len(first) > len(second))) // 2
            first = _cut(first, max(share, room - len(second)), keep_end)
            second = _cut(second, room - len(first), keep_end)
        ids = [*gaps[0], *first, *gaps[1], *second, *gaps[2]]
        if not self.has_types:
            return Encoded(ids, None, truncated)
        type_ids = gap_types[0] + [sentence_types[0]] * len(first) + gap_types[1]
        type_ids += [sentence_types[1]] * len(second) + gap_types[2]
        return Encoded(ids, type_ids, truncated)


def _cut(pieces: list[int], most: int, keep_end: bool) -> list[int]:
    return pieces[max(len(pieces) - most, 0) :] if keep_end else pieces[:most]
