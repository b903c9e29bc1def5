"""Chats, templates, the pooled pieces, and tables in memory, against plain transformers."""

import numpy as np
import pandas as pd
import pytest
import transformers as hf

import probing
from tests import decoders, tiny
from tests.data.examples import read


def chat(*contents, system=None):
    turns = [{"role": ("user", "assistant")[i % 2], "content": x} for i, x in enumerate(contents)]
    return [{"role": "system", "content": system}] * bool(system) + turns


CHATS = [
    chat("Is it so?", "Yes", "Yes", "Is it so?", system="Yes"),
    chat("helpful", "assistant"),
    chat("Déjà vu?", "Naturally, é.", "And then"),
]


def labelled(column, values):
    return [{column: value, "label": "ab"[i % 2]} for i, value in enumerate(values)]


def vectors(linear, rows, block=(), **settings):
    tasks = tiny.sentences(rows, val=rows, **dict(block))
    found = probing.get_vectors("t", **linear | settings, tasks=tasks)
    return np.stack([*found.layers.values()], axis=1)


@pytest.mark.parametrize("role", ["user", "assistant"])
@pytest.mark.parametrize("name", [None, "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_role_is_the_pieces_of_its_messages(linear, role, name):
    name = name or linear["model"]
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    network, expected = hf.AutoModel.from_pretrained(name, dtype="float32"), []
    for messages in CHATS:
        asks = messages[-1]["role"] == "user"
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=asks)
        encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        inside = set()
        for i, message in enumerate(messages):  # it is the last thing that its turn adds
            so_far = tokenizer.apply_chat_template(messages[: i + 1], tokenize=False)
            start = so_far.rindex(message["content"])
            inside |= (
                {*range(start, start + len(message["content"]))}
                if message["role"] == role
                else set()
            )
        kept = [bool(inside & {*range(*offsets)}) for offsets in encoded.offset_mapping]
        expected.append(decoders.states(network, encoded.input_ids)[:, kept].mean(axis=1))
    found = vectors(linear, labelled("messages", CHATS), model=name, pool_over=role)
    errors = np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.max() < 1e-4


@pytest.mark.parametrize(
    ("text", "block", "written", "kept"),
    [
        (" ab ", {"template": "Q {text}?"}, "<s>Q ab?", [5]),
        (" ab ", {"strip": 0}, "<s> ab ", [4]),
        ("<s>ab<e>", {"special_tokens": "parse"}, "<s>ab<e>", [3]),
        ("<s>ab<e>", {"special_tokens": "parse", "pool_over": "content"}, "<s>ab<e>", [1, 2]),
        ("abc", {"pool_over": "content"}, "<s>abc", [1, 2, 3]),
        (
            " abcd",
            {"pool_over": "span", "span_column": "at", "template": "Q{text}"},
            "<s>Qabcd",
            [3, 4],
        ),
    ],
)
def test_the_pieces_that_are_pooled(linear, text, block, written, kept):
    rows = [row | {"at": [2, 4]} for row in labelled("text", [text] * 2)]
    states = decoders.states(decoders.model(), decoders.tokenizer()(written).input_ids)
    assert vectors(linear, rows, block)[0] == pytest.approx(states[:, kept].mean(axis=1), abs=1e-4)


def test_a_special_token_in_a_message_stays_text(linear):
    rows, tokenizer = labelled("messages", [chat("a<e>b", "c")] * 2), decoders.tokenizer()
    parts = "<s>user\na<", "e>b<e>\n<s>assistant\nc<e>\n"
    states = decoders.states(decoders.model(), [i for x in parts for i in tokenizer(x).input_ids])
    assert vectors(linear, rows)[0] == pytest.approx(states[:, -1], abs=1e-4)
    tasks = tiny.sentences(rows, val=rows, overlap="keep")
    notices = probing.run(**linear, tasks=tasks).tasks["t"]["notices"]
    assert any("<e>, which is read as plain text" in notice for notice in notices)


@pytest.mark.parametrize("over", ["all", "assistant"])
def test_a_long_chat_is_not_cut_where_it_is_read(linear, over):
    rows = labelled("messages", [chat("a", "b" * 300)] * 2)
    with pytest.raises(probing.UserError, match="over the limit of 256"):
        vectors(linear, rows, pool_over=over)
    assert vectors(linear, rows, pool_over="user").shape == (2, 4, 32)


def test_every_kind_of_table_gives_the_same_vectors(linear, tmp_path):
    rows = labelled("messages", CHATS)
    frame = pd.DataFrame(rows, index=[7, 3, 5])
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "a.csv")
    expected = vectors(linear, rows)
    for table in frame, pd.read_parquet(tmp_path / "a.parquet"), "a.parquet", "a.jsonl", "a.csv":
        assert np.array_equal(vectors(linear, table), expected)


def test_all_holds_nothing_out_and_numbers_the_rows(linear):
    rows = [row | {"topic": i % 3} for i, row in enumerate(decoders.statements(30))]
    tasks = tiny.sentences(rows, where={"topic": [0, 2]})
    found = probing.get_vectors("t", "all", **linear, tasks=tasks, layers=[-1])
    assert list(found.layers) == [3]
    assert found.rows.tolist() == [i for i in range(30) if i % 3 != 1]
    assert found.labels.tolist() == [rows[i]["label"] for i in found.rows]


def test_attention_finds_the_one_piece_that_tells(linear):
    rows = [row | {"text": row["text"] * 3} for row in decoders.statements(200)]
    results = probing.run(**linear, tasks=tiny.sentences(rows), pool_type="attn", layers=[0])
    assert tiny.scores(results, metric="accuracy")[0] > 0.9
    probe = probing.load_probe(results.folder, "t", cuda=-1)
    assert probe.predict(["qrs B tuv", "qrs A tuv"]) == ["yes", "no"]
    with pytest.raises(probing.UserError, match="no single direction"):
        _ = probe.weight


def test_results_display_in_a_notebook_with_text_as_text(linear):
    results = probing.run(**linear, tasks=tiny.sentences(decoders.statements(40)), run_name="<b>")
    shown = results._repr_html_()
    assert f"{tiny.scores(results, metric='accuracy')['top']:.4f}</td>" in shown
    assert "<b>" not in shown


def test_a_misspelt_role_and_a_broken_chat_are_refused(tmp_path):
    with pytest.raises(probing.UserError, match="role is 'Assistant'"):
        line = '{"messages": [{"role": "Assistant", "content": "Yes."}], "label": 1}'
        read(tmp_path, line, "sentence", name="a.jsonl")
    table = "messages\tlabel\nHello\ta\n**[{'role': 'user', 'content': 'Hi'}]**\tb\n"
    with pytest.raises(probing.UserError, match=r"a\.tsv:3: .* like a chat"):
        read(tmp_path, table, "sentence", name="a.tsv")
