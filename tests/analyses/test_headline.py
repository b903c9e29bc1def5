"""The score that a run leads with chose nothing."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

import probing
from probing.core.intervals import sign_flip_p
from probing.core.kin import copy_keys
from probing.core.splitter import Splitter
from probing.core.sums import SHARE
from probing.core.targets import Targets
from probing.data.array_corpus import Arrays
from tests import tiny


def problem(seed, rows=120, places=12, width=4, shift=0.0):
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=rows)
    vectors = random.standard_normal((rows, places, width)).astype(np.float32)
    vectors[:, :, 0] += np.outer(2 * labels - 1, np.broadcast_to(shift, places))
    return vectors, labels


def parts_of_val(vectors, labels, val):
    targets = Arrays(vectors, labels).checked[1]
    splits = {"train": targets.take(np.flatnonzero(~val)), "val": targets.take(np.flatnonzero(val))}
    return Splitter("t", splits).parts(0)


def test_each_part_is_scored_as_a_test_set_would_be_if_the_others_were_the_validation_set():
    vectors, labels = problem(0, shift=0.4)
    val = np.arange(120) >= 60
    parts = np.full(120, -1)
    parts[val] = parts_of_val(vectors, labels, val)
    results = probing.fit(vectors, labels, val=val)
    as_tests = [
        probing.fit(vectors, labels, val=val & (parts != part), test=parts == part).best()
        for part in range(5)
    ]
    (selected,) = results.tasks["vectors"]["cross_selected"]["val"]
    assert [place["layer"] for place in selected["places"]] == [x["layer"] for x in as_tests]
    assert len({x["layer"] for x in as_tests}) > 1
    assert results.best()["value"] == pytest.approx(np.mean([x["value"] for x in as_tests]))
    assert results.best() == results.tasks["vectors"]["headline"]
    assert str(results).startswith(f"vectors: val accuracy {results.best()['value']:.4f} (95%")


@pytest.mark.parametrize("has_val", [True, False])
def test_the_best_of_many_places_is_at_chance_on_random_labels(has_val):
    headlines, bests = [], []
    folds = {} if has_val else {"folds": 3}
    for seed in range(30 if has_val else 12):
        vectors, labels = problem(seed, places=12)
        val = np.arange(120) >= 60 if has_val else None
        results = probing.fit(vectors, labels, val=val, classifier="mass_mean", **folds)
        headlines.append(results.best()["value"])
        bests.append(max(row["metrics"]["accuracy"] for row in results.rows("vectors", "val")))
    error = np.std(headlines, ddof=1) / len(headlines) ** 0.5
    assert abs(np.mean(headlines) - 0.5) < 3 * error < np.mean(bests) - 0.5


def test_a_fold_s_labels_have_no_say_in_the_place_that_scores_it():
    """Real labels keep their ranks here, so the folds stay as they were dealt."""
    vectors, _ = problem(1)
    values = np.random.default_rng(0).standard_normal(120)

    def places(vectors):
        results = probing.fit(vectors, values, label_type="real", folds=4)
        return [x["layer"] for x in results.tasks["vectors"]["cross_selected"]["val"][0]["places"]]

    targets = Arrays(vectors, values).checked[1]
    targets = probing.core.scoring.Values({"mean": 0, "deviation": 1}).adopt(targets, "")
    first_fold = Splitter("t", {"train": targets, "val": targets}, 4).parts(1234) == 0
    telling = vectors.copy()
    telling[first_fold, 7] = 30 * values[first_fold, None]
    before, after = places(vectors), places(telling)
    assert before[0] == after[0] != 7


def test_results_tsv_has_the_cross_selected_score_beside_the_test_score(tmp_path):
    vectors, labels = problem(2, rows=180)
    split = np.arange(180) // 60
    results = probing.fit(vectors, labels, val=split == 1, test=split == 2, project_dir=tmp_path)
    line = (results.folder.parent / "results.tsv").read_text().split("\t")[1]
    listed = dict(pair.split(": ") for pair in line.strip().split(", "))
    selected = results.tasks["vectors"]["cross_selected"]["val"][0]["metrics"]["accuracy"]
    assert listed["vectors_accuracy"] == listed["macro_avg"] == f"{selected:.3f}"
    assert selected < max(row["metrics"]["accuracy"] for row in results.rows("vectors", "val"))
    assert listed["vectors_test_accuracy"] == f"{results.best()['value']:.3f}"
    (row,) = probing.compare(results, results)
    assert (row["split"], row["value"]) == ("test", results.best()["value"])


def test_runs_without_a_test_set_are_compared_by_their_headlines():
    (vectors, labels), val = problem(3), np.arange(120) >= 60
    first, second = (probing.fit(x, labels, val=val) for x in (vectors[:, :6], vectors[:, 6:]))
    (row,) = probing.compare(first, second)
    assert row["difference"] == pytest.approx(second.best()["value"] - first.best()["value"])
    assert not row["optimistic"]


def test_a_rank_metric_is_computed_within_each_fold():
    """The groups differ in their share of positives, so each fold's probe leans the other way."""
    groups = np.repeat(np.arange(4), 40)
    labels = (np.arange(160) % 40 < 6 + 9 * groups).astype(int)
    vectors = {0: np.ones((160, 2)), 1: np.random.default_rng(0).standard_normal((160, 2))}
    vectors[1][:, 0] += labels
    results = probing.fit(vectors, labels, groups, folds=4, metric="auroc")
    constant, telling = results.rows("vectors", "val")
    assert constant["metrics"]["auroc"] == 0.5 and constant["constant"]
    by_fold = np.mean([fold["auroc"] for fold in telling["per_fold"]])
    assert telling["metrics"]["auroc"] == pytest.approx(by_fold)
    by_group = [roc_auc_score(labels[groups == g], vectors[1][groups == g, 0]) for g in range(4)]
    assert by_fold == pytest.approx(np.mean(by_group), abs=0.03)


