"""The exact solver against scikit-learn, with vectors both held in memory and streamed."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

from probing.core.features import ArrayFeatures
from probing.core.ragged import Ragged
from probing.core.site import Site
from probing.errors import UserError
from probing.estimators.linear import FeatureSource, Problem, lbfgs, logistic, rows, solve
from scripts import simulate_penalty


@pytest.fixture(params=["held", "streamed"])
def memory(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(rows, "HELD", 1500)


def data(count, width, outputs, seed=0):
    """Correlated features, one constant and one with a huge mean, and noisy linear scores."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(count, width)) + generator.normal(size=(count, 1))
    scores = x[:, :8] @ generator.normal(size=(8, outputs)) / 2
    x *= generator.uniform(0.2, 5, width)
    x[:, -1], x[:, -2] = 3.0, x[:, -2] + 3000
    return x.astype(np.float32), scores + generator.normal(size=scores.shape)


def source(x):
    return FeatureSource(ArrayFeatures({Site(0): x}), [Site(0)])


def fit(x, problem, val=None, **options):
    val = None if val is None else [source(val)]
    return solve([source(x)], val, [problem], **options)[0][0]


def probabilities(solution, x):
    logits = solution.logits(torch.from_numpy(x))
    return (logits.softmax(1) if solution.softmax else logits.sigmoid()).numpy()


def scaled(x):
    return StandardScaler().fit_transform(x.astype(float))


def reference(z, y, l2):
    model = LogisticRegression(C=1 / (l2 * len(z)) if l2 else 1e12, tol=1e-9, max_iter=5000)
    return model.fit(z, y).predict_proba(z)


def lists(table):
    return Ragged(table.nonzero()[1], np.concatenate([[0], table.sum(1).cumsum()]))


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize(
    ("count", "width", "l2"), [(1300, 12, 1e-3), (1300, 12, 0.0), (40, 100, 1e-2), (150, 200, 1e-3)]
)
def test_probabilities_equal_scikit_learns(memory, classes, count, width, l2):
    x, scores = data(count, width, classes)
    order = scores.argmax(1).argsort()
    x, y = x[order], scores.argmax(1)[order]
    solution = fit(x, Problem("classes", classes, y, l2=l2))
    found = probabilities(solution, x)
    assert solution.converged and solution.l2 == l2
    assert len(solution.weight) == (1 if classes == 2 else classes)
    assert abs(found - reference(scaled(x), y, l2)[:, -found.shape[1] :]).max() < 0.01


@pytest.mark.parametrize("seed", range(4))
def test_a_class_that_the_held_sample_lacks_does_not_end_the_search(monkeypatch, seed):
    monkeypatch.setattr(rows, "HELD", 1000 * 96)
    x, scores = data(4000, 96, 6, seed)
    y = scores.argmax(1)
    unheld = np.setdiff1d(np.arange(3000), rows.sample(np.arange(3000), 1000))
    y[unheld[:3]] = 6
    solution = fit(x[:3000], Problem("classes", 7, y[:3000], y[3000:]), x[3000:])
    x, y = x[:3000], y[:3000]
    best = LogisticRegression(C=1 / (solution.l2 * 3000), tol=1e-8, max_iter=5000).fit(scaled(x), y)
    least = log_loss(y, best.predict_proba(scaled(x))) + solution.l2 / 2 * (best.coef_**2).sum()
    ours = (
        log_loss(y, probabilities(solution, x)) + solution.l2 / 2 * solution.weight.square().sum()
    )
    assert solution.converged and ours < 1.005 * least


@pytest.fixture
def starts(monkeypatch):
    """The objective on all the rows before the minibatches and after them."""
    monkeypatch.setattr(rows, "HELD", 400 * 24)
    found, approach = [], logistic.approach

    def recorded(loss_of, divide, l2, at, chosen):
        end = yield from approach(loss_of, divide, l2, at, chosen)
        for point in at, end:
            loss, *_ = yield from loss_of(chosen)(point)
            found.append(float(loss + l2 / 2 * point[..., :-1].square().sum()))
        return end

    monkeypatch.setattr(logistic, "approach", recorded)
    return found


def test_minibatches_lose_no_ground_on_classes_that_are_nearly_separable(starts):
    generator = np.random.default_rng(0)
    y = generator.integers(4, size=8000)
    x = generator.normal(size=(4, 24))[y] + 0.3 * generator.normal(size=(8000, 24))
    wrong = np.setdiff1d(np.arange(8000), rows.sample(np.arange(8000), 400))[::2000]
    y[wrong] = (y[wrong] + 1) % 4
    fit(x.astype(np.float32), Problem("classes", 4, y, l2=1e-7, tolerance=1e-3))
    assert starts[1] <= starts[0]


