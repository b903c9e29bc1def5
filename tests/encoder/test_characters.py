"""Each piece's characters, against where the test itself put them."""

from types import SimpleNamespace

import pytest
import transformers as hf

from probing.data.records import SentenceRecord
from probing.encoder.characters import decoded
from probing.encoder.pieces import PieceEncoder
from probing.probes.settings import SentenceSettings
from probing.tasks.prompts import Prompts
from tests import decoders, tiny

WRITTEN = "Łódź 東京 🙂"


def located(tokenizer, record, causal=True, **settings):
    windows = SimpleNamespace(causal=causal, limit=lambda _: 999)
    pieces = PieceEncoder(tokenizer).with_start_token()
    encoder = SimpleNamespace(tokenizer=tokenizer, pieces=pieces, windows=windows)
    prompts = Prompts(SentenceSettings(**settings), encoder, "mean", strips=True, locates=True)
    return prompts.located(next(prompts.encode([record])))


def by_byte(text, origin):
    return [(i, i + 1) for i, letter in enumerate(text, origin) for _ in letter.encode()]


def test_offsets_count_what_strip_drops_and_not_what_a_template_adds():
    record = SentenceRecord(f" \n{WRITTEN} ", "a", "")
    pieces = located(decoders.tokenizer(), record, template="Ö: {text}?")
    assert "".join(piece.text for piece in pieces) == f"Ö: {WRITTEN}?"
    assert [piece[3:] for piece in pieces[4:-1]] == by_byte(WRITTEN, 2)
    assert {piece.message for piece in [*pieces[:4], pieces[-1]]} == {None}
    assert [piece.position for piece in pieces] == list(range(1, len(pieces) + 1))


def test_a_pairs_pieces_keep_their_case_and_unknown_letters():
    record = SentenceRecord("The\u0301 東", "a", "", pair=" Cats")
    assert [(p.text, *p[2:]) for p in located(tiny.tokenizer(), record, causal=False)] == [
        *(("[CLS]", None, None, None), ("The\u0301", 0, 0, 4), ("東", 0, 5, 6)),
        *(("[SEP]", None, None, None), ("Cat", 1, 1, 4), ("s", 1, 4, 5)),
        ("[SEP]", None, None, None),
    ]


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_chats_offsets_are_within_each_message(in_parts):
    reply = [{"type": "text", "text": text} for text in ("  Łódź", " 東京 🙂\n")]
    turns = [WRITTEN, "né", "x", reply if in_parts else f"  {WRITTEN}\n"]
    roles = ["user", "assistant"] * 2
    chat = tuple({"role": r, "content": c} for r, c in zip(roles, turns, strict=True))
    record = SentenceRecord("", "a", "", messages=chat)
    pieces = located(decoders.tokenizer(), record, pool_over="assistant")
    assert "".join(piece.text for piece in pieces) == f"né{WRITTEN}"
    assert [piece[3:] for piece in pieces] == by_byte("né", 0) + by_byte(WRITTEN, 2)
    assert [piece.message for piece in pieces] == [1] * 3 + [3] * len(WRITTEN.encode())


def test_a_template_that_rewrites_a_message_shifts_no_offset():
    tokenizer = decoders.tokenizer()
    tokenizer.chat_template = decoders.TEMPLATE.replace("trim", "replace('\\r\\n', '\\n')")
    record = SentenceRecord("", "a", "", messages=({"role": "user", "content": "a\r\nb\r\nc"},))
    pieces = located(tokenizer, record, pool_over="user")
    assert [(p.text, p.start) for p in pieces[::2]] == [("a", 0), ("b", 3), ("c", 6)]


@pytest.mark.parametrize("make", [decoders.tokenizer, hf.ByT5Tokenizer])
def test_pieces_without_offsets_spell_their_text(make):
    tokenizer = make()
    ids = tokenizer.encode(WRITTEN, add_special_tokens=False)
    wanted = [text for x in WRITTEN for text in [""] * (len(x.encode()) - 1) + [x]]
    assert decoded(ids, tokenizer.decode) == wanted
