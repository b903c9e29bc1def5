"""Whole runs on an encoder whose layers hold noise, but for a signal planted in layer 1."""

import math
import random
from collections import Counter, defaultdict
from functools import cache

import numpy as np
import pytest
import torch

import probing
from probing.core.site import Site
from probing.encoder.encoder import Encoder
from probing.files.hashing import derive_seed
from probing.probes.saved import SavedProbe
from tests import tiny
from tests.work import watch_texts

WORDS = tiny.WORDS[12:]
ALL = ["control", "mdl", "baselines", "cumulative"]


def noisy_layers(self, batch, sites):
    """The signal is a word's id modulo 4: its label, and next to nothing of its identity."""
    ids = batch["input_ids"]
    generator = torch.Generator().manual_seed(int(ids.sum()))
    states = {site: torch.randn(*ids.shape, 32, generator=generator) for site in sites}
    if Site(1) in states:
        states[Site(1)] += 5 * torch.nn.functional.one_hot(ids % 4, 32)
    return {site.name: state for site, state in states.items()}


def experiment(bert, folder, label, **settings):
    generator, files, records = random.Random(0), {}, {}
    for split in "train", "val", "test":
        sentences = [generator.choices(WORDS, k=10) for _ in range(300)]
        records[split] = [tiny.tagged(s, [label(word, generator) for word in s]) for s in sentences]
        files[split] = tiny.write_edges(folder / f"{split}.json", records[split])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Encoder, "forward", noisy_layers)
        results = probing.run(
            **{"model": bert, "project_dir": folder, "tasks": {"t": {"kind": "edge", **files}}},
            **{"layers": "all", "solver": "sgd", "max_epochs": 20, "cuda": -1} | settings,
        )
    return results, records


