"""What a layer adds, which features carry a label, and scores on parts of the data."""

import numpy as np
import pytest
import torch
import transformers as hf

import probing
from tests import decoders, tiny
from tests.tasks.test_structural import write_trees


def tagged_task(tmp_path, tag, words=30):
    """Sentences of random words. `tag` labels a word by its number and that of the one before."""
    random = np.random.default_rng(0)
    for name, count in ("a", 400), ("b", 150):
        drawn = random.integers(words, size=(count, 3)).tolist()
        records = [
            tiny.tagged([f"w{n}" for n in row], list(map(tag, row, [0, *row]))) for row in drawn
        ]
        tiny.write_edges(tmp_path / f"{name}.json", records)
    return {"t": {"kind": "edge", "train": "a.json", "val": "b.json"}}


@pytest.mark.parametrize("needs_context", [False, True])
def test_conditional_bits_are_what_layer_0_lacks(linear, tmp_path, needs_context):
    tasks = tagged_task(
        tmp_path, lambda own, before: "ab"[(before if needs_context else own) % 2], 6
    )
    results = probing.run(**linear, tasks=tasks, layers="all", analyses=["conditional"])
    bits = tiny.scores(results, "val", "conditional", "conditional_bits")
    assert bits.pop(0) == pytest.approx(0, abs=0.01)
    if needs_context:
        assert max(bits.values()) > 0.2
    else:
        assert list(bits.values()) == pytest.approx([0] * 3, abs=0.01)


def test_a_property_planted_in_five_features_is_found_there(linear, tmp_path):
    torch.manual_seed(0)
    network, planted = hf.LlamaModel(tiny.CONFIGS["llama"]()), [3, 8, 9, 20, 31]
    table = network.embed_tokens.weight.data.normal_()
    for number in range(0, 300, 2):
        table[tiny.VOCABULARY.index(f"w{number}"), planted] += 2
    tasks = tagged_task(tmp_path, lambda own, _: "ab"[own % 2], 300)
    given = linear | {"model": network, "tokenizer": tiny.tokenizer()}
    results = probing.run(**given, tasks=tasks, layers=[0], analyses=["ranking"])
    top, random = ({r["k"]: r for r in tiny.rows(results, name)} for name in ("top_k", "random_k"))
    assert list(top) == list(random) == [1, 2, 4, 8, 16]
    assert sorted(top[8]["features"][:5]) == planted
    assert top[4]["metrics"]["f1"] > 0.93 > random[4]["metrics"]["f1"]


def test_breakdowns_are_the_scores_of_their_bins(linear):
    train = decoders.statements(80)
    val = [r | {"topic": "xy"[i % 3 == 0]} for i, r in enumerate(decoders.statements(90, seed=1))]
    results = probing.run(
        **linear, tasks=tiny.sentences(train, val=val), breakdowns=["topic", "length"]
    )
    said = probing.load_probe(results.folder, "t", cuda=-1).predict([row["text"] for row in val])
    right = np.array(said) == [row["label"] for row in val]
    found = tiny.rows(results)[0]["breakdowns"]
    assert [(each["bin"], each["n"]) for each in found["length"]] == [("1-5", 90)]
    assert [each["bin"] for each in found["topic"]] == ["x", "y"]
    for each in found["topic"]:
        expected = right[[row["topic"] == each["bin"] for row in val]].mean()
        assert each["interval"][0] <= each["metrics"]["accuracy"] == pytest.approx(expected)


@pytest.mark.parametrize("folds", [None, 3])
def test_groups_of_lemmas_are_never_seen_in_training(linear, bert, tmp_path, folds):
    drawn = np.random.default_rng(0).integers(60, size=(200, 4)).tolist()
    tags = ["NOUN", "VERB", "ADJ"]
    trees = [([f"w{n}" for n in row], [0, 1, 2, 2], [tags[n % 3] for n in row]) for row in drawn]
    write_trees(tmp_path / "a.conllu", trees)
    block = {"kind": "edge", "annotation": "upos", "train": "a.conllu", "group_column": "lemma"}
    block |= {"where": {"upos": tags[:2]}, "breakdowns": ["frequency"], "folds": folds}
    results = probing.run(**linear | {"model": bert}, tasks={"t": block}, analyses=["baselines"])
    (row,) = tiny.rows(results)
    assert results.tasks["t"]["labels"] == tags[:2]
    assert [(each["bin"], each["n"]) for each in row["breakdowns"]["frequency"]] == [
        ("0", row["n"])
    ]
    assert tiny.scores(results, "val", "word_majority") == tiny.scores(results, "val", "majority")
    assert not folds or row["n"] == sum(n % 3 < 2 for each in drawn for n in each)


def test_depth_is_a_real_annotation(linear, bert, tmp_path):
    write_trees(tmp_path / "a.conllu", [(["cat", "dog", "run"], [2, 3, 0], ["X"] * 3)])
    block = {"kind": "edge", "annotation": "depth", "train": "a.conllu", "val": "a.conllu"}
    found = probing.get_vectors("t", **linear | {"model": bert}, tasks={"t": block})
    assert found.labels.tolist() == [2, 1, 0]
