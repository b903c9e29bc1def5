"""Rows of unequal weight, against scikit-learn's `sample_weight`."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

from probing.core.features import ArrayFeatures
from probing.core.site import Site
from probing.estimators.linear import rows as reading
from probing.estimators.linear.problem import Problem
from probing.estimators.linear.solver import solve


def drawn(seed, count=1500):
    """The light rows are on another scale, and their labels say nothing."""
    random = np.random.default_rng(seed)
    weights = np.where(random.random(count) < 0.1, 1.0, 0.01)
    vectors = random.normal(size=(count, 6)).astype(np.float32)
    labels = np.where(weights == 1, vectors[:, 0] > 0.5, random.random(count) < 0.5).astype(int)
    vectors[weights < 1] = vectors[weights < 1] * 2 + 1
    return vectors, labels, weights


def source(vectors):
    return [reading.FeatureSource(ArrayFeatures({Site(0): vectors}), [Site(0)])]


def reference(vectors, labels, weights, l2, balanced=False):
    scaler = StandardScaler().fit(vectors, sample_weight=weights)
    if balanced:
        weights = weights / np.bincount(labels, weights)[labels]
    model = LogisticRegression(C=1 / (l2 * weights.sum()), tol=1e-9)
    model.fit(scaler.transform(vectors), labels, weights)
    return lambda new: model.decision_function(scaler.transform(new))


@pytest.mark.parametrize(("streams", "balanced"), [(False, False), (True, False), (False, True)])
def test_the_fit_and_its_scales_are_weighted(streams, balanced, monkeypatch):
    if streams:
        monkeypatch.setattr(reading, "HELD", 6 * 200)
    vectors, labels, weights = drawn(0)
    problem = Problem("classes", 2, labels, l2=0.05, row_weights=weights, balanced=balanced)
    ((solution,),) = solve(source(vectors), None, [problem])
    wanted = reference(vectors, labels, weights, 0.05, balanced)(vectors)
    assert solution.logits(torch.from_numpy(vectors))[:, 0].numpy() == pytest.approx(
        wanted, abs=5e-3
    )


def test_l2_is_chosen_by_the_weighted_loss():
    train = drawn(0)
    vectors, labels, weights = drawn(1)
    grid = (10.0, 0.01)
    chances = [1 / (1 + np.exp(-reference(*train, l2)(vectors))) for l2 in grid]
    losses = [log_loss(labels, each, sample_weight=weights) for each in chances]
    assert np.argmin(losses) != np.argmin([log_loss(labels, each) for each in chances])
    problem = Problem(
        "classes", 2, train[1], labels, l2=grid, row_weights=train[2], val_row_weights=weights
    )
    ((solution,),) = solve(source(train[0]), source(vectors), [problem])
    assert solution.l2 == grid[np.argmin(losses)]
    assert solution.val_loss == pytest.approx(min(losses), abs=1e-3)


@pytest.mark.parametrize("within", [False, True])
def test_a_sample_of_pieces_does_not_weaken_l2(within, monkeypatch):
    """A text's 40 pieces are nearly one vector, so all are worth no more than the sample."""
    random = np.random.default_rng(0)
    labels = np.arange(160) % 2
    texts = random.normal(size=(160, 32)) + 0.2 * labels[:, None]
    vectors = (texts.repeat(40, 0) + 0.3 * random.normal(size=(6400, 32))).astype(np.float32)
    labels = labels.repeat(40)
    weights = np.ones(6400)
    first, second = np.split(np.arange(6400), 2)
    choosing = {"inner": second}
    if not within:
        choosing = {"rows": first, "val_rows": second, "val_labels": labels}
        choosing |= {"val_row_weights": weights, "val_parts": np.arange(6400) // 40 % 3}
    problem = Problem("classes", 2, labels, row_weights=weights, **choosing)
    ((in_memory,),) = solve(source(vectors), source(vectors), [problem])
    monkeypatch.setattr(reading, "HELD", 32 * 150)
    ((streamed,),) = solve(source(vectors), source(vectors), [problem])
    assert streamed.l2 == in_memory.l2
    assert streamed.weight.numpy() == pytest.approx(in_memory.weight.numpy(), abs=0.02)


def test_the_class_means_are_weighted():
    vectors, labels, weights = drawn(0)
    problem = Problem("classes", 2, labels, row_weights=weights, by_means=True)
    ((solution,),) = solve(source(vectors), None, [problem])
    no, yes = (np.average(vectors, 0, weights * (labels == label)) for label in (0, 1))
    wanted = (vectors - (no + yes) / 2) @ (yes - no)
    assert solution.logits(torch.from_numpy(vectors))[:, 0].numpy() == pytest.approx(
        wanted, abs=1e-3
    )
