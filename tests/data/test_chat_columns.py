"""A chat that a table divides among its columns is read whole, or refused."""

import pandas as pd
import pytest

from probing.errors import UserError
from tests.data.test_corpus import corpus

RULE = {"role": "system", "content": "Be brief"}
ASKS = {"role": "user", "content": "Tea?"}
YES = {"role": "assistant", "content": "Yes"}
NO = {"role": "assistant", "content": "No"}
REPLIES = {"good": "chosen", "bad": "rejected"}


@pytest.fixture(params=["a.jsonl", "a.csv"])
def read(request, tmp_path):
    def records(row, kind="sentence", **block):
        frame = pd.DataFrame([row])
        frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
        frame.to_csv(tmp_path / "a.csv", index=False)
        return list(corpus(tmp_path, kind, val=request.param, **block).read("val"))

    return records


def after(*columns):
    return {label: [*columns, column] for label, column in REPLIES.items()}


@pytest.mark.parametrize("other", ["completion", "conversations"])
def test_a_second_column_of_messages_is_not_passed_over(read, other):
    row = {"messages": [ASKS], other: [YES], "label": "a"}
    with pytest.raises(UserError, match=f"'{other}'] left unread.*several"):
        read(row)
    assert read(row, messages_column=["messages", other])[0].messages == (ASKS, YES)


def test_columns_that_repeat_some_of_the_chat_need_no_key(read):
    row = {"messages": [ASKS, YES], "opening": [ASKS], "question": "Tea?", "label": "a"}
    assert read(row)[0].messages == (ASKS, YES)
    assert read(row | {"author": [{"role": "editor"}]})[0].messages == (ASKS, YES)


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": [ASKS], "chosen": [YES], "rejected": [NO]},
        {"prompt": "Tea?", "chosen": [YES], "rejected": [NO]},
        {"prompt": [ASKS], "chosen": "Yes", "rejected": "No"},
        {"conversations": [ASKS], "chosen": YES, "rejected": NO},
    ],
)
def test_replies_are_read_after_what_they_reply_to(read, row):
    first = next(iter(row))
    with pytest.raises(UserError, match=rf"set bad = \[{first}, rejected\]"):
        read(row, text_column=REPLIES)
    chats = {record.label: record.messages for record in read(row, text_column=after(first))}
    assert chats == {"good": (ASKS, YES), "bad": (ASKS, NO)}


@pytest.mark.parametrize("prompt", [[RULE, ASKS], "Tea?"])
def test_a_prompt_is_not_read_twice(read, prompt):
    row = {"prompt": prompt, "chosen": [RULE, ASKS, YES], "rejected": [RULE, ASKS, NO]}
    with pytest.raises(UserError, match="'rejected' already holds the message in 'prompt'"):
        read(row, text_column=after("prompt"))
    assert read(row, text_column=REPLIES)[0].messages == (RULE, ASKS, NO)


def test_a_plain_text_takes_its_role_from_its_column(read):
    row = {"system": "Be brief", "q": " Tea?", "response": "Yes", "label": "a"}
    columns = ["system", "q", "response"]
    with pytest.raises(UserError, match=r'roles \{ "q" = user \}'):
        read(row, messages_column=columns)
    keys = {"messages_column": columns, "roles": {"q": "user"}}
    assert read(row, **keys)[0].messages == (RULE, ASKS, YES)
    assert read(row | {"system": ""}, **keys)[0].messages == (ASKS, YES)
    for broken in "", '[{"role": "assistant", "content": "Ye':
        with pytest.raises(UserError, match=r"response is|has no text"):
            read(row | {"response": broken}, **keys)


def test_a_chat_beside_a_minimal_pair_is_not_passed_over(read):
    row = {"conversations": [ASKS], "chosen": "Yes", "rejected": "No"}
    keys = {"good_column": "chosen", "bad_column": "rejected"}
    with pytest.raises(UserError, match=r"may follow.*conversations"):
        read(row, "pairs", **keys)
    assert read(row, "pairs", prompt_column="conversations", **keys)[0].prompt == (ASKS,)
