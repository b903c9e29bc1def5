"""`probing.fit` and the kind `vectors`: probes on arrays that the user has."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probing
from probing import UserError
from probing.cli import main
from probing.data import array_corpus
from tests import decoders, tiny
from tests.processes import ROOT, environment

ROWS = 240
TEST = np.arange(ROWS) % 4 == 0


def planted(classes=2, seed=0):
    """Three layers of noise. Feature 5 of layer 1 alone carries the class."""
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=ROWS)
    vectors = random.normal(size=(ROWS, 3, 12)).astype(np.float32)
    vectors[:, 1, 5] += 4 * labels
    return vectors, labels


def by_label(results, metric):
    fields = "split", "condition", "layer", "k"
    return {
        tuple(map(row.get, fields)): row["metrics"].get(metric, row["metrics"].get("compression"))
        for row in results.results
    }


@pytest.mark.parametrize("group_column", [None, "topic"])
def test_it_gives_a_runs_own_scores_on_sentences(linear, group_column):
    rows = [row | {"topic": i // 6} for i, row in enumerate(decoders.statements(96, "abc"))]
    rows += rows[:5]  # copies
    tasks = tiny.sentences(
        rows, test=[r | {"topic": 99} for r in decoders.statements(30, "abc", 1)]
    )
    data = {"tasks": tasks, "group_column": group_column, "pool_type": "mean", "layers": [1, 3]}
    shared = {"folds": 4, "analyses": ["mdl", "ranking"], "seeds": [1, 2]}
    run = probing.run(**linear, **data, **shared)
    given = probing.get_vectors("t", "all", **linear, **data)
    groups = given.groups if group_column else None
    fitted = probing.fit(given.layers, given.labels, groups, np.arange(131) >= 101, **shared)
    assert len(run.results) == 2 * (2 * 2 * 11 + 2)
    for row, expected in zip(fitted.results, run.results, strict=True):
        assert row["metrics"] == pytest.approx(expected["metrics"], rel=1e-4)
        for field in "condition", "layer", "n", "features", "per_fold", "interval", "against_best":
            assert row.get(field) == expected.get(field)


def test_it_gives_a_runs_own_scores_on_words(linear):
    block = {"kind": "edge", "format": "generated", "folds": 3}
    data = {"tasks": {"t": block}, "layers": [2], "target_train_data_fraction": 1}
    run = probing.run(**linear, **data, analyses=["ranking"], overlap="keep")
    given = probing.get_vectors("t", "all", **linear, **data)
    is_test = np.arange(len(given.labels)) >= run.tasks["t"]["splits"]["train"]["targets"]
    # A decoder gives equal vectors to the words of a shared beginning, which would count as copies.
    alike = {"folds": 3, "overlap": "keep"}
    fitted = probing.fit(
        given.layers, given.labels, given.groups, is_test, analyses="ranking", **alike
    )
    assert by_label(fitted, "accuracy") == pytest.approx(by_label(run, "f1"))


def test_a_given_penalty_gives_scikit_learns_probe():
    vectors, labels = planted(3)
    results = probing.fit(vectors, labels, test=TEST, l2=0.01)
    theirs = make_pipeline(StandardScaler(), LogisticRegression(C=1 / (0.01 * (~TEST).sum())))
    theirs.fit(vectors[~TEST, 1], labels[~TEST])
    best = results.best()
    assert (best["layer"], best["split"]) == (1, "test")
    assert best["value"] == theirs.score(vectors[TEST, 1], labels[TEST])
    probe = results.probe()
    for form in vectors, vectors[:, 1], {1: torch.tensor(vectors[:, 1])}:
        np.testing.assert_allclose(
            probe.predict_proba(form), theirs.predict_proba(vectors[:, 1]), atol=2e-3
        )
    assert probe.predict(vectors) == theirs.predict(vectors[:, 1]).tolist()
    np.testing.assert_allclose(
        vectors[:, 1] @ probe.weight.T + probe.bias, probe.score(vectors), atol=1e-4
    )
    with pytest.raises(UserError, match="layer 1, of width 12"):
        probe.predict(vectors[:, :, :5])


def test_every_analysis_that_needs_no_model_finds_the_planted_layer():
    analyses = ["control", "mdl", "baselines", "cumulative", "conditional", "ranking"]
    vectors, labels = planted()
    results = probing.fit(vectors, labels, test=TEST, val=np.roll(TEST, 1), analyses=analyses)

    def on_test(condition, metric="accuracy", **fields):
        return {
            r["layer"]: r["metrics"][metric]
            for r in tiny.rows(results, condition, "test", **fields)
        }

    compression = tiny.scores(results, "train", "mdl", "compression")
    assert compression[1] > 1.5 > 1.05 > max(compression[0], compression[2])
    assert on_test("control", "selectivity")[1] > 0.3
    assert (
        on_test("conditional", "conditional_bits")[1]
        > 0.5
        > on_test("conditional", "conditional_bits")[2]
    )
    assert on_test("cumulative")[1] > 0.85 > on_test("cumulative")[0]
    assert tiny.rows(results, "top_k", layer=1, k=1)[0]["features"] == [5]
    commonest = np.bincount(labels[~TEST & ~np.roll(TEST, 1)]).argmax()
    assert on_test("majority") == {"none": np.mean(labels[TEST] == commonest)}
    with pytest.raises(UserError, match="came without one"):
        probing.fit(vectors, labels, analyses=["erasure"])


def test_groups_keep_a_memorised_label_out():
    random = np.random.default_rng(0)
    groups = np.arange(ROWS) // 6
    vectors = random.normal(size=(40, 64))[groups] + 0.1 * random.normal(size=(ROWS, 64))
    labels = (np.arange(40) % 2)[groups]
    assert probing.fit(vectors, labels).best()["value"] > 0.95
    results = probing.fit(vectors, labels, groups=[f"g{g}" for g in groups], analyses=["mdl"])
    assert results.best()["interval"][0] < 0.5
    assert tiny.scores(results, "train", "mdl", "compression")[0] < 1.05


def test_every_form_of_the_arrays_gives_the_same_scores(tmp_path):
    vectors, labels = planted()
    np.save(tmp_path / "x.npy", vectors)
    expected = probing.fit(vectors, labels).results
    forms = [
        (np.load(tmp_path / "x.npy", mmap_mode="r"), labels.tolist()),
        (torch.tensor(vectors, requires_grad=True), torch.tensor(labels)),
        (
            {2: vectors[:, 2], "0": vectors[:, 0].tolist(), 1: pd.DataFrame(vectors[:, 1])},
            1.0 * labels,
        ),
        (
            np.asfortranarray(vectors.astype(">f8")),
            pd.Series(labels, index=labels[::-1]).astype("category"),
        ),
    ]
    for form in forms:
        assert [r["metrics"] for r in probing.fit(*form).results] == [
            r["metrics"] for r in expected
        ]
    assert probing.fit(torch.tensor(vectors).bfloat16(), labels).best()["value"] > 0.95


@pytest.mark.parametrize("spell", [bool, int, "class {}".format])
def test_a_probe_answers_with_the_labels_that_were_given(spell):
    vectors, labels = planted()
    vectors[:, 1, 5] += 20 * labels
    given = [spell(label) for label in labels.tolist()]
    answers = probing.fit(vectors, given).probe().predict(vectors)
    assert [(type(each), each) for each in answers] == [(type(each), each) for each in given]


def test_real_values_sets_of_labels_and_hidden_layers():
    vectors, labels = planted()
    values = 100 + vectors[:, 2, :2] @ [[1, 2], [3, -1]]
    results = probing.fit(vectors, values, label_type="real", metric="r2")
    assert results.best()["layer"] == 2
    np.testing.assert_allclose(results.probe().predict(vectors), values, atol=0.01)
    sets = vectors[:, 0, :3] > 0
    answers = probing.fit(vectors, sets, layers=[0]).probe().predict(vectors)
    assert (
        np.mean([set(a) == set(np.flatnonzero(s)) for a, s in zip(answers, sets, strict=True)])
        > 0.9
    )
    mlp = probing.fit(vectors, labels, val=TEST, classifier="mlp", layers=[-2], max_epochs=30)
    right = np.equal(mlp.probe().predict(vectors[TEST]), labels[TEST]).mean()
    assert mlp.best()["value"] == right > 0.9


def with_value(array, place, value, dtype=None):
    changed = np.array(array, dtype)
    changed[place] = value
    return changed


X, Y = planted()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vectors": X[:, 0, 0]}, r"vectors has the shape \[240\]"),
        ({"vectors": X[..., None]}, r"vectors has the shape \[240, 3, 12, 1\]"),
        ({"vectors": {0: X[:, 0], 4: X[1:, 1]}}, "layer 4 has 239 rows, and layer 0 has 240"),
        ({"vectors": {"last": X[:, 0]}}, "has the key 'last'"),
        ({"vectors": [[1, 2], [3]]}, "vectors is not an array"),
        ({"vectors": X.transpose(1, 0, 2)}, r"labels has the shape \[240\], and there are 3 rows"),
        ({"vectors": with_value(X, (17, 2, 3), np.nan)}, "row 17 of layer 2 has nan in column 3"),
        ({"vectors": with_value(X, (9, 0, 1), 1e300, float)}, "row 9 of layer 0 has 1e.300"),
        ({"labels": Y[1:]}, r"labels has the shape \[239\], and there are 240 rows"),
        ({"labels": with_value(Y, 7, np.nan, float)}, "labels: row 7 is nan"),
        ({"labels": with_value(Y, 7, None, object)}, "labels: row 7 is None"),
        ({"labels": ["a", "b", np.nan] * 80}, "labels: row 2 is nan"),
        ({"labels": pd.array(["a", "b", None] * 80, "string")}, "labels: row 2 is <NA>"),
        ({"labels": ["a", "b", " "] * 80}, "labels: row 2 is ' '"),
        ({"labels": X[:, 0, 0]}, "set label_type = real"),
        ({"labels": 1e-7 * (1 + Y)}, "has 1e-07, which looks like a measurement"),
        ({"labels": 0 * Y}, "at least two classes"),
        ({"groups": with_value(Y, 5, None, object)}, "groups: row 5 is None"),
        ({"groups": Y}, "2 independent texts or groups don't fill 5 folds"),
        ({"test": 1 * TEST}, "give True or False for each row"),
        ({"test": TEST | True}, "no row to train on"),
        ({"test": TEST, "val": TEST}, "row 0 is in both"),
        ({"val": TEST, "folds": 3}, "there is a validation set too"),
        ({"layers": [3]}, r"`layers` has 3, but its vectors have \[0, 1, 2\]"),
        ({"fold": 3}, "the keyword fold; did you mean 'folds'"),
        ({"folds": 1}, "the keyword folds"),
        ({"pool_type": "max"}, "the keyword pool_type doesn't apply"),
        ({"group_column": "topic"}, "pass `groups`"),
        ({"write_preds": "val"}, "set project_dir too"),
    ],
)
def test_a_fault_is_refused_with_its_place(arguments, message):
    with pytest.raises(UserError, match=message):
        probing.fit(**{"vectors": X, "labels": Y} | arguments)


def test_it_imports_no_transformers_and_writes_nothing(tmp_path):
    program = """
