"""The exact solver in whole runs, and when a run chooses it."""

import math
import shutil
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import transformers
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probing
from probing.activations import packed, routes
from probing.activations.forward import Forward
from probing.encoder.encoder import Encoder
from probing.probes import descent, stacked
from tests import decoders, tiny
from tests.decoders import statements


def fitted(linear, train, **settings):
    """The probe on layer 2 that is fitted on all the rows, their vectors and their labels."""
    tasks = tiny.sentences(train, val=train[:9])
    keywords = linear | {"tasks": tasks, "layers": [2], "overlap": "keep"} | settings
    probe = probing.load_probe(probing.run(**keywords).folder, "t", cuda=-1)
    vectors = probing.get_vectors("t", **keywords)
    return probe, vectors.layers[2].astype(np.float64), vectors.labels


@pytest.mark.parametrize("weight", [None, "balanced"])
@pytest.mark.parametrize(("labels", "count"), [("aab", 20), ("aab", 150), ("abca", 150)])
def test_probabilities_are_scikit_learns(linear, labels, count, weight):
    train = statements(count, labels)
    probe, x, y = fitted(linear, train, l2=0.05, class_weight=weight)
    theirs = LogisticRegression(C=1 / (0.05 * count), tol=1e-8, max_iter=9999, class_weight=weight)
    expected = make_pipeline(StandardScaler(), theirs).fit(x, y).predict_proba(x)
    assert probe.predict_proba([row["text"] for row in train]) == pytest.approx(expected, abs=0.01)


def test_several_real_outputs_are_ridges(linear):
    train = [row | {"u": i % 2 * 100, "v": i % 7} for i, row in enumerate(statements(80))]
    real = {"label_type": "real", "label_column": ["u", "v"], "val": train[:9]}
    probe, x, y = fitted(linear, train, l2=0.05, tasks=tiny.sentences(train, **real))
    expected = make_pipeline(StandardScaler(), Ridge(0.05 * 80)).fit(x, y).predict(x)
    assert probe.score([row["text"] for row in train]) == pytest.approx(expected, abs=0.01)
    assert x @ probe.weight.T + probe.bias == pytest.approx(expected, abs=0.01)


def test_mass_mean_is_the_difference_of_the_means(linear):
    probe, x, y = fitted(linear, statements(60, "aab"), classifier="mass_mean")
    first, second = (x[y == label].mean(axis=0) for label in "ab")
    direction = probe.weight[0] / np.linalg.norm(probe.weight)
    assert direction == pytest.approx((second - first) / np.linalg.norm(second - first), abs=1e-5)
    assert (first + second) / 2 @ probe.weight.T + probe.bias == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "solver"),
    [
        ({}, "exact"),
        ({"batch_size": 64}, "exact"),
        ({"lr": 0.1, "max_epochs": 1}, "sgd"),
        ({"lr": 0.1, "solver": "exact"}, "exact"),
    ],
)
def test_the_resolved_solver_is_recorded_signed_and_shown(linear, settings, solver):
    results = probing.run(**linear, tasks=tiny.sentences(statements(40)), **settings)
    assert f"solver:{solver}" in results.results[0]["signature"].split("|")
    assert f"Solver: {solver}" in str(results).splitlines()
    again = probing.run(results.folder / "params.conf")
    assert (again.folder, again.results) == (
        results.folder,
        probing.load_results(results.folder).results,
    )
    assert f'solver = "{solver}"' in (results.folder / "params.conf").read_text()


def test_an_mlp_is_refused_the_exact_solver(linear):
    with pytest.raises(probing.UserError, match="its classifier is mlp"):
        probing.run(
            **linear | {"classifier": "mlp"}, tasks=tiny.sentences(statements(40)), solver="exact"
        )


def test_a_probe_that_cannot_converge_says_so(linear):
    results = probing.run(**linear, tasks=tiny.sentences(statements(20)), l2=0)
    assert any("has not converged" in notice for notice in results.tasks["t"]["notices"])


def test_blocks_that_lack_classes_have_a_finite_code(linear):
    tasks = tiny.sentences(statements(120, "abcd"))
    (row,) = tiny.rows(probing.run(**linear, tasks=tasks, analyses=["mdl"]), "mdl", "train")
    assert row["blocks"][0]["bits"] <= row["blocks"][0]["n"] * math.log2(1 + 4) + 1e-4
    assert 0 < row["metrics"]["codelength_bits"] < 5 * row["n"]