def test_a_constant_probe_is_never_the_best():
    vectors, labels = problem(4, places=2)
    vectors[:, 0] = 1
    val = np.arange(120) >= 60
    labels[:] = np.arange(120) % 5 > 0
    vectors[:, 1, 0] += 3 * np.where(val, -labels, labels)  # so that it does worse than a constant
    results = probing.fit(vectors, labels, val=val, l2=0.01)
    constant, other = results.rows("vectors", "val")
    assert constant["metrics"]["accuracy"] > other["metrics"]["accuracy"]
    assert constant["constant"] and "constant" not in other
    assert results.best()["layer"] == 1
    assert "0 (constant)" in str(results)


def test_tests_against_the_best_layer_are_corrected_by_holm_s_rule():
    vectors, labels = problem(5, rows=300, places=4, shift=[0, 0.4, 0.7, 1.5])
    split = np.arange(300) // 100
    results = probing.fit(vectors, labels, val=split == 1, test=split == 2)
    right = [
        np.array(results.probe(layer=layer).predict(vectors[200:, layer])) == labels[200:]
        for layer in range(4)
    ]
    mcnemar = [
        binomtest(int((each & ~right[3]).sum()), int((each != right[3]).sum())).pvalue
        for each in right[:3]
    ]
    assert mcnemar == sorted(mcnemar)
    tests = [row["against_best"] for row in results.rows("vectors", "test")[:3]]
    assert [test["uncorrected_p"] for test in tests] == pytest.approx(mcnemar)
    by_hand = np.maximum.accumulate(np.array(mcnemar) * [3, 2, 1])
    assert [test["p"] for test in tests] == pytest.approx(by_hand)


def test_a_p_beyond_all_the_draws_is_still_a_bound():
    """Forty groups gain 1 or 2, so only one swap in 2^39 is as extreme."""
    ours = np.stack([np.arange(40) % 2 + 1.0, np.full(40, 2.0)], axis=1)[None]
    assert 2.0**-39 < sign_flip_p(SHARE, ours, ours * [0, 1]) < 1e-6


def test_predictions_and_the_loaded_probe_are_of_the_reported_layer(tmp_path):
    for seed in range(20):
        vectors, labels = problem(seed, rows=60, places=3)
        settings = {"seeds": [1, 2, 3], "classifier": "mass_mean", "folds": 2}
        results = probing.fit(vectors, labels, **settings)
        first = max(
            tuple(results.rows("vectors", "val"))[:3], key=lambda x: x["metrics"]["accuracy"]
        )
        if first["layer"] != results.best()["layer"]:
            break
    assert first["seed"] == 1 and first["layer"] != results.best()["layer"]
    assert results.tasks["vectors"]["best"]["layer"] == results.best()["layer"]
    reported = results.probe(layer=results.best()["layer"])
    np.testing.assert_array_equal(results.probe().weight, reported.weight)


def test_a_fine_tuned_part_is_scored_at_the_step_that_the_other_parts_chose(run):
    random = np.random.default_rng(0)
    rows = [
        {"text": " ".join(random.choice(tiny.WORDS[:20], 3)), "label": "ab"[random.integers(2)]}
        for _ in range(70)
    ]
    train, val = rows[:30], rows[30:]
    settings = {"transfer_paradigm": "finetune", "lr": 0.005, "max_epochs": 12, "patience": 20}
    settings |= {"target_train_val_interval": 2, "lr_schedule": "linear"}
    results = run(tasks=tiny.sentences(train, val=val), **settings)
    targets = Targets.of_texts(copy_keys(row["text"] for row in val), is_labelled=True)
    parts = Splitter("t", {"val": targets}).parts(0)
    right = 0
    for part in range(5):
        test = [row for row, its in zip(val, parts, strict=True) if its == part]
        others = [row for row in val if row not in test]
        as_test = run(tasks=tiny.sentences(train, val=others, test=test), **settings)
        right += as_test.best()["value"] * len(test)
    assert results.best()["value"] == pytest.approx(right / 40)
    assert results.best()["value"] < results.rows("t", "val")[0]["metrics"]["accuracy"]


@pytest.mark.parametrize(
    ("labels", "settings", "cause"),
    [
        (np.arange(6) % 2, {"metric": "auroc"}, "has one label throughout"),
        (np.arange(12) / 7, {"label_type": "real"}, "has only [23] independent values"),
    ],
)
def test_folds_too_small_for_a_metric_that_compares_rows_are_refused(labels, settings, cause):
    groups = np.repeat(np.arange(len(labels)), 10)
    vectors = np.random.default_rng(0).standard_normal((len(groups), 3))
    with pytest.raises(probing.UserError, match=cause):
        probing.fit(vectors, labels[groups], groups, **settings)
    assert probing.fit(vectors, labels[groups], groups, folds=2, **settings).best()["value"]


def test_an_interval_allows_for_texts_that_many_groups_share():
    """Ten annotators agree on each of 40 texts, which are therefore all the evidence."""
    vectors, labels = problem(6, rows=100, places=1)
    rows = np.concatenate([np.arange(60), np.repeat(np.arange(60, 100), 10)])
    annotators = np.concatenate([100 + np.arange(60), np.random.default_rng(0).choice(50, 400)])
    shared, once = (
        probing.fit(vectors[x], labels[x], groups, test=x >= 60).best()["interval"]
        for x, groups in ((rows, annotators), (np.arange(100), None))
    )
    assert shared == pytest.approx(once, abs=0.04)