@pytest.mark.parametrize("loss", ["classes", "labels"])
def test_minibatches_end_near_the_minimum_on_rows_sorted_by_class(starts, loss):
    x, scores = data(8000, 24, 4)
    order = scores.argmax(1).argsort()
    x, scores = x[order], scores[order]
    columns = [scores.argmax(1)] if loss == "classes" else list((scores > 1).T)
    fit(x, Problem(loss, 4, columns[0] if loss == "classes" else lists(scores > 1), l2=1e-3))
    least = 0
    for y in columns:
        best = LogisticRegression(C=1 / 8, tol=1e-8, max_iter=5000).fit(scaled(x), y)
        least += log_loss(y, best.predict_proba(scaled(x))) + 5e-4 * (best.coef_**2).sum()
    assert starts[0] > 1.03 * least and starts[1] == pytest.approx(least, rel=2e-3)


@pytest.mark.parametrize("rare", [0, 6])
def test_the_default_fit_of_many_rows_is_near_the_minimum(starts, rare):
    x, scores = data(8400, 24, 4, seed=3)
    y = scores.argmax(1)
    y[np.argsort(x[:8000, 9])[:rare]] = 4
    solution = fit(x[:8000], Problem("classes", y.max() + 1, y[:8000], y[8000:]), x[8000:])
    x, y = x[:8000], y[:8000]
    best = LogisticRegression(C=1 / (solution.l2 * 8000), solver="newton-cholesky", tol=1e-8)
    chances = best.fit(scaled(x), y).predict_proba(scaled(x))
    least = log_loss(y, chances) + solution.l2 / 2 * (best.coef_**2).sum()
    penalty = solution.l2 / 2 * float(solution.weight.square().sum())
    assert starts and solution.converged
    assert log_loss(y, probabilities(solution, x)) + penalty < 1.003 * least


def test_a_descent_that_goes_on_under_another_l2_owes_nothing_to_a_slower_one():
    """On quadratic losses. The first is soon at its minimum, and waits for the second."""
    steepness = torch.stack([torch.linspace(0.2, 1, 30), torch.logspace(-3, 0, 30)])

    def path(steepness):
        steepness = steepness[None, :, None]

        def evaluate(at):
            yield from ()
            loss = 1 + (steepness * (at - 1) ** 2).sum((2, 3), keepdim=True) / 2
            return loss, steepness * (at - 1), torch.ones_like(loss)

        descent = yield from lbfgs.Descent.start(evaluate, torch.zeros_like(steepness), 1.0)
        done = torch.zeros_like(descent.loss, dtype=torch.bool)
        for l2, tolerance in (0.01, 1e-3), (0.001, 1e-3), (0.1, 1e-3), (0.5, 1e-9):
            l2 = torch.tensor(l2)
            yield from descent.minimise(evaluate, lambda step, _: step.clone(), l2, done, tolerance)
            yield descent.at[0, 0, 0]

    together = list(path(steepness))
    torch.testing.assert_close(together, list(path(steepness[:1])), atol=1e-5, rtol=0)
    minimum = torch.cat([steepness[0, :-1] / (steepness[0, :-1] + 0.5), torch.ones(1)])
    torch.testing.assert_close(together[-1], minimum, atol=1e-3, rtol=0)


def test_raw_features(memory):
    x, scores = data(300, 12, 3)
    y = scores.argmax(1)
    solution = fit(x, Problem("classes", 3, y, l2=0.1), standardize=False)
    expected = reference(x.astype(float) - x.mean(0), y, 0.1)
    assert abs(probabilities(solution, x) - expected).max() < 0.01


def test_several_labels_are_a_regression_each(memory):
    x, scores = data(1100, 12, 5)
    on = scores > 1
    on[:, 3], on[:, 4] = False, True
    solution = fit(x, Problem("labels", 5, lists(on), lists(on), l2=0.01), x)
    found = probabilities(solution, x)
    for label in range(3):
        assert abs(found[:, label] - reference(scaled(x), on[:, label], 0.01)[:, 1]).max() < 0.01
    assert np.allclose(found[:, 3:], [1 / 1102, 1101 / 1102])
    assert solution.absent.tolist() == [False, False, False, True, True]
    assert solution.val_loss == pytest.approx(5 * log_loss(on.ravel(), found.ravel()), rel=1e-4)


@pytest.mark.parametrize(("count", "width", "l2"), [(1300, 12, 0.1), (1300, 12, 0), (40, 100, 0.1)])
def test_regression_equals_ridge(memory, count, width, l2):
    x, y = data(count, width, 2)
    solution = fit(x, Problem("values", 2, y + 50, y + 50, l2=l2), x)
    expected = Ridge(alpha=l2 * count, solver="svd").fit(scaled(x), y + 50).predict(scaled(x))
    assert abs(solution.logits(torch.from_numpy(x)).numpy() - expected).max() < 1e-3
    assert solution.val_loss == pytest.approx(((expected - y - 50) ** 2).mean(), rel=1e-2)


@pytest.mark.parametrize(("count", "width"), [(80, 30), (40, 100)])
def test_regression_chooses_by_leave_one_out(count, width):
    x, y = data(count, width, 1)
    grid = np.logspace(-3, 2, 11)
    solution = fit(x, Problem("values", 1, y[:, 0], l2=tuple(grid)))
    assert solution.l2 * count == pytest.approx(RidgeCV(grid * count).fit(scaled(x), y).alpha_)


