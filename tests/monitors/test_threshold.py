"""The threshold's rule, on scores whose true rates are known."""

import numpy as np
import pytest
from scipy import stats

from probing.errors import UserError
from probing.monitors.threshold import checked_fpr, rates_by_length, threshold_for

REPEATS = 1000


def distinct(scores):
    return np.arange(len(scores))


@pytest.mark.parametrize(
    ("count", "fpr", "rank"), [(99, 0.01, 99), (250, 0.01, 249), (99, 0.45, 55)]
)
def test_the_threshold_is_the_score_at_its_rank(count, fpr, rank):
    scores = np.random.default_rng(0).permutation(count) + 1.0
    threshold = threshold_for(scores, distinct(scores), fpr)
    assert threshold.value == rank
    assert threshold.interval == pytest.approx(stats.beta(count + 1 - rank, rank).interval(0.95))


def unrelated(random):
    scores = random.normal(size=300)
    return scores, distinct(scores), stats.norm.sf


def joined_thrice(random):
    """Each text is there three times, by mistake."""
    scores = random.normal(size=110)
    return scores.repeat(3), distinct(scores).repeat(3), stats.norm.sf


def one_common_reply(random):
    """A tenth of all texts are one, with a high score that rounding moves a little."""
    is_common = random.random(300) < 0.1
    scores = np.where(is_common, 3 + random.uniform(-1e-6, 1e-6, 300), random.normal(size=300))

    def rate(threshold):
        return 0.9 * stats.norm.sf(threshold) + 0.1 * np.clip((3 + 1e-6 - threshold) / 2e-6, 0, 1)

    return scores, np.where(is_common, -1, distinct(scores)), rate


def few_values(random):
    scores = random.poisson(2, 300).astype(float)
    return scores, distinct(scores), lambda threshold: stats.poisson.sf(threshold, 2)


@pytest.mark.parametrize("draw", [unrelated, joined_thrice, one_common_reply, few_values])
def test_new_benign_texts_are_flagged_no_more_often_than_asked(draw):
    random = np.random.default_rng(1)
    fpr = 0.02
    rates = []
    covered = 0
    for _ in range(REPEATS):
        scores, copies, true_rate = draw(random)
        value, (low, high) = threshold_for(scores, copies, fpr)
        rates.append(true_rate(value))
        covered += low <= rates[-1] <= high
    assert np.mean(rates) <= fpr + 3 * stats.sem(rates)
    assert covered >= 0.92 * REPEATS
    if draw is unrelated:  # Nor is it needlessly careful.
        assert np.mean(rates) > 0.9 * fpr
        assert covered < 0.98 * REPEATS


def test_copies_are_not_enough_texts():
    scores = np.arange(98.0)
    with pytest.raises(UserError, match=r"at least 99 .* are 98 \(of 196"):
        threshold_for(scores.repeat(2), distinct(scores).repeat(2), 0.01)


@pytest.mark.parametrize("fpr", [0, 1, 5, float("nan"), "1%", None])
def test_a_rate_is_between_0_and_1(fpr):
    with pytest.raises(UserError, match="`fpr` is"):
        checked_fpr(fpr)


def test_rates_are_given_for_each_quarter_by_length():
    lengths = np.arange(1, 41)
    rates = rates_by_length(lengths, lengths > 37)
    assert [(each["shortest"], each["longest"], each["rate"]) for each in rates] == [
        (1, 10, 0),
        (11, 20, 0),
        (21, 30, 0),
        (31, 40, 0.3),
    ]
    assert rates[-1]["interval"] == pytest.approx(stats.binomtest(3, 10).proportion_ci())
