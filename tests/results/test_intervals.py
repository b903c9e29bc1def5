"""Intervals and the paired test, against scipy and against simulated truths."""

import math

import numpy as np
import pytest
import torch
from sacrebleu.metrics import BLEU
from scipy import stats

from probing.core.intervals import estimate
from probing.core.metrics import ValueMetrics
from probing.core.sums import score_of
from scripts import simulate_statistics as simulation

pytestmark = pytest.mark.filterwarnings("error")


def shares(*seeds, sizes=1, groups=None):
    """For each seed, each row's right answers."""
    terms = [np.stack(np.broadcast_arrays(right, sizes), axis=1) for right in seeds]
    return estimate(terms, "f1", np.arange(len(seeds[0])) if groups is None else groups)


def correlation(x, y):
    terms = ValueMetrics(0).statistics(torch.tensor(x)[:, None], torch.tensor(y)[:, None])
    return estimate([terms.numpy()], "pearson", np.arange(len(x)))


def sentences(random, count=150):
    """Right answers and targets. A sentence's targets share one chance, whose mean is 0.7."""
    sizes = random.integers(5, 30, count)
    return random.binomial(sizes, random.beta(1.4, 0.6, count)), sizes


@pytest.mark.parametrize(("right", "n"), [(100, 100), (99, 100), (58, 60), (0, 30), (1000, 2000)])
def test_an_accuracy_gets_clopper_and_pearsons_interval_however_often_rows_are_copied(right, n):
    expected, rows = tuple(stats.binomtest(right, n).proportion_ci()), np.arange(n) < right
    assert shares(rows).interval == pytest.approx(expected)
    copied = shares(np.tile(rows, 5), groups=np.tile(np.arange(n) * 7, 5))
    assert copied.interval == pytest.approx(expected)


def test_intervals_cover_the_truth_95_times_in_100_where_independent_targets_would_not():
    random, ours, naive = np.random.default_rng(0), [], []
    for _ in range(600):
        right, sizes = sentences(random)
        found = shares(right, sizes=sizes)
        ours.append(found.interval[0] <= 0.7 <= found.interval[1])
        naive.append(abs(found.score - 0.7) <= 1.96 * math.sqrt(0.21 / sizes.sum()))
    assert 0.925 <= np.mean(ours) <= 0.975
    assert np.mean(naive) < 0.7


def test_on_much_data_the_interval_is_the_bootstraps():
    right, sizes = sentences(np.random.default_rng(0), 2000)
    expected = stats.bootstrap(
        (right, sizes),
        lambda a, b, axis: a.sum(axis) / b.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=2000,
        random_state=0,
    ).confidence_interval
    assert shares(right, sizes=sizes).interval == pytest.approx(tuple(expected), abs=0.001)


@pytest.mark.parametrize("design", simulation.DESIGNS.values(), ids=simulation.DESIGNS)
def test_every_metric_is_covered_at_the_ceiling(design):
    random = np.random.default_rng(0)
    found = [simulation.covers(design, design.sizes[0], 0.99, random) for _ in range(200)]
    assert np.mean(found, axis=0).min() >= 0.92


@pytest.mark.parametrize(("wins", "losses"), [(4, 0), (6, 0), (15, 5), (20, 20), (0, 0)])
def test_the_paired_test_of_accuracies_is_mcnemars_exact_one(wins, losses):
    rows = np.arange(100)
    test = shares(rows >= losses).minus(shares(rows < 100 - wins))
    expected = stats.binomtest(wins, wins + losses).pvalue if wins else 1
    assert (test.difference, test.p) == pytest.approx(((wins - losses) / 100, expected))
    if (wins, losses) == (4, 0):
        assert test.interval[0] < 0


def test_few_sentences_give_no_interval_and_one_gives_no_test():
    better, worse = shares([9, 8, 7], sizes=9), shares([1, 2, 3], sizes=9)
    assert better.interval is None
    assert better.minus(worse) == (pytest.approx(2 / 3), None, 0.25)
    assert shares([9], sizes=9).minus(shares([1], sizes=9)) is None


@pytest.mark.parametrize(("count", "tolerance"), [(9, 1e-9), (15, 0.03)])
def test_f1_of_several_labels_and_seeds_is_tested_as_by_scipy(count, tolerance):
    random = np.random.default_rng(0)
    wholes = random.integers(8, 12, (2, 3, count))
    terms = np.stack([random.binomial(wholes, [[[0.6]], [[0.5]]]), wholes], axis=-1)
    pooled = np.concatenate(terms, axis=1)

    def gap(*rows, axis):
        sums = [pooled[:, each].sum(axis=-2) for each in rows]
        first, second = ((each[..., 0] / each[..., 1]).mean(axis=0) for each in sums)
        return first - second

    rows = np.arange(2 * count).reshape(2, -1)
    expected = stats.permutation_test(rows, gap, permutation_type="samples", n_resamples=np.inf)
    first, second = (estimate(list(seeds), "f1", np.arange(count)) for seeds in terms)
    assert first.minus(second).difference == pytest.approx(expected.statistic)
    assert first.minus(second).p == pytest.approx(expected.pvalue, abs=tolerance)


def test_the_paired_test_holds_its_level_and_finds_a_small_steady_gain():
    random, alarms = np.random.default_rng(1), []
    for _ in range(400):
        sizes, chances = random.integers(5, 30, 150), random.beta(1.4, 0.6, 150)
        a, b = (shares(random.binomial(sizes, chances), sizes=sizes) for _ in "ab")
        alarms.append(a.minus(b).p < 0.05)
    assert 0.02 <= np.mean(alarms) <= 0.08
    right, sizes = sentences(random)
    worse = right - ((right > 0) & (random.random(150) < 0.2))
    a, b = shares(right, sizes=sizes), shares(worse, sizes=sizes)
    assert a.interval[0] < b.score  # the intervals overlap, yet
    assert a.minus(b).p < 0.01
    assert a.minus(a).p == 1


def test_a_correlations_interval_is_fishers_and_its_test_ignores_the_scale():
    y, noise, more = np.random.default_rng(0).normal(size=(3, 2000))
    found, expected = correlation(y + noise, y), stats.pearsonr(y + noise, y)
    assert found.score == pytest.approx(expected.statistic)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()), abs=0.005)
    tests = [found.minus(correlation(a * (y + 1.2 * more) + a, y)) for a in (1, 100)]
    assert tests[0].p == tests[1].p < 0.01


def test_a_correlation_with_a_constant_is_undefined():
    varied, constant = np.arange(20.0), np.full(20, 0.3)
    for found in correlation(varied, constant), correlation(constant, varied):
        assert math.isnan(found.score)
        assert found.interval is found.minus(correlation(varied, varied)) is None


def test_bleu_from_sums_is_sacrebleus():
    random = np.random.default_rng(0)
    for length, reference in random.integers(0, 9, (300, 2)).tolist():
        totals = [max(0, length - k) for k in range(4)]
        matches = sorted(random.binomial(totals, 0.4).tolist(), reverse=True)
        expected = BLEU.compute_bleu(matches[:], totals, length, reference, "exp").score
        sums = np.array([length, reference, *matches, *totals], float)
        assert score_of("bleu", sums) == pytest.approx(expected)
