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
HELD_OUT = [row["text"] for row in decoders.statements(20, seed=1)]


@pytest.fixture
def erasing(linear, tmp_path):
    """Keywords for a task on words, whose label is decided by their last letter."""
    texts = [text.split() for text in [*HELD_OUT, *(r["text"] for r in decoders.statements(120))]]
    records = [tiny.tagged(words, ["NVA"[ord(w[-1]) % 3] for w in words]) for words in texts]
    tiny.write_edges(tmp_path / "a.json", records[20:])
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
        fresh = LogisticRegression(tol=1e-8, max_iter=1000).fit(erased, vectors.labels)
        assert np.ptp(fresh.predict_proba(erased), axis=0).max() < 1e-3
    assert max(tiny.scores(results, condition="guarded").values()) < 0.55 < tiny.scores(results)[0]


@pytest.mark.parametrize("family", ["llama", "bloom"])
@pytest.mark.parametrize("site", ["residual", "mlp"])
def test_behaviour_is_the_users_own_models_under_the_eraser(erasing, tmp_path, family, site):
    folder = decoders.save(family, tmp_path / "model")
    results = probing.run(**erasing | {"model": folder}, behaviours=["agree", "lm"], sites=[site])
    network, tokenizer = decoders.model(family), decoders.tokenizer()

    @torch.no_grad()
    def nats(text):
        ids = torch.tensor([[0, *tokenizer(text).input_ids]])
        return float(network(ids, labels=ids).loss) * (ids.shape[1] - 1)

    def behaviour():
        accuracy = np.mean([nats(pair["good"]) < nats(pair["bad"]) for pair in PAIRS])
        return pytest.approx(
            [accuracy, sum(map(nats, HELD_OUT)) / (20 * 9) / math.log(2)], abs=1e-4
        )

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
        tasks[name] = {"kind": "edge", "train": path}
        longer = [record | {"text": f"{record['text']} ."} for record in records]
        tasks[name]["val"] = tiny.write_edges(tmp_path / f"{name}-val.json", longer)
    results = probing.run(
        **linear | {"model": network, "tokenizer": tokenizer},
        **{"tasks": tasks, "target_tasks": ["number", "colour"], "layers": [1]},
        **{"analyses": ["erasure"], "behaviours": ["agree"]},
    )
    assert [row["metrics"]["f1"] for row in tiny.rows(results)] == [1, 1]
    number, colour = tiny.rows(results, "erased")
    assert number["metrics"]["accuracy"] < 0.7
    assert number["against_untouched"]["p"] < 0.01
    assert {r["metrics"]["accuracy"] for r in (colour, *tiny.rows(results, "erased_control"))} == {
        1
    }
    assert (number["against_control"]["used"], colour["against_control"]["used"]) == (True, False)
    for shown in str(results), (results.folder / "report.html").read_text():
        assert "For agree, the concept is used at layer 1." in shown
        assert "For agree, no layer shows that it is used." in shown


def test_a_sentence_task_is_whitened_by_all_its_pieces_but_the_first(linear):
    rows, network, tokenizer = decoders.statements(40), decoders.model(), decoders.tokenizer()
    tasks = tiny.sentences(rows, val=decoders.statements(10, seed=1))
    results = probing.run(**linear, tasks=tasks, layers=[2], analyses=["erasure"])
    pieces = np.array(
        [decoders.states(network, [0, *tokenizer(r["text"]).input_ids])[2] for r in rows], float
    )[:, 1:]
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


@pytest.mark.parametrize("asked", [False, True])
def test_a_decoders_first_position_is_fitted_and_edited_only_if_asked(erasing, asked):
    erasing |= {"layers": [2], "start_token": 0}
    results = probing.run(**erasing, edit_first_position=asked)
    vectors = probing.get_vectors("t", **erasing)
    first = 0 if asked else 1
    is_fitted = np.arange(len(vectors.labels)) % 3 >= first  # Each text has three words.
    x = torch.tensor(vectors.layers[2][is_fitted]).double()
    labels = torch.tensor(vectors.labels[is_fitted, None] == np.array(["N", "V", "A"])).double()
    leace = LeaceEraser.fit(x, labels, shrinkage=False, constrain_cov_trace=False, svd_tol=1e-8)

    def erase(_, __, output):
        return torch.cat([output[:, :first], leace(output[:, first:].double()).float()], dim=1)

    network = decoders.model()
    ids = torch.tensor(decoders.tokenizer()(HELD_OUT).input_ids)
    with network.model.layers[1].register_forward_hook(erase), torch.no_grad():
        expected = network(ids, labels=ids)
    (row,) = tiny.rows(results, "erased")
    assert row["metrics"]["loss_bits"] == pytest.approx(
        float(expected.loss) / math.log(2), abs=1e-4
    )
    with probing.load_eraser(results.folder, "t", 2).applied(network), torch.no_grad():
        assert torch.allclose(network(ids).logits, expected.logits, atol=1e-3)