import os, sys, numpy, probing
def audit(event, given):
    is_writing = event == "open" and given[2] & (os.O_WRONLY | os.O_RDWR)
    assert not (is_writing or event == "os.mkdir") or given[0] == os.devnull, (event, given)
probing.fit, probing.LinearProbe  # Libraries may make folders of their own as they load.
sys.addaudithook(audit)
x = numpy.random.default_rng(0).normal(size=(60, 2, 4))
results = probing.fit(x, x[:, 1, 0] > 0, analyses=["mdl", "ranking", "baselines", "control"])
print(results, results.probe().predict(x), probing.compare(results, results, layers=[0, 1]))
assert results.folder is None and "transformers" not in sys.modules
"""
    command = [sys.executable, "-B", "-c", program]
    subprocess.run(command, cwd=tmp_path, env=environment(PYTHONPATH=str(ROOT)), check=True)
    assert not list(tmp_path.iterdir())


def test_a_config_in_the_working_directory_is_not_read(tmp_path, monkeypatch):
    expected = probing.fit(X, Y)
    (tmp_path / "base.conf").write_text("classifier = mass_mean, folds = 2")
    monkeypatch.chdir(tmp_path)
    assert probing.fit(X, Y) == expected


def test_with_a_project_dir_each_set_of_arrays_has_a_run_of_its_own(tmp_path):
    first, second = (probing.fit(*planted(seed=seed), project_dir=tmp_path) for seed in (0, 1))
    assert first.folder != second.folder
    in_memory = probing.fit(X, Y)
    assert probing.load_results(first.folder).results == in_memory.results
    loaded = probing.load_probe(first.folder, "vectors")
    np.testing.assert_array_equal(loaded.score(X), in_memory.probe().score(X))
    probing.write_report([first, in_memory], tmp_path / "both.html")
    assert "vectors" in (tmp_path / "both.html").read_text()


def test_files_of_vectors_on_the_command_line(tmp_path, capsys):
    groups = np.arange(ROWS) // 2
    layers = {str(layer): X[:, layer] for layer in range(3)}
    np.savez(tmp_path / "a.npz", **layers, labels=Y.astype(str), groups=groups)
    other, labels = planted(seed=1)
    tensors = {str(layer): torch.tensor(other[:, layer]) for layer in range(3)}
    save_file(tensors | {"labels": torch.tensor(1 - labels)}, tmp_path / "b.safetensors")
    (tmp_path / "my.conf").write_text(
        f'project_dir = "{tmp_path}", data_dir = "{tmp_path}", run_name = r, write_preds = val\n'
        "target_tasks = [a, b], analyses = [transfer]\n"
        "a { kind = vectors, train = a.npz }\nb { kind = vectors, train = b.safetensors }"
    )
    assert main(["--config", str(tmp_path / "my.conf")]) == 0
    results = probing.load_results(tmp_path / "my-experiment/r")
    expected = probing.fit(X, Y, groups).results
    assert [row["metrics"] for row in results.rows("a", "val")] == [r["metrics"] for r in expected]
    (transferred,) = tiny.rows(results, "transfer", task="b", layer=1)
    assert transferred["metrics"]["accuracy"] < 0.1  # as its labels are the other way round
    lines = [json.loads(line) for line in (results.folder / "a_val.json").read_text().splitlines()]
    right = np.mean([line["preds"]["label"] == str(Y[line["row"]]) for line in lines])
    assert right == results.best("a")["value"]
    assert probing.run(results.folder / "params.conf") == results


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"0": X[:, 0], "label": Y}, "did you mean 'labels'"),
        ({"0": X[:, 0]}, "it has no `labels`"),
        ({"labels": Y}, "has no layers"),
        ({"0": X[:, 0], "labels": Y.astype(object)}, "not a readable .npz file"),
        (
            {"0": with_value(X[:, 0], (3, 4), np.inf), "labels": Y},
            r"v\.npz: vectors: row 3 of layer 0",
        ),
        ({"0": np.zeros((ROWS, 9000)), "labels": Y}, "over the limit"),
    ],
)
def test_a_faulty_file_is_refused(arrays, message, tmp_path, monkeypatch):
    monkeypatch.setattr(array_corpus, "MAX_NPZ_BYTES", 2**20)
    np.savez_compressed(tmp_path / "v.npz", **arrays)
    with pytest.raises(UserError, match=message):
        probing.run(
            tasks={"v": {"kind": "vectors", "train": tmp_path / "v.npz"}}, project_dir=tmp_path
        )
    assert list(tmp_path.iterdir()) == [tmp_path / "v.npz"]


def saved_task(path, vectors, labels, split="train"):
    np.savez(path, **{str(layer): vectors[:, layer] for layer in range(3)}, labels=labels)
    return {"kind": "vectors", split: path}


def test_two_models_vectors_for_the_same_rows_are_compared():
    noise = np.random.default_rng(1).normal(size=X.shape)
    informed, blind = probing.fit(X, Y), probing.fit(noise, Y)
    (row,) = probing.compare(informed, blind)
    assert row["difference"] == pytest.approx(blind.best()["value"] - informed.best()["value"])
    assert row["high"] < -0.3 and row["p"] < 0.01
    (row,) = probing.compare(informed, probing.fit(X[::-1], Y[::-1]))
    assert row["p"] is None


def test_a_pair_of_nearly_equal_rows_does_not_ruin_the_online_code():
    noise = np.random.default_rng(2).normal(size=(60, 8))
    vectors = np.concatenate([noise, noise + 1e-3 * noise[::-1]])
    labels = np.arange(120) >= 60  # A group's two rows have one of each.
    results = probing.fit(vectors, labels, np.arange(120) % 60, analyses="mdl", seeds=[1, 2, 3])
    compressions = [row["compression"] for row in results.table() if row["condition"] == "mdl"]
    assert compressions == pytest.approx([1, 1, 1], abs=0.1)


def test_folds_that_were_never_scored_choose_no_layer(tmp_path):
    training = {"tasks": {"v": saved_task(tmp_path / "v.npz", X, Y)}, "project_dir": tmp_path}
    folder = probing.run(**training, do_full_eval=0).folder
    assert folder.name.startswith("given-vectors_v_")
    scoring = {
        "tasks": {"v": saved_task(tmp_path / "t.npz", *planted(seed=1), "test")},
        "project_dir": tmp_path,
        "load_eval_checkpoint": folder,
        "do_target_task_training": 0,
    }
    with pytest.raises(UserError, match="its folds were never scored"):
        probing.load_probe(folder, "v")
    with pytest.raises(UserError, match="its folds were never scored"):
        probing.run(**scoring)
    assert probing.load_probe(folder, "v", 2).layer == 2
    probing.run(**training)
    assert probing.load_probe(folder, "v").layer == 1
    scored = probing.run(**scoring)
    assert scored.best()["layer"] == 1
    with pytest.raises(UserError, match="scored with another run's"):
        scored.probe()


def test_results_do_not_give_the_probes_of_a_later_run(tmp_path):
    def run(vectors):
        tasks = {"v": saved_task(tmp_path / "v.npz", vectors, Y)}
        return probing.run(tasks=tasks, project_dir=tmp_path, run_name="r")

    earlier, later = run(X), run(np.roll(X, 1, axis=1))
    assert later.probe().layer == 2
    with pytest.raises(UserError, match="has been run again"):
        earlier.probe()


def test_deleted_probes_are_named_as_such(tmp_path):
    results = probing.fit(X, Y, project_dir=tmp_path, delete_checkpoints_when_done=1)
    with pytest.raises(UserError, match="they were deleted"):
        results.probe()


def test_files_must_agree_in_their_columns_of_labels(tmp_path):
    task = saved_task(tmp_path / "a.npz", X, X[:, 0, :3] > 0)
    task |= saved_task(tmp_path / "b.npz", X + 1, X[:, 0, :2] > 0, "test")
    with pytest.raises(UserError, match=r"2 columns of labels.*3 columns of labels"):
        probing.run(tasks={"v": task}, project_dir=tmp_path)


def test_a_feature_that_varies_only_by_rounding_is_not_ranked_first():
    vectors = X[:, 1].copy()
    vectors[:, 0] = 6e-8 * (1 + Y)  # the two smallest numbers of fp16
    results = probing.fit(vectors.astype(np.float16), Y, analyses="ranking")
    chosen = [row["features"] for row in results.results if row["condition"] == "top_k"]
    assert chosen[0] == [5] and 0 not in chosen[-1]
