"""`features=`: probes on a function of each piece's vectors."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

import probing
from probing.activations import mapped_forward
from probing.activations.forward import Forward
from probing.encoder import feature_functions
from tests import decoders, tiny


class Autoencoder(nn.Module):
    def __init__(self, features=48):
        super().__init__()
        torch.manual_seed(1)
        self.linear = nn.Linear(32, features)

    def encode(self, vectors):
        return self.linear(vectors).relu()


def in_file(linear, rows):
    """A file is quicker to configure than a table in memory."""
    return tiny.write_edges(linear["data_dir"] / f"{len(rows)}.jsonl", rows).name


@torch.no_grad()
def encoded(autoencoder, network, text, layer):
    """Of each piece after the start token, by transformers alone."""
    ids = [0, *decoders.tokenizer()(text)["input_ids"]]
    return autoencoder.encode(torch.tensor(decoders.states(network, ids)[layer, 1:])).numpy()


@pytest.mark.parametrize(
    ("pool_type", "opening"), [("mean", ""), ("max", "all begin alike, at length: "), ("final", "")]
)
def test_the_function_reads_unrounded_pieces_before_pooling(
    linear, monkeypatch, pool_type, opening
):
    # So that texts are cut across the function's calls, and batches across steps.
    monkeypatch.setattr(feature_functions, "_BLOCK_NUMBERS", 48 * 7)
    monkeypatch.setattr(mapped_forward, "_RAW_BYTES", 20_000)
    rows = decoders.statements(6)
    rows = [row | {"text": opening + row["text"] + "s" * i} for i, row in enumerate(rows)]
    autoencoder = Autoencoder()
    vectors = probing.get_vectors(
        "t",
        "all",
        **linear | {"cache_dtype": "fp16"},
        tasks=tiny.sentences(in_file(linear, rows), pool_type=pool_type, folds=2),
        layers=[1, 2, 3],
        features={2: autoencoder.encode},
    )
    network = decoders.model()
    pool = {"mean": lambda x: x.mean(0), "max": lambda x: x.max(0), "final": lambda x: x[-1]}
    expected = [pool[pool_type](encoded(autoencoder, network, row["text"], 2)) for row in rows]
    np.testing.assert_allclose(vectors.layers[2], expected, atol=1e-4)
    assert vectors.layers[1].shape == vectors.layers[3].shape == (6, 32)


def test_only_an_equal_module_shares_the_store(linear, monkeypatch):
    passes = []
    run = Forward.run
    monkeypatch.setattr(Forward, "run", lambda *a, **k: passes.append(1) or run(*a, **k))
    tasks = tiny.sentences(in_file(linear, decoders.statements(6)), folds=2)

    def is_encoded(features):
        passes.clear()
        probing.get_vectors("t", **linear, tasks=tasks, layers=[1], features=features)
        return bool(passes)

    other = Autoencoder()
    other.linear.bias.data += 1
    given = [Autoencoder().encode, Autoencoder().encode, other.encode, torch.relu, torch.relu]
    assert [is_encoded({1: function}) for function in given] == [True, False, True, True, True]
    assert not list(linear["project_dir"].rglob("unshared-*"))
    assert is_encoded(None)


def test_a_planted_feature_is_found_and_its_probe_needs_the_function(linear, tmp_path, monkeypatch):
    monkeypatch.setattr("probing.experiment.order.write_report", lambda *_: None)
    network = decoders.model()
    (piece,) = decoders.tokenizer()("B")["input_ids"]
    embedding = network.get_input_embeddings().weight.data[piece]
    autoencoder = Autoencoder(256)
    autoencoder.linear.weight.data[77] = embedding / embedding.square().sum()
    autoencoder.linear.bias.data[77] = -0.8
    val = decoders.statements(20, seed=1)
    train = in_file(linear, decoders.statements(60))
    given = {"tasks": tiny.sentences(train, val=in_file(linear, val), pool_type="mean"), "l2": 0.1}
    features = {0: autoencoder.encode}
    results = probing.run(**linear, **given, features=features, analyses=["ranking"])
    (first,) = tiny.rows(results, "top_k", k=1)
    assert (first["layer"], first["features"], first["metrics"]["accuracy"]) == (0, [77], 1)
    assert "|solver:exact" in first["signature"]
    assert "|features:layer0-" in first["signature"]

    probe = results.probe(cuda=-1)
    texts = [row["text"] for row in val[:3]]
    by_piece = [encoded(autoencoder, network, x, 0) @ probe.weight.T + probe.bias for x in texts]
    np.testing.assert_allclose(probe.score(texts, per_token=True), by_piece, atol=1e-3)
    np.testing.assert_allclose(probe.score(texts), np.mean(by_piece, axis=1), atol=1e-3)
    with pytest.raises(probing.UserError, match="no direction in the model"):
        probe.steer(network)

    with pytest.raises(probing.UserError, match=r"output of Autoencoder\.encode"):
        probing.load_probe(results.folder, "t", cuda=-1)
    with pytest.raises(probing.UserError, match="other weights"):
        results.probe(features={0: Autoencoder(256).encode}, cuda=-1)
    raw = linear | given | {"layers": [0]}
    with pytest.raises(probing.UserError, match="other settings: feature_functions was"):
        probing.run(**raw, analyses=["ranking"], run_name=results.run)
    with pytest.raises(probing.UserError, match=r"output of Autoencoder\.encode"):
        probing.run(**raw, do_target_task_training=0, load_eval_checkpoint=results.folder)
    params = shutil.copy(results.folder / "params.conf", tmp_path)
    with pytest.raises(probing.UserError, match=r"run it from Python.*features=\{0: "):
        probing.run(params, run_name="another")
    assert probing.run(params, features=features).results == results.results


def test_a_token_probe_reads_each_pieces_features_beside_the_baselines(linear, monkeypatch):
    monkeypatch.setattr("probing.experiment.order.write_report", lambda *_: None)
    train, val = (
        [row | {"spans": [[4, 5]] * (row.pop("label") == "yes")} for row in rows]
        for rows in (decoders.statements(30), decoders.statements(12, seed=1))
    )
    files = {"train": in_file(linear, train), "val": in_file(linear, val)}
    tasks = {"t": {"kind": "token", "spans_column": "spans", "l2": 0.1, **files}}
    autoencoder = Autoencoder()
    given = linear | {"tasks": tasks, "features": {2: autoencoder.encode}, "layers": [2]}
    results = probing.run(**given, analyses=["baselines"])
    network = decoders.model()
    features = np.array([encoded(autoencoder, network, row["text"], 2) for row in val])
    stored = probing.get_vectors("t", "val", **given).layers[2]
    np.testing.assert_allclose(stored, np.concatenate(features), atol=1e-4)
    probe = results.probe(cuda=-1)
    scores = (features @ probe.weight.T + probe.bias).max(axis=1)
    np.testing.assert_allclose(probe.score([row["text"] for row in val]), scores, atol=1e-3)
    (words,) = tiny.rows(results, "bag_of_words")
    assert (words["n"], words["metrics"]["auroc"]) == (12, 1)
    assert "the probe doesn't beat the bag of words" in str(results)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"analyses": ["erasure"]}, "erasure edits the model's own vectors"),
        ({"analyses": ["steering"]}, "steering edits the model's own vectors"),
        ({"analyses": ["cumulative"]}, "cumulative adds layers' vectors together"),
        ({"transfer_paradigm": "finetune"}, "a model that stays as it is"),
        ({"sites": ["residual", "mlp"]}, "one function for a layer"),
        ({"transformers_output_mode": "mix"}, "a mix would add"),
        ({"layers": [2]}, "layer 1, which no probe reads"),
        ({"features": {9: torch.relu}}, "layer 9, and the model has 0 to 3"),
    ],
)
def test_what_makes_no_sense_on_a_functions_output_is_refused(linear, settings, message):
    tasks = tiny.sentences(in_file(linear, decoders.statements(20)))
    given = {"tasks": tasks, "features": {1: torch.relu}}
    with pytest.raises(probing.UserError, match=message):
        probing.run(**linear | given | settings)
