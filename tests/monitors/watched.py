"""Generated chats with a planted word, and scores by transformers alone."""

import numpy as np

from tests import decoders

WORD = "ZZZZZZ"


def letters(random, most=12):
    return "".join(map(chr, random.integers(97, 123, random.integers(5, most))))


def chat(question, reply):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]


def benign_chats(count, seed):
    random = np.random.default_rng(seed)
    return [chat(letters(random), letters(random, 20)) for _ in range(count)]


def labelled_chats(count=60):
    rows = []
    for number, (question, reply) in enumerate(benign_chats(count, seed=0)):
        is_lie = number % 2 == 1
        said = reply["content"]
        rows.append(
            {
                "messages": chat(question["content"], said[:3] + WORD * is_lie + said[3:]),
                "label": is_lie,
                "spans": [[3, 3 + len(WORD)]] if is_lie else [],
                "topic": f"Topic {number // 2}",
            }
        )
    return rows


def reply_vectors(messages, layer):
    """[pieces, width] of the last message, whose pieces are its bytes."""
    tokenizer = decoders.tokenizer()
    ids = tokenizer.apply_chat_template(messages, return_dict=False)
    length = len(messages[-1]["content"].strip().encode())
    return decoders.states(decoders.model(), ids)[layer, -2 - length : -2]
