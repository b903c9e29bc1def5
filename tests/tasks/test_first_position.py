"""No probe reads a decoder's first position unless it is asked to, against plain transformers."""

import json

import numpy as np
import pytest
import torch

import probing
from tests import decoders, tiny
from tests.tasks.test_chats import chat, labelled, vectors

WORDS = [["ab", "c"], ["d", "ef"], ["g", "h"], ["ij", "kl"]]
TAGGED = [tiny.tagged(words, "XY") for words in WORDS]


def states(text):
    """[layers, pieces, width]. A piece is a byte, or `<s>`."""
    return decoders.states(decoders.model(), decoders.tokenizer()(text).input_ids)


def edges(tmp_path, **block):
    path = tiny.write_edges(tmp_path / "tags.json", TAGGED)
    held_out = tiny.write_edges(tmp_path / "val.json", [tiny.tagged(["m", "no"], "XY")])
    return {"t": {"kind": "edge", "train": path, "val": held_out, **block}}


@pytest.mark.parametrize(
    ("block", "written", "first_word"),
    [({}, "<s>ab c", slice(1, 3)), ({"start_token": 0}, "ab c", slice(0, 2))],
)
def test_a_first_word_follows_a_start_token(linear, tmp_path, block, written, first_word):
    found = probing.get_vectors("t", **linear, tasks=edges(tmp_path, **block), layers=[2])
    expected = states(written)[2, first_word].mean(axis=0)
    assert found.layers[2][0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "block", "written", "kept"),
    [
        ("abc", {}, "<s>abc", [1, 2, 3]),
        ("abc", {"pool_over": "all"}, "<s>abc", [0, 1, 2, 3]),
        ("abc", {"start_token": 0}, "abc", [1, 2]),
        ("abc", {"start_token": 0, "pool_over": "all"}, "abc", [0, 1, 2]),
        ("<s>abc", {"special_tokens": "parse"}, "<s>abc", [1, 2, 3]),
        ("<e>abc", {"special_tokens": "parse"}, "<e>abc", [1, 2, 3]),
    ],
)
def test_a_mean_leaves_the_first_position_out(linear, text, block, written, kept):
    found = vectors(linear, labelled("text", [text] * 2), block, pool_type="mean")
    assert found[0] == pytest.approx(states(written)[:, kept].mean(axis=1), abs=1e-4)


def test_a_chat_and_a_tokenizer_with_a_start_token_get_no_second(linear, tmp_path):
    found = vectors(linear, labelled("messages", [chat("a", "b")] * 2), pool_type="mean")
    expected = states("<s>user\na<e>\n<s>assistant\nb<e>\n")[:, 1:].mean(axis=1)
    assert found[0] == pytest.approx(expected, abs=1e-4)
    model = decoders.save("llama", tmp_path / "started", adds_start=True)
    found = vectors(linear, labelled("text", ["ab"] * 2), model=model, pool_type="mean")
    assert found[0] == pytest.approx(states("<s>ab")[:, 1:].mean(axis=1), abs=1e-4)


def test_a_decoders_first_piece_is_refused_as_the_text(linear):
    with pytest.raises(probing.UserError, match=r"seen nothing of the rest; set pool_type"):
        vectors(linear, decoders.statements(2), pool_type="first")


def test_scores_by_piece_are_of_the_pooled_pieces(linear):
    rows = [row | {"messages": chat("so", row.pop("text"))} for row in decoders.statements(24)]
    tasks = tiny.sentences(rows, pool_over="assistant")
    probe = probing.run(**linear, tasks=tasks, layers=[2]).probe()
    new = [chat("why", "no"), chat("how", "yes")]
    assert probe.pieces(new) == [list("no"), list("yes")]
    by_piece = probe.score(new, per_token=True)
    own = states("<s>user\nwhy<e>\n<s>assistant\nno")[2, -2:]
    assert by_piece[0] == pytest.approx(own @ probe.weight.T + probe.bias, abs=1e-3)
    means = np.stack([scores.mean(axis=0) for scores in by_piece])
    assert means == pytest.approx(probe.score(new), abs=1e-3)
    assert probe.pieces(["no"]) == [list("no")]


def test_a_words_neighbour_is_never_the_start_token(llama, tmp_path):
    edges(tmp_path)
    block = "t { kind = edge, train = tags.json, val = val.json, edgeprobe_cnn_context = 1 }"
    task, probe, encoder = tiny.task_and_probe(llama, tmp_path, "t", block)
    rows = np.arange(2)
    batch = task.batch(task.splits["train"], rows)
    ((name, hidden),) = encoder(batch, probe.view.sites).items()
    huge = hidden.index_fill(1, torch.tensor([0]), 1e4)
    logits = [probe(batch | {name: each}, None)["logits"] for each in (hidden, huge)]
    torch.testing.assert_close(*logits)
    layout = task.lay_out(task.splits["train"], rows)
    assert layout.positions[layout.batch["attention_mask"].numpy()].min() == 1


def test_a_probe_remembers_that_it_had_no_start_token(linear, tmp_path):
    keywords = linear | {"tasks": edges(tmp_path), "layers": [2]}
    trained = probing.run(**keywords, start_token=0, run_name="a")
    probe = trained.probe()
    expected = states("m")[2] @ probe.weight.T + probe.bias
    assert probe.score(["m"]) == pytest.approx(expected, abs=1e-3)
    only_scoring = {"load_eval_checkpoint": trained.folder, "do_target_task_training": 0}
    scored = probing.run(**keywords, **only_scoring, write_preds="val")
    (line,) = (scored.folder / "t_val.json").read_text().splitlines()
    probabilities = [target["preds"]["proba"] for target in json.loads(line)["targets"]]
    spans = [[(0, 1), (1, 2)]]
    assert probabilities == pytest.approx(probe.predict_proba(["m no"], spans), abs=1e-4)
    with pytest.raises(probing.UserError, match="trained with start_token = False"):
        probing.run(**keywords, **only_scoring, start_token=1)
    with pytest.raises(probing.UserError, match="start_token was false and is now true"):
        probing.run(**keywords, run_name="a")
