"""Cross-validation, groups, the choice of metric, and transfer."""

import json

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn import metrics

import probing
from probing.core import ranks
from probing.core.intervals import estimate
from probing.core.site import Site
from probing.core.sums import score_of
from probing.results.uncertainty import add_uncertainty, caveats
from tests import tiny
from tests.decoders import statements


def predictions(results, task="t"):
    lines = (results.folder / f"{task}_val.json").read_text().splitlines()
    return [json.loads(line)["preds"] for line in lines]


def test_labels_that_only_groups_share_score_chance_in_grouped_folds(linear):
    labels = np.random.default_rng(0).choice(["a", "b"], 24)
    rows = [
        {"text": f"{digit}{row['text']}", "label": labels[group], "city": group}
        for group, row in enumerate(statements(24, "a"))
        for digit in range(10)
    ]
    grouped, loose = (
        tiny.rows(probing.run(**linear, tasks=tiny.sentences(rows, folds=4, **more)))[0]
        for more in ({"group_column": "city"}, {})
    )
    assert grouped["interval"][0] < 0.5 < grouped["interval"][1] < loose["metrics"]["accuracy"]
    assert grouped["metrics"]["accuracy"] < loose["interval"][0]
    assert loose["metrics"]["accuracy"] > 0.8
    assert (grouped["n"], len(grouped["per_fold"])) == (240, 4)


@pytest.mark.parametrize("settings", [{}, {"max_epochs": 3, "lr_grid": [0.1, 0.001]}])
def test_a_row_takes_no_part_in_the_probe_that_scores_it(linear, settings):
    """Changing one text moves every other fold's probe, and not its own fold's."""

    def probabilities(rows):
        results = probing.run(
            **linear, tasks=tiny.sentences(rows, folds=4), write_preds="val", **settings
        )
        return np.array([each["proba"] for each in predictions(results)])

    rows = statements(80)
    moved = probabilities(rows) - probabilities([rows[0] | {"text": "~~~ A ~~~"}, *rows[1:]])
    assert (moved == 0).all(axis=1).sum() == 80 / 4 - 1


def test_folds_refuse_a_validation_file(linear):
    with pytest.raises(probing.UserError, match="folds"):
        probing.run(**linear, tasks=tiny.sentences(statements(20), val=statements(4), folds=2))


def recall_at_1pct_fpr(gold, scores):
    false, true, _ = metrics.roc_curve(gold, scores, drop_intermediate=False)
    return true[false <= 0.01].max()


RANKED = {
    "auroc": metrics.roc_auc_score,
    "average_precision": metrics.average_precision_score,
    "recall_at_1pct_fpr": recall_at_1pct_fpr,
}


@pytest.mark.parametrize("name", RANKED)
@pytest.mark.parametrize("digits", [0, 1, 9])
def test_ranked_metrics_with_ties_are_scikit_learns(name, digits):
    random = np.random.default_rng(digits)
    gold = random.random(700) < 0.3
    scores = (gold + random.normal(size=700)).round(digits)
    found = score_of(name, getattr(ranks, name)(scores, gold).sum(axis=0))
    assert found == pytest.approx(RANKED[name](gold, scores))


def test_a_runs_metrics_are_those_of_its_predictions(linear):
    rows = statements(300, "aab")
    tasks = tiny.sentences(statements(200, "aab", 1), val=rows, metric="auroc", positive_label="a")
    results = probing.run(**linear, tasks=tasks, layers=[0, 1], write_preds="val")
    gold, found = np.array([row["label"] for row in rows]), predictions(results)
    expected = {k: f(gold == "a", [p["proba"][0] for p in found]) for k, f in RANKED.items()}
    expected["balanced_accuracy"] = metrics.balanced_accuracy_score(
        gold, [p["label"] for p in found]
    )
    other, best = tiny.rows(results)
    assert {key: best["metrics"][key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert best["interval"][0] < expected["auroc"] <= best["interval"][1]
    assert other["against_best"]["p"] < 0.01


def test_real_metrics_are_means_over_the_outputs(linear):
    rows = [row | {"u": i % 2 + i % 5 / 9, "v": i % 3} for i, row in enumerate(statements(90))]
    train, rows = rows[:60], rows[60:]
    tasks = tiny.sentences(train, val=rows, metric="r2", label_type="real", label_column=["u", "v"])
    results = probing.run(**linear, tasks=tasks, write_preds="val")
    gold = np.array([[row["u"], row["v"]] for row in rows])
    found = np.array([each["value"] for each in predictions(results)])
    scores = tiny.rows(results)[0]["metrics"]
    assert scores["r2"] == pytest.approx(metrics.r2_score(gold, found), abs=1e-5)
    rho = np.mean([spearmanr(gold[:, i], found[:, i])[0] for i in range(2)])
    assert scores["spearman"] == pytest.approx(rho, abs=1e-5)


def test_transfer_scores_a_probe_on_the_other_tasks(linear):
    data = {
        "same": statements(60),
        "flipped": statements(40, ("yes", "no"), 1),
        "other": statements(20, "ab"),
    }
    tasks = {name: {"kind": "sentence", "train": rows, "folds": 2} for name, rows in data.items()}
    results = probing.run(
        **linear, tasks=tasks, analyses=["transfer"], layers=[0], pool_type="mean"
    )
    found = {
        (r["trained_on"], r["task"]): r["metrics"]["accuracy"]
        for r in tiny.rows(results, "transfer")
    }
    assert found.keys() == {("same", "flipped"), ("flipped", "same")}
    said = probing.load_probe(results.folder, "same", cuda=-1).predict(
        [r["text"] for r in data["flipped"]]
    )
    expected = metrics.accuracy_score([row["label"] for row in data["flipped"]], said)
    assert found["same", "flipped"] == pytest.approx(expected)
    assert expected < 0.3
    assert 'class="transfer' in (results.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("metric", "positives", "negatives", "holds"),
    [
        ("recall_at_1pct_fpr", 50, 199, False),
        ("recall_at_1pct_fpr", 50, 200, True),
        ("average_precision", 29, 50, False),
        ("average_precision", 30, 50, True),
    ],
)
def test_too_small_a_class_gives_a_notice_in_place_of_an_interval(
    metric, positives, negatives, holds
):
    gold = np.arange(positives + negatives) < positives
    scores = np.random.default_rng(0).normal(size=(2, len(gold))) + 2 * gold
    scored = []
    for layer, own in enumerate(scores):
        row = {"split": "val", "condition": "probe", "layer": layer, "seed": 0, "n": len(gold)}
        scored.append((row | {"metrics": {metric: 0.5}}, getattr(ranks, metric)(own, gold)))
    add_uncertainty(scored, metric, np.arange(len(gold)), Site(0))
    assert ("interval" in scored[1][0]) == ("against_best" in scored[1][0]) == holds
    said = " ".join(caveats(scored, metric, np.arange(len(gold))))
    assert ("no interval or p" in said) != holds


def test_spearmans_influences_are_those_of_ranking_again_without_each_target():
    gold, noise = np.random.default_rng(0).normal(size=(2, 400))
    predicted = (gold + noise / 4).round(1)
    found = estimate(
        [ranks.spearman(predicted[:, None], gold[:, None])], "spearman", np.arange(400)
    )
    whole = spearmanr(predicted, gold).statistic
    without = [spearmanr(np.delete(predicted, i), np.delete(gold, i)).statistic for i in range(400)]
    assert found.score == pytest.approx(whole)
    moved = whole - np.array(without)
    assert np.linalg.norm(found.influences - moved) < 0.1 * np.linalg.norm(moved)
