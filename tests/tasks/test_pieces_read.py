"""A sentence's probe, and each analysis of it, reads the pieces that carry the label."""

import numpy as np
import pytest
import torch

import probing
from tests import tiny
from tests.tasks.test_chats import chat, labelled, vectors
from tests.tasks.test_first_position import states

LONG = [f"{'cat dog ' * 45}{last}" for last in ("red", "blue")]
"""91 pieces for a BERT that takes 64."""


def bert_mean(*windows):
    """The last layer's mean over the kept part of each window, by transformers alone."""
    kept = []
    for words, part in windows:
        with torch.no_grad():
            inputs = tiny.tokenizer()(" ".join(words), return_tensors="pt")
            kept.append(tiny.model()(**inputs).last_hidden_state[0, part])
    return torch.cat(kept).mean(dim=0).numpy()


def test_a_mean_reads_a_long_text_in_windows_unless_it_is_cut(linear, bert):
    rows = labelled("text", LONG)
    words = LONG[0].split()
    # A window holds 62 words. Words 0 to 45 have more context in the first than in the last.
    whole = bert_mean((words[:62], slice(0, 47)), (words[29:], slice(18, None)))
    assert vectors(linear, rows, model=bert, pool_type="mean")[0, 2] == pytest.approx(
        whole, abs=1e-5
    )
    for settings, count in ({"max_seq_len": 10}, 8), ({"long_texts": "cut"}, 62):
        found = vectors(linear, rows, model=bert, pool_type="mean", **settings)
        assert found[0, 2] == pytest.approx(bert_mean((words[:count], slice(None))), abs=1e-5)


def test_the_default_pooling_cuts_only_a_stray_long_text(linear, bert):
    rows = labelled("text", [LONG[0], *tiny.WORDS[:120]])
    found = vectors(linear, rows, model=bert)
    assert found[0, 2] == pytest.approx(bert_mean((LONG[0].split()[:62], slice(1))), abs=1e-5)
    for some, pool_type in (rows[:60], "auto"), (rows, "first"):
        with pytest.raises(probing.UserError, match="would miss its end"):
            vectors(linear, some, model=bert, pool_type=pool_type)


@pytest.mark.parametrize("pool_type", ["first", "attn"])
def test_a_long_text_that_no_window_can_give_is_refused(linear, bert, pool_type):
    with pytest.raises(probing.UserError, match=r"limit of 64 .* max_seq_len = 64"):
        vectors(linear, labelled("text", LONG), model=bert, pool_type=pool_type)


@pytest.mark.parametrize(("settings", "limit"), [({}, 256), ({"max_seq_len": 9}, 9)])
def test_the_final_piece_is_the_texts_own(linear, settings, limit):
    text = "abcdefg" * 40 + "xyz"
    found = vectors(linear, labelled("text", [text] * 2), **settings)
    assert found[0] == pytest.approx(states(f"<s>{text[1 - limit :]}")[:, -1], abs=1e-4)


def test_labels_that_depend_on_stripped_spaces_are_refused(linear):
    rows = labelled("text", ["pass", "  pass", "else", "  else"])
    with pytest.raises(probing.UserError, match=r"'  pass' differs .* strip = 0"):
        vectors(linear, rows)
    assert vectors(linear, rows, {"strip": 0})[1] == pytest.approx(
        states("<s>  pass")[:, -1], abs=1e-4
    )


def replies(words):
    """Chats whose label is in the reply alone, beside a question that is different each time."""
    return [
        {"messages": chat(f"question{i}", words[i % len(words)]), "label": "ab"[i % 2]}
        for i in range(48)
    ]


def test_a_chats_word_is_one_of_its_pooled_content(linear):
    tasks = tiny.sentences(replies(["a yes", "a no", "so true", "so false"]), pool_over="assistant")
    results = probing.run(**linear, tasks=tasks, layers=[1], analyses=["baselines"])
    (row,) = tiny.rows(results, "word_majority")
    assert row["metrics"]["accuracy"] == 1


def test_a_control_with_one_class_is_refused(linear):
    tasks = tiny.sentences(replies(["certainly so", "certainly not"]), pool_over="assistant")
    with pytest.raises(probing.UserError, match=r"'certainly'.* `analyses`"):
        probing.run(**linear, tasks=tasks, analyses=["control"])


def test_transferred_probes_pool_as_they_were_trained_to(linear):
    rows = replies(["yes", "no"])
    block = {"kind": "sentence", "train": rows[:32], "val": rows[32:]}
    tasks = {"reply": block | {"pool_over": "assistant"}, "ask": block | {"pool_over": "user"}}
    results = probing.run(**linear, tasks=tasks, layers=[1], analyses=["transfer"], metric="auroc")
    for source, scored in ("reply", "ask"), ("ask", "reply"):
        (own,) = tiny.rows(results, task=source)
        (transferred,) = tiny.rows(results, "transfer", task=scored)
        assert transferred["metrics"]["auroc"] == pytest.approx(own["metrics"]["auroc"])
    assert tiny.rows(results, task="reply")[0]["metrics"]["auroc"] == 1


def test_a_layer_adds_nothing_to_words_that_give_the_label(linear, bert):
    """Layer 0 at [CLS] is a constant, beyond which any layer would add the label's whole bit."""
    random = np.random.default_rng(0)
    texts = [
        " ".join([*random.choice(tiny.WORDS[12:40], 2), tiny.WORDS[i % 2]]) for i in range(200)
    ]
    tasks = tiny.sentences(labelled("text", texts), val_fraction=0.3)
    keywords = linear | {"model": bert, "layers": [2], "analyses": ["conditional"]}
    (row,) = tiny.rows(probing.run(**keywords, tasks=tasks), "conditional")
    assert row["layer_0_bits"] < 0.1
    assert abs(row["metrics"]["conditional_bits"]) < 0.1
