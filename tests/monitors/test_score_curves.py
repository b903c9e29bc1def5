import numpy as np
import pytest
from sklearn import metrics

import probing
from probing.analyses.score_curves import histograms, roc_curve
from probing.report.content import content_of


@pytest.mark.parametrize("digits", [1, 9])
def test_a_roc_curve_has_scikit_learns_points_down_to_one_false_positive(digits):
    random = np.random.default_rng(0)
    gold = np.arange(21_000) >= 20_000
    scores = (random.normal(size=len(gold)) + 2 * gold).round(digits)
    false, true, _ = metrics.roc_curve(gold, scores, drop_intermediate=False)
    curve = np.array(roc_curve(scores[~gold], scores[gold])[1:])
    assert curve[:, 1] == pytest.approx([true[false <= rate + 1e-9].max() for rate in curve[:, 0]])
    assert curve[curve[:, 0] > 0, 0].min() == pytest.approx(false[false > 0].min())
    assert curve[-1].tolist() == [1, 1]


def test_no_bin_lies_across_the_threshold():
    scores = np.random.default_rng(0).normal(size=200)
    drawn = histograms({"all": scores}, float(scores[0]))
    counts = np.array(drawn["counts"]["all"])
    is_above = np.array(drawn["edges"][:-1]) >= scores[0]
    assert (counts[is_above].sum(), counts.sum()) == ((scores > scores[0]).sum(), 200)


def test_the_report_draws_the_test_sets_curve_on_a_logarithmic_axis():
    random = np.random.default_rng(0)
    labels = np.arange(900) % 3 == 0
    vectors = random.normal(size=(900, 4)) + labels[:, None]
    is_test = np.arange(900) >= 300
    results = probing.fit(vectors, labels, test=is_test)
    scores = results.probe().score(vectors[is_test])[:, 0]
    false, true, _ = metrics.roc_curve(labels[is_test], scores, drop_intermediate=False)
    charts = {chart.name: chart for chart in content_of([results]).sections[0].charts}
    x, y = np.transpose(charts["roc"].clouds[0].points)
    assert charts["roc"].x.ticks[-2] == "1%"
    assert y[np.isclose(x, -2)].max() == pytest.approx(true[false <= 0.01].max())
    (threshold, _), _ = charts["histograms"].clouds[-1].points
    assert threshold == pytest.approx(np.sort(scores[~labels[is_test]])[-5], abs=1e-4)