def test_a_warm_run_loads_no_model_or_tokenizer(linear, monkeypatch):
    keywords = linear | {"tasks": tiny.sentences(statements(40)), "layers": "all"}
    cold = probing.run(**keywords, run_name="cold")
    for kind in transformers.PreTrainedModel, transformers.PreTrainedTokenizerBase:
        monkeypatch.setattr(kind, "__init__", None)
    assert probing.run(**keywords, run_name="warm").results == cold.results


def test_a_warm_run_follows_the_commit_that_the_hub_names(linear, monkeypatch, tmp_path):
    """The cache's own record of the branch may have been moved by another program."""
    repository, first, second = tmp_path / "hub/models--lab--tiny", "a" * 40, "b" * 40
    for commit in first, second:
        shutil.copytree(linear["model"], repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    keywords = linear | {"model": "lab/tiny", "tasks": tiny.sentences(statements(40))}

    def signature(name, on_hub, in_cache):
        (repository / "refs/main").write_text(in_cache)
        answer = SimpleNamespace(sha=on_hub)
        monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: answer)
        return probing.run(**keywords, run_name=name).results[0]["signature"]

    assert f"@{first[:12]}" in (cold := signature("cold", first, first))
    assert f"@{second[:12]}" in signature("updated", second, second)
    monkeypatch.setattr(transformers.PreTrainedModel, "__init__", None)
    assert signature("warm", first, second) == cold


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("in_tree", [False, True])
def test_the_fast_encoder_is_the_plain_one(linear, monkeypatch, family, onednn, in_tree):
    taken, run, network = [], Forward.run, decoders.model(family)
    monkeypatch.setattr(routes, "repays", lambda *_: in_tree)
    monkeypatch.setattr(packed, "_FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(packed, "prefers_onednn", lambda: onednn)
    monkeypatch.setattr(Forward, "run", lambda *a, **k: taken.append(a[4]) or run(*a, **k))
    train, tokenizer = statements(200), decoders.tokenizer()
    keywords = linear | {"model": network, "tokenizer": tokenizer, "tasks": tiny.sentences(train)}
    found = np.stack([*probing.get_vectors("t", "all", **keywords).layers.values()], axis=1)
    started = (tokenizer(f"<s>{row['text']}").input_ids for row in train)
    expected = [decoders.states(network, ids)[:, -1] for ids in started]
    if in_tree:
        is_replaced = any("forward" in vars(module) for module in taken[-1].decoder.modules())
        assert is_replaced == (onednn or family == "gpt2")
    else:
        assert taken[-1].workers
    assert np.linalg.norm(found - expected) < 1e-5 * np.linalg.norm(expected)
    assert not any("forward" in vars(module) for module in network.modules())


@pytest.mark.parametrize("solver", ["exact", "sgd"])
def test_more_probes_read_the_weights_no_more_often(linear, monkeypatch, tmp_path, solver):
    hashed, fingerprint = [], Encoder.fingerprint
    monkeypatch.setattr(
        Encoder, "fingerprint", lambda *a, **k: hashed.append(1) or fingerprint(*a, **k)
    )
    counts = []
    for layers in [1], [0, 1, 2, 3]:
        hashed.clear()
        settings = {"project_dir": tmp_path / str(len(layers)), "layers": layers, "solver": solver}
        probing.run(**linear | settings, tasks=tiny.sentences(statements(20)))
        counts.append(len(hashed))
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("pooling", ["mean", "attn"])
def test_stacked_probes_end_as_they_would_alone(run, monkeypatch, pooling):
    def weights(name):
        settings = {"layers": "all", "classifier": "mlp", "classifier_span_pooling": pooling}
        folder = run(target_tasks="edges-spr1", run_name=name, dropout=0.1, **settings).folder
        probes = (probing.load_probe(folder, "edges-spr1", layer, cuda=-1) for layer in range(3))
        return np.stack(
            [p.predict_proba(["the cat and a dog"], [[((1, 2), (3, 5))]]) for p in probes]
        )

    monkeypatch.setattr(stacked, "_CPU_NUMBERS", 2**28)
    together = weights("stacked")
    monkeypatch.setattr(descent, "can_stack", lambda _: False)
    assert together == pytest.approx(weights("alone"), abs=1e-4)
