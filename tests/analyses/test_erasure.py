"""Erasure, against the authors' library, a plain script, and a model whose workings are known."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as hf
from concept_erasure import LeaceEraser
from sklearn.linear_model import LogisticRegression

import probing
from tests import decoders, tiny

PAIRS = [{"good": f"{x}A {x}b", "bad": f"{x}A {y}"} for x in "abcdef" for y in ("g", "hi", "ac")]


@pytest.fixture
def erasing(linear, tmp_path):
    """Keywords for a task on words, whose label is decided by their last letter."""
    texts = [row["text"].split() for row in decoders.statements(120)]
    records = [tiny.tagged(words, ["NVA"[ord(w[-1]) % 3] for w in words]) for words in texts]
    tiny.write_edges(tmp_path / "a.json", records)
    tiny.write_edges(tmp_path / "b.json", records[:20])
    tasks = {"t": {"kind": "edge", "train": "a.json", "val": "b.json"}}
    tasks["agree"] = {"kind": "pairs", "val": PAIRS, "good_column": "good", "bad_column": "bad"}
    return linear | {
        "tasks": tasks,
        "target_tasks": ["t"],
        "layers": "all",
        "analyses": ["erasure"],
    }


def test_the_eraser_is_leace(erasing):
    results, vectors = probing.run(**erasing), probing.get_vectors("t", **erasing)
    labels = torch.tensor(vectors.labels[:, None] == np.array(["N", "V", "A"])).double()
    for layer, x in vectors.layers.items():
        x = x.astype(np.float64)
        plain = {"shrinkage": False, "constrain_cov_trace": False, "svd_tol": 1e-8}
        expected = LeaceEraser.fit(torch.tensor(x), labels, **plain)(torch.tensor(x)).numpy()
        erased = probing.load_eraser(results.folder, "t", layer)(x)
        assert erased == pytest.approx(expected, abs=1e-6)
        for label in "NVA":
            assert erased[vectors.labels == label].mean(axis=0) == pytest.approx(
                x.mean(axis=0), abs=1e-6
            )
        fresh = LogisticRegression(tol=1e-8).fit(erased, vectors.labels)
        assert np.ptp(fresh.predict_proba(erased), axis=0).max() < 1e-3
    assert max(tiny.scores(results, condition="guarded").values()) < 0.55 < tiny.scores(results)[0]


@pytest.mark.parametrize("family", ["llama", "bloom"])
@pytest.mark.parametrize("site", ["residual", "mlp"])
def test_behaviour_is_the_users_own_models_under_the_eraser(erasing, tmp_path, family, site):
    folder = decoders.save(family, tmp_path / "model")
    results = probing.run(**erasing | {"model": folder}, behaviours=["agree", "lm"], sites=[site])
    network, tokenizer = decoders.model(family), decoders.tokenizer()

    @torch.no_grad()
    def nats(text, start=()):
        ids = torch.tensor([[*start, *tokenizer(text).input_ids]])
        return float(network(ids, labels=ids).loss) * (ids.shape[1] - 1)

    def behaviour():
        texts = [row["text"] for row in decoders.statements(120)[:20]]
        accuracy = np.mean([nats(pair["good"], [0]) < nats(pair["bad"], [0]) for pair in PAIRS])
        return pytest.approx([accuracy, sum(map(nats, texts)) / (20 * 8) / math.log(2)], abs=1e-4)

    def found(condition, layer):
        return [row["metrics"][row["metric"]] for row in tiny.rows(results, condition, layer=layer)]

    assert found("untouched", "top") == behaviour()
    for layer in range(site != "residual", 4):
        with probing.load_eraser(results.folder, "t", layer, site=site).applied(network):
            assert found("erased", layer) == behaviour()
    assert 'class="erasure-agree' in (results.folder / "report.html").read_text()


def test_a_masked_models_loss_is_its_own_with_the_same_masks_at_each_layer(linear, tmp_path):
    """Texts this short have one mask each. Where they fell is found from the untouched loss."""
    torch.manual_seed(0)
    config, tokenizer = tiny.CONFIGS["bert"](), tiny.tokenizer()
    config.initializer_range = 0.3
    network = hf.BertForMaskedLM(config).eval()
    texts = np.random.default_rng(0).choice(tiny.WORDS, (60, 4)).tolist()
    records = [tiny.tagged(words, ["NVA"[ord(w[-1]) % 3] for w in words]) for words in texts]
    task = {"kind": "edge", "train": tiny.write_edges(tmp_path / "a.json", records[2:])}
    task["val"] = tiny.write_edges(tmp_path / "b.json", records[:2])
    results = probing.run(
        **linear | {"model": network, "tokenizer": tokenizer},
        **{"tasks": {"t": task}, "layers": "all", "analyses": ["erasure"]},
    )

    @torch.no_grad()
    def bits(places):
        ids = torch.tensor(tokenizer(texts[:2], is_split_into_words=True).input_ids)
        hidden = torch.arange(6) == torch.tensor(places)[:, None]
        given, labels = ids.masked_fill(hidden, tokenizer.mask_token_id), ids.where(hidden, -100)
        return pytest.approx(float(network(given, labels=labels).loss) / math.log(2), abs=1e-4)

    def found(condition, layer):
        (row,) = tiny.rows(results, condition, layer=layer)
        return row["metrics"]["loss_bits"]

    choices = itertools.product(range(1, 5), repeat=2)
    (places,) = (each for each in choices if found("untouched", "top") == bits(each))
    for layer in range(3):
        assert found("erased", layer) != bits(places)
        with probing.load_eraser(results.folder, "t", layer).applied(network):
            assert found("erased", layer) == bits(places)


def test_a_property_that_is_used_is_told_from_one_that_is_only_there(linear, tmp_path):
    """A letter has a number and a colour, and the head predicts s or p from the number alone."""
    network, tokenizer, letters = (
        decoders.model(),
        decoders.tokenizer(),
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ",
    )
    ids, (s, p) = tokenizer(letters).input_ids, tokenizer("sp").input_ids
    with torch.no_grad():
        table = network.model.embed_tokens.weight
        table[ids] = table[ids[::4]].repeat_interleave(4, dim=0) + 0.01 * torch.randn(36, 32)
        table[ids, :2] = torch.tensor([[1.0, 1], [-1, 1], [1, -1], [-1, -1]] * 9)
        table[ids, :2] += 0.05 * torch.randn(36, 2)
        for block in network.model.layers:
            block.self_attn.o_proj.weight[:] = block.mlp.down_proj.weight[:] = 0
        network.lm_head.weight[:] = 0
        network.lm_head.weight[[s, p], 0] = torch.tensor([1.0, -1])
    pairs = [
        {"sentence_good": x + "sp"[i % 2], "sentence_bad": x + "ps"[i % 2]}
        for i, x in enumerate(letters)
    ]
    tasks = {"agree": {"kind": "pairs", "val": pairs}}
    for name, step in ("number", 1), ("colour", 2):
        records = [tiny.tagged([x], ["ab"[i // step % 2]]) for i, x in enumerate(letters)]
        path = tiny.write_edges(tmp_path / f"{name}.json", records)
        tasks[name] = {"kind": "edge", "train": path, "val": path}
    results = probing.run(
        **linear | {"model": network, "tokenizer": tokenizer},
        **{"tasks": tasks, "target_tasks": ["number", "colour"], "layers": [1]},
        **{"analyses": ["erasure"], "behaviours": ["agree"]},
    )
    assert [row["metrics"]["f1"] for row in tiny.rows(results)] == [1, 1]
    number, colour = tiny.rows(results, "erased")
    assert number["metrics"]["accuracy"] < 0.7
    assert number["against_untouched"]["p"] < 0.01
    assert [r["metrics"]["accuracy"] for r in (colour, *tiny.rows(results, "erased_control"))] == [
        1
    ] * 3


def test_a_sentence_task_is_whitened_by_all_its_pieces(linear):
    rows, network, tokenizer = decoders.statements(40), decoders.model(), decoders.tokenizer()
    tasks = tiny.sentences(rows, val=rows[:10])
    results = probing.run(**linear, tasks=tasks, layers=[2], analyses=["erasure"])
    pieces = np.array(
        [decoders.states(network, tokenizer(r["text"]).input_ids)[2] for r in rows], float
    )
    last, inverse = pieces[:, -1], np.linalg.inv(np.cov(pieces.reshape(-1, 32).T))
    gap = last[1::2].mean(axis=0) - last[::2].mean(axis=0)
    expected = last - np.outer((last - last.mean(axis=0)) @ inverse @ gap, gap) / (
        gap @ inverse @ gap
    )
    assert probing.load_eraser(results.folder, "t", 2)(last) == pytest.approx(expected, abs=1e-3)


def test_an_edits_key_follows_what_it_does(erasing):
    folder = probing.run(**erasing).folder
    first, second, again = (probing.load_eraser(folder, "t", n)._saved.edit for n in (1, 2, 2))
    assert first.key != second.key == again.key
    assert replace(first, site=second.site).key not in (first.key, second.key)


def test_a_lost_eraser_is_made_again(erasing):
    folder = probing.run(**erasing).folder
    vectors = np.random.default_rng(0).normal(size=(40, 32))
    erased = probing.load_eraser(folder, "t", 1)(vectors)
    assert np.linalg.matrix_rank(erased - vectors, tol=1e-6) == 2  # for three labels
    (folder / "erasers" / "t" / "layer1.safetensors").unlink()
    with pytest.raises(probing.UserError, match="no eraser for t at layer 1"):
        probing.load_eraser(folder, "t", 1)
    probing.run(**erasing)
    assert np.array_equal(probing.load_eraser(folder, "t", 1)(vectors), erased)
