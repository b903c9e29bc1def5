"""Chats for the benchmarks: questions with two replies each, of words that are one piece each."""

import json
import random
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from probing.core.ragged import common_length

_WORDS = """the a of and to in it was for on with as at by from house river stone light night old
new red cold small runs takes finds makes sees quickly never often children windows water city
book table road field music story paper market garden winter summer morning friend question"""
WORDS = _WORDS.split()
OPENING = ["please", "answer", "this", "short", "question", "as", "well", "as", "you", "can"]
VERDICTS = ("yes", "no")
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}<e>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
"""For a tokenizer that has none."""
_REPLY_WORDS = 8

Chat = dict[str, Any]


def chats(count: int, system_words: int = 0, question_words: int = 18) -> list[Chat]:
    """Without `system_words` they have no system prompt, so the template's own is used. On SmolLM2
    a chat then has about 68 pieces, of which a third are in the tree."""
    generator = random.Random(0)
    prompt = generator.choices(WORDS, k=system_words)
    system = [_message("system", prompt)] if prompt else []
    rows = []
    for _ in range(count // len(VERDICTS)):
        length = question_words + generator.randint(-6, 6)
        question = _message("user", OPENING + generator.choices(WORDS, k=length))
        for verdict in VERDICTS:
            words = generator.choices(WORDS, k=_REPLY_WORDS - 1)
            words.insert(generator.randrange(_REPLY_WORDS), verdict)
            messages = [*system, question, _message("assistant", words)]
            rows.append({"messages": messages, "label": verdict})
    return rows


def write_task(rows: Sequence[Chat], folder: Path) -> dict[str, str]:
    """Its block. A third of the questions are for validation."""
    cut = len(rows) // 3 // len(VERDICTS) * len(VERDICTS)
    task = {"kind": "sentence"}
    for split, its_rows in ("train", rows[cut:]), ("val", rows[:cut]):
        path = folder / f"chats-{split}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in its_rows), encoding="utf-8")
        task[split] = str(path)
    return task


def encodings_of(tokenizer: Any, rows: Sequence[Chat]) -> list[Any]:
    texts = tokenizer.apply_chat_template([row["messages"] for row in rows], tokenize=False)
    return tokenizer(texts, add_special_tokens=False).encodings


def pieces_in_tree(encodings: Sequence[Any]) -> int:
    """With each shared beginning counted once."""
    texts = sorted(encoding.ids for encoding in encodings)
    shared = sum(common_length(before, text) for before, text in pairwise(texts))
    return sum(map(len, texts)) - shared


def _message(role: str, words: Sequence[str]) -> dict[str, str]:
    return {"role": role, "content": " ".join(words)}
