"""Which score leads a task's results, and when there is none."""

import json

import numpy as np
import pytest
from scipy.special import ndtr, ndtri
from sklearn import metrics as sk

import probing
from probing import UserError
from probing.config.build import load_config
from probing.core import ranks
from probing.core.intervals import estimate
from probing.files import upgrade
from tests import tiny

ROWS = 400
VAL = np.arange(ROWS) >= 200


def planted(names, shares, strength=1.5):
    """Three layers of noise, of which only layer 1 tells the classes apart."""
    random = np.random.default_rng(0)
    classes = random.choice(len(names), ROWS, p=shares)
    vectors = random.normal(size=(ROWS, 3, 4)).astype(np.float32)
    vectors[np.arange(ROWS), 1, classes] += strength
    return vectors, np.array(names)[classes]


def test_under_softmax_mcc_is_scikit_learns(run, tmp_path):
    random = np.random.default_rng(0)
    kinds = random.choice(3, (80, 4), p=[0.7, 0.2, 0.1])
    gold = np.where(random.random(kinds.shape) < 0.8, kinds, 0).astype(str)
    words = np.array(["w1", "w2", "w3"])[kinds].tolist()
    records = list(map(tiny.tagged, words, gold.tolist()))
    path = tiny.write_edges(tmp_path / "a.json", records)
    task = {"kind": "edge", "train": path, "val": path, "overlap": "keep"}
    results = run(tasks={"t": task}, classifier="log_reg", analyses="baselines", layers=[0])
    spans = [[(i, i + 1) for i in range(4)]] * len(words)
    said = np.ravel(results.probe().predict(words, spans))
    expected = sk.matthews_corrcoef(gold.ravel(), said)
    assert tiny.scores(results, metric="mcc") == {0: pytest.approx(expected)}
    assert expected > 0.5
    assert tiny.rows(results, "majority")[0]["metrics"]["mcc"] == 0


@pytest.mark.parametrize("strength", [0, 2])
def test_the_main_score_leaves_out_an_excluded_label(strength):
    vectors, labels = planted(["other", "a", "b"], [0.8, 0.1, 0.1], strength)
    results = probing.fit(vectors[:, 1], labels, test=VAL, exclude_labels=["Other"])
    said = results.probe().predict(vectors[VAL, 1])
    expected = sk.f1_score(labels[VAL], said, labels=["a", "b"], average="micro")
    best = results.best()
    assert (best["metric"], best["value"]) == ("micro_f1", pytest.approx(expected))
    low, high = best["interval"]
    assert low <= expected <= high
    assert low > 0.4 if strength else high < 0.3


@pytest.mark.parametrize(
    ("excluded", "message"),
    [
        (["a", "no-relation"], "did you mean 'no_relation'"),
        (["NA"], "'NA', which is no class"),
        ("none", r"exclude_labels = \[none\]"),
        (["a", "no_relation", "none"], "has all its labels"),
    ],
)
def test_an_exclusion_that_would_miss_its_label_is_refused(excluded, message):
    vectors, labels = planted(["no_relation", "a", "none"], [0.8, 0.1, 0.1])
    with pytest.raises(UserError, match=message):
        probing.fit(vectors, labels, val=VAL, exclude_labels=excluded)


@pytest.mark.parametrize("file", ["defaults.conf", "base_edgeprobing.conf"])
def test_jiants_configs_keep_the_f1_of_all_labels(file):
    tasks = load_config([file], ["input_module = bert-base-uncased, target_tasks = edges"]).tasks
    metrics = [task.head.metric for task in tasks.values() if task.head.exclude_labels]
    assert metrics == ["f1"] * 3


def test_a_stored_run_of_format_1_keeps_its_main_metric(tmp_path):
    edge = {"label_type": "class", "exclude_labels": ["a"], "metric": None}
    tasks = {"e": edge, "s": edge | {"pool_type": "auto"}, "all": edge | {"exclude_labels": []}}
    record = {"format_version": 1, "run": {}, "tasks": tasks, "params": {}}
    upgraded = upgrade.settings(record)["tasks"]
    assert [task["metric"] for task in upgraded.values()] == ["f1", "accuracy", None]
    (tmp_path / "settings.json").write_text(json.dumps(record | {"tasks": {"e": edge}}))
    (params := tmp_path / "params.conf").write_text(
        "input_module = gpt2, target_tasks = e\n"
        "e { kind = edge, train = a.json, exclude_labels = [a], metric = none }"
    )
    assert load_config([params], []).tasks["e"].head.metric == "f1"


def test_a_metric_of_one_class_needs_to_be_told_which():
    vectors, labels = planted(["harmful", "safe"], [0.2, 0.8])
    vectors = vectors[:, 1]
    for metric in "average_precision", "recall_at_1pct_fpr":
        with pytest.raises(UserError, match="set positive_label to 'harmful' or 'safe'"):
            probing.fit(vectors, labels, test=VAL, metric=metric)
    symmetric = probing.fit(vectors, labels, test=VAL, metric="auroc")
    assert all("average_precision" not in row["metrics"] for row in symmetric.results)
    is_harmful = labels == "harmful"
    for given, keys in [
        (labels, {"positive_label": "harmful"}),
        (is_harmful, {}),
        (np.where(is_harmful, "Yes", "No"), {}),
    ]:
        results = probing.fit(vectors, given, test=VAL, metric="average_precision", **keys)
        scores = results.probe().score(vectors[VAL])[:, 0]
        expected = sk.average_precision_score(is_harmful[VAL], scores)
        assert results.best()["value"] == pytest.approx(expected)
        assert sk.roc_auc_score(is_harmful[VAL], scores) > 0.7


def test_recall_at_1pct_of_few_negatives_is_no_score_and_chooses_nothing():
    vectors, labels = planted([0, 1], [0.6, 0.4], strength=2)
    val = (np.arange(ROWS) < 200) & (np.arange(ROWS) >= 140)
    results = probing.fit(vectors, labels, val=val, test=VAL, metric="recall_at_1pct_fpr")
    recalls = tiny.scores(results, metric="recall_at_1pct_fpr")
    assert recalls == {0: None, 1: None, 2: None}
    false, true, _ = sk.roc_curve(labels[VAL], results.probe().score(vectors[VAL])[:, 0])
    best = results.best()
    assert (best["layer"], best["value"]) == (1, pytest.approx(true[false <= 0.01].max()))
    assert "val has no recall_at_1pct_fpr" in " ".join(results.tasks["vectors"]["notices"])


def test_the_interval_of_recall_at_1pct_holds_from_200_negatives():
    random = np.random.default_rng(0)
    positive = np.arange(1200) >= 200
    gap = 1.8
    truth = ndtr(gap - ndtri(0.99))
    covered = 0
    for _ in range(1000):
        terms = ranks.recall_at_1pct_fpr(random.normal(size=1200) + gap * positive, positive)
        low, high = estimate([terms], "recall_at_1pct_fpr", np.arange(1200)).interval
        covered += low <= truth <= high
    assert covered >= 920
