"""The test of an erasure against its controls, and the controls' labels, on arrays."""

import numpy as np
import pytest
from scipy import stats

from probing.analyses.against_control import against_controls
from probing.analyses.erasure_controls import control_labels
from probing.core.intervals import estimate
from probing.core.ragged import Ragged
from probing.core.targets import Targets

pytestmark = pytest.mark.quick


def loss(bits):
    """Of texts with one piece each."""
    return estimate([np.stack([bits, np.ones_like(bits)], 1)], "loss_bits", np.arange(len(bits)))


def p_of_harm(erased, controls):
    return against_controls(loss(erased), list(map(loss, controls)), higher_is_better=False).p


def test_with_no_noise_from_the_texts_it_is_students_test_of_one_more_draw():
    texts = np.random.default_rng(0).gamma(5, size=60)
    harms = [0.01, 0.02, 0.04]
    expected = stats.ttest_ind([0.1], harms, alternative="greater").pvalue
    controls = [texts + harm for harm in harms]
    assert p_of_harm(texts + 0.1, controls) == pytest.approx(expected, rel=1e-4)
    as_gain = against_controls(loss(texts + 0.1), list(map(loss, controls)), higher_is_better=True)
    assert as_gain.p == pytest.approx(1 - expected, rel=1e-4)


def test_with_equal_controls_it_is_the_paired_test_over_the_texts():
    random = np.random.default_rng(0)
    control = random.gamma(5, size=2000)
    erased = control + random.normal(0.04, 1, 2000)
    expected = stats.ttest_rel(erased, control, alternative="greater").pvalue
    assert p_of_harm(erased, [control] * 3) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("spread", [0, 0.02, 0.3])
def test_one_more_control_is_seldom_found_worse_and_real_harm_is(spread):
    """Each eraser does its own harm, and each text adds noise of its own."""
    random = np.random.default_rng(1)
    false, true = [], []
    for _ in range(200):
        first, *others = 5 + random.normal(0, spread, (4, 1)) + random.normal(0, 0.2, (4, 100))
        false.append(p_of_harm(first, others) <= 0.05)
        true.append(p_of_harm(first + 0.2 + 8 * spread, others) <= 0.05)
    assert np.mean(false) <= 0.08
    assert np.mean(true) >= 0.95


def targets(labels):
    rows = np.arange(len(labels) + 1)
    names = tuple(map(str, range(labels.max() + 1)))
    return Targets(Ragged(labels, rows), names, rows, rows[:-1])


def test_a_control_follows_the_words_and_has_even_the_rarest_label():
    random = np.random.default_rng(0)
    words = random.integers(400, size=4000)
    labels = (words < 100).astype(np.int32)
    labels[:3] = 2, 3, 4
    draws = [control_labels(targets(labels), words, np.arange(4000), seed) for seed in range(5)]
    for drawn in (draw.labels.values for draw in draws):
        assert len(set(zip(words, drawn, strict=True))) == 400
        assert set(drawn) == {0, 1, 2, 3, 4}
        assert np.mean(drawn == 1) == pytest.approx(0.25, abs=0.08)
        assert abs(np.corrcoef(drawn == 1, labels == 1)[0, 1]) < 0.2
    assert len({draw.key for draw in draws}) == 5


def test_a_control_is_not_the_concept_where_two_words_decide_that():
    words = np.arange(400) % 2
    for seed in range(5):
        drawn = control_labels(targets(words), words, np.arange(400), seed).labels.values
        assert drawn.sum() == 200
        assert abs(np.corrcoef(drawn, words)[0, 1]) < 0.2