def test_a_grid_is_chosen_by_validation_loss():
    x, scores = data(400, 40, 3)
    y, grid = scores.argmax(1), (1e-4, 10.0, 0.03)
    problem = Problem("classes", 3, y[:100], y[100:], l2=grid)
    each = [fit(x[:100], replace(problem, l2=l2), x[100:]) for l2 in grid]
    losses = [log_loss(y[100:], probabilities(solution, x[100:])) for solution in each]
    chosen = fit(x[:100], problem, x[100:])
    assert chosen.l2 == grid[np.argmin(losses)] == 0.03
    assert chosen.val_loss == pytest.approx(min(losses), rel=1e-3)
    assert fit(x[:100], replace(problem, l2=None), x[100:]).val_loss < 1.02 * min(losses)


@pytest.mark.parametrize("seed", [1, 7, 54, 70, 89, 102, 137, 168, 221])
def test_the_default_l2_is_the_best_of_the_whole_path(seed):
    problem = simulate_penalty.draw(seed)
    best = min(simulate_penalty.losses_on_path(problem))
    assert simulate_penalty.default_loss(problem) == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize("tolerance", [0.1, 1e-8])
@pytest.mark.parametrize(("classes", "seen"), [(2, [0]), (2, [1, 1]), (4, [2]), (4, [0, 3] * 9)])
def test_an_absent_class_has_a_fixed_probability(classes, seen, tolerance):
    x, _ = data(60, 12, 1)
    y, count = np.array(seen), len(seen)
    val = np.arange(60) % (classes + 1)
    solution = fit(x[:count], Problem("classes", classes, y, val, tolerance=tolerance), x)
    found = probabilities(solution, x)
    found = np.hstack([1 - found, found]) if classes == 2 else found
    absent = ~np.isin(np.arange(classes), seen)
    assert solution.converged and solution.absent.tolist() == absent.tolist()
    assert np.allclose(found[:, absent], 1 / (count + classes))
    known = val < classes
    assert solution.val_loss == pytest.approx(-np.log(found[known, val[known]]).mean(), rel=1e-4)


def test_a_block_with_two_of_the_classes_is_scikit_learns():
    x, scores = data(60, 12, 2)
    y = 2 * scores.argmax(1)
    found = probabilities(fit(x, Problem("classes", 3, y, l2=0.1)), x)
    assert abs(found[:, [0, 2]] * 63 / 62 - reference(scaled(x), y, 0.1)).max() < 0.01


@pytest.mark.parametrize("classes", [2, 3])
def test_separable_rows_without_a_penalty_do_not_converge(classes):
    x, scores = data(30, 50, classes)
    solution = fit(x, Problem("classes", classes, scores.argmax(1), l2=0.0))
    assert not solution.converged and solution.weight.isfinite().all()


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_noise_in_a_constant_feature_is_not_magnified(memory, dtype):
    x, scores = data(300, 12, 2)
    x, y = x.astype(dtype), scores.argmax(1)
    x[:, 0], x[:, 1] = np.where(y, dtype(7), np.nextafter(dtype(7), dtype(8))), y * 1e-7
    solution = fit(x, Problem("classes", 2, y, l2=1e-3))
    assert solution.scale[[0, 1, -1]].tolist() == [1, 1, 1]
    assert (solution.weight[0] == 0).nonzero().flatten().tolist() == [0, 1, 11]


def test_side_by_side_equals_alone_and_repeats(memory):
    x, scores = data(500, 16, 3)
    y, generator = scores.argmax(1), np.random.default_rng(0)
    plain = Problem("classes", 3, y[:400], y[400:])
    problems = [
        plain,
        replace(plain, labels=generator.permutation(y[:400])),
        *(replace(plain, rows=generator.permutation(400)[:size]) for size in (1, 6, 200)),
        Problem("labels", 3, lists(scores[:400] > 0), lists(scores[400:] > 0)),
        Problem("labels", 3, lists(scores[:400] > 1), lists(scores[400:] > 1)),
        Problem("values", 3, scores[:400]),
    ]
    layers = [x, np.sin(x)]
    train, val = ([source(v[part]) for v in layers] for part in (np.s_[:400], np.s_[400:]))
    together, again = solve(train, val, problems), solve(train, val, problems)
    for vectors, solutions, repeats in zip(layers, together, again, strict=True):
        for problem, solution, repeat in zip(problems, solutions, repeats, strict=True):
            alone = fit(vectors[:400], problem, vectors[400:])
            assert solution.converged and solution.l2 == alone.l2
            assert (
                abs(probabilities(solution, vectors) - probabilities(alone, vectors)).max() < 0.01
            )
            assert torch.equal(solution.weight, repeat.weight)


def test_bad_input_is_refused():
    x, scores = data(20, 12, 2)
    problem = Problem("classes", 2, scores.argmax(1))
    with pytest.raises(UserError, match="l2 is -1"):
        fit(x, replace(problem, l2=-1))
    with pytest.raises(UserError, match="no training targets"):
        fit(x, replace(problem, rows=np.arange(0)))
    x[3, 3] = np.inf
    with pytest.raises(UserError, match="NaN or infinity"):
        fit(x, problem)