def test_controls_are_drawn_so_many_times_with_the_concepts_rank(erasing):
    results = probing.run(**erasing | {"layers": [1, 2]}, controls=4)
    tests = []
    for layer in 1, 2:
        (erased,) = tiny.rows(results, "erased", layer=layer)
        controls = tiny.rows(results, "erased_control", layer=layer)
        assert [(row["draw"], row["rank"]) for row in controls] == [(n, 2) for n in (1, 2, 3, 4)]
        losses = {row["metrics"]["loss_bits"] for row in controls}
        assert len(losses) == 4
        gap = erased["metrics"]["loss_bits"] - np.mean(list(losses))
        assert erased["against_control"]["difference"] == pytest.approx(gap)
        tests.append(erased["against_control"])
    least, most = sorted(tests, key=lambda test: test["p"])
    assert least["p_holm"] == min(1, 2 * least["p"])
    assert most["p_holm"] == max(least["p_holm"], most["p"])


def test_a_concept_that_fills_a_head_is_refused(linear):
    rows = [row | {"label": f"c{i % 9}"} for i, row in enumerate(decoders.statements(54))]
    keywords = {"tasks": tiny.sentences(rows, folds=2), "layers": [1], "analyses": ["erasure"]}
    with pytest.raises(probing.UserError, match=r"take 8 directions.* head 0 has only 8.*`sites`"):
        probing.run(**linear, **keywords, sites=["heads"])


def test_a_concept_that_takes_all_that_varies_is_not_tested(linear, tmp_path):
    """At layer 0 a word's vector is one of three, and its label is the word."""
    texts = np.random.default_rng(0).choice(list("abc"), (60, 6)).tolist()
    records = [{"text": "x " + " ".join(words), "targets": []} for words in texts]
    for record, words in zip(records, texts, strict=True):
        record["targets"] = [{"span1": [i, i + 1], "label": w} for i, w in enumerate(words, 1)]
    task = {"kind": "edge", "train": tiny.write_edges(tmp_path / "a.json", records), "folds": 2}
    results = probing.run(**linear, tasks={"t": task}, layers=[0, 2], analyses=["erasure"])
    assert ["against_control" in row for row in tiny.rows(results, "erased")] == [False, True]
    assert any("at layer 0 the concept takes every" in n for n in results.tasks["t"]["notices"])


def test_real_labels_are_erased_whatever_their_unit(linear):
    rows = decoders.statements(60)
    values = np.arange(60) % 2 + np.random.default_rng(0).normal(0, 0.1, 60)
    rows = [row | {"label": 1e-12 * value} for row, value in zip(rows, values, strict=True)]
    tasks = tiny.sentences(rows[:50], val=rows[50:], label_type="real", pool_type="mean")
    keywords = linear | {"tasks": tasks, "layers": [1]}
    results = probing.run(**keywords, analyses=["erasure"])
    raw = probing.get_vectors("t", **keywords).layers[1].astype(float)
    erased = probing.load_eraser(results.folder, "t", 1)(raw)
    before, after = (np.abs(np.corrcoef(values[:50], x.T)[0, 1:]).max() for x in (raw, erased))
    assert before > 0.3 and after < 1e-4


@pytest.mark.parametrize("labels", ["ab", "abc"])
def test_guarded_is_the_constant_answers_score_when_classes_are_balanced(linear, labels):
    """Half of the rows have the first label."""
    rows = decoders.statements(72, labels[0] * (len(labels) - 2) + labels)
    tasks = tiny.sentences(rows[:48], val=rows[48:], pool_type="mean", class_weight="balanced")
    results = probing.run(**linear, tasks=tasks, layers=[1, 2, 3], analyses=["erasure"])
    for row in tiny.rows(results, "guarded"):
        assert row["metrics"]["accuracy"] == 0.5
        assert row["metrics"].get("auroc", 0.5) == 0.5