@pytest.fixture(scope="module")
def planted(bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    return experiment(bert, folder, lambda word, _: tiny.VOCABULARY.index(word) % 4, analyses=ALL)[
        0
    ]


@pytest.fixture(scope="module")
def uniform(bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uniform")
    return experiment(bert, folder, lambda _, generator: generator.randrange(4), analyses=ALL)


def test_a_planted_signal_is_found_in_its_layer_and_no_other(planted):
    scores = tiny.scores(planted, "test")
    assert scores == pytest.approx({0: 0.25, 1: 1, 2: 0.25}, abs=0.03)
    assert planted.tasks["t"]["best_layer"] == 1
    for row in planted.rows("t", "test"):
        assert row["interval"][0] <= row["metrics"]["f1"] <= row["interval"][1]
        assert ("against_best" in row) == (row["layer"] != 1)
        assert row["layer"] == 1 or row["against_best"]["p"] < 0.01


def test_it_raises_selectivity_and_compression_there(planted):
    selectivity = tiny.scores(planted, "test", "control", "selectivity")
    compression = tiny.scores(planted, "train", "mdl", "compression")
    assert selectivity[1] > 0.6
    assert compression[1] > 3
    assert max(abs(selectivity[0]), abs(selectivity[2])) < 0.06
    assert max(compression[0], compression[2]) < 1.01


def test_the_layer_profile_points_at_it(planted):
    (summary,) = planted.tasks["t"]["cumulative"]["test"]
    f0, f1, f2 = tiny.scores(planted, "test", "cumulative").values()
    assert summary["expected_layer"] == pytest.approx((f1 - f0 + 2 * (f2 - f1)) / (f2 - f0))
    assert summary["expected_layer"] == pytest.approx(1, abs=0.05)
    (weights,) = {
        tuple(r["mix_weights"]) for r in planted.results if len(r.get("mix_weights", ())) == 3
    }
    assert weights[1] > 0.7
    assert summary["centre_of_gravity"] == pytest.approx(weights[1] + 2 * weights[2])


def test_random_labels_give_no_compression_selectivity_or_expected_layer(uniform):
    results, _ = uniform
    assert all(
        0.85 < c < 1.01 for c in tiny.scores(results, "train", "mdl", "compression").values()
    )
    assert all(
        abs(s) < 0.06 for s in tiny.scores(results, "test", "control", "selectivity").values()
    )
    assert results.tasks["t"]["cumulative"]["test"][0]["expected_layer"] is None


def test_majority_baselines_equal_counting(uniform):
    results, records = uniform
    pairs = {
        split: [
            (w, t["label"])
            for r in rs
            for w, t in zip(r["text"].split(), r["targets"], strict=True)
        ]
        for split, rs in records.items()
    }
    overall, by_word = Counter(label for _, label in pairs["train"]), defaultdict(Counter)
    for word, label in pairs["train"]:
        by_word[word][label] += 1

    def accuracy(counts):
        guess = {w: max(overall, key=lambda k: (counts(w)[k], overall[k])) for w in WORDS}
        return np.mean([guess[word] == label for word, label in pairs["test"]])

    assert tiny.scores(results, "test", "majority") == {"none": accuracy(lambda _: overall)}
    assert tiny.scores(results, "test", "word_majority") == {"none": accuracy(by_word.__getitem__)}


def test_the_code_length_is_the_formula_on_the_saved_probes(run, defaults):
    name = "edges-ner-ontonotes"
    settings = {"layers": [1], "classifier": "log_reg", "classifier_span_pooling": "mean"}
    results = run(
        target_tasks=name, analyses=["mdl"], span_classifier_loss_fn="softmax", **settings
    )
    vectors = probing.get_vectors(name, **defaults | settings)
    order = np.random.default_rng(derive_seed("mdl", 1234)).permutation(60)
    gold = np.searchsorted(vectors.label_names, vectors.labels)
    ends = [1, 2, 4, 8, 15, 30, 60]  # 0.1% to 100% of 60 sentences, each with two targets
    bits = 2 * ends[0] * math.log2(3)
    for block in range(1, len(ends)):
        path = results.folder / f"probes/{name}/mdl{block}_layer1_seed1234.safetensors"
        weight, bias = (w.numpy() for w in SavedProbe.load(path).weights.values())
        rows = np.isin(vectors.sentences, order[ends[block - 1] : ends[block]])
        odds = np.exp(vectors.layers[1][rows] @ weight.T + bias)
        chances = (odds[np.arange(len(odds)), gold[rows]] / odds.sum(axis=1)).astype(float)
        bits -= math.log2(15 / 16 * chances.prod() + 1 / 16 / 3.0 ** len(chances))
    (row,) = (row for row in results.results if row["condition"] == "mdl")
    expected = {"codelength_bits": bits, "compression": 120 * math.log2(3) / bits}
    assert (row["n"], row["metrics"]) == (120, pytest.approx(expected, rel=1e-3))


@pytest.mark.parametrize("name", ["edges-spr2", "se-probing-bigram-shift"])
def test_all_analyses_share_one_pass_and_leave_the_plain_probes_alone(run, monkeypatch, name):
    encoders = watch_texts(monkeypatch, lambda encoder, _: encoder)
    settings = {"target_tasks": name, "layers": "all", "seeds": [1, 2], "max_epochs": 1}
    results = run(**settings, analyses=ALL, target_train_data_fraction=0.5)
    texts = Counter(map(cache(Encoder.fingerprint), encoders))
    assert list(texts.values()) == [70, 70]  # the pretrained encoder, and the random one
    conditions = {"probe", "control", "mdl", "cumulative", "lexical", "random"}
    if name == "se-probing-bigram-shift":  # Whole texts have these too.
        conditions |= {"bag_of_words", "length"}
    assert {row["condition"] for row in results.results} == conditions | {
        "majority",
        "word_majority",
    }
    assert all(f"|seed:{row['seed']}|" in row["signature"] for row in results.results)
    assert results.rows(name, "test") == run(**settings, target_train_data_fraction=0.5).rows(
        name, "test"
    )


def test_a_grid_keeps_what_is_best_on_validation(run):
    settings = {"target_tasks": "edges-ner-ontonotes", "layers": [0], "classifier": "log_reg"}
    chosen = run(**settings, lr_grid=[1e-7, 0.1], l2_grid=[0, 50]).results[0]
    alone = {
        (lr, l2): tiny.scores(run(**settings, lr=lr, l2=l2))[0]
        for lr in (1e-7, 0.1)
        for l2 in (0, 50)
    }
    assert sorted(alone.values())[-2] < alone[0.1, 0] == chosen["metrics"]["f1"]
    assert chosen["chosen"] == {"lr": 0.1, "l2": 0}
