import numpy as np
import pytest
import torch
from scipy.stats import pearsonr
from sklearn import metrics as sk

from probing.core.metrics import ClassMetrics, LabelMetrics, ValueMetrics
from probing.core.objectives import Sigmoid, Softmax

LOGITS = torch.tensor(
    [
        [2, -1, -3, -2],
        [-1, 1.5, 0.5, -2],
        [-2, -1, -0.5, -3],
        [1, -2, 2, -1],
        [-1, 3, -2, -0.5],
        [-2, -1, -1, 0.7],
    ]
)
GOLD = torch.tensor(
    [[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 1, 0], [0, 0, 0, 1], [0, 1, 0, 1]]
)
NAMES = ("mcc", "acc", "f1", "precision", "recall")


@pytest.mark.parametrize(
    ("logits", "expected", "loss"),
    [
        (LOGITS, (0.518563, 0.333333, 0.666667, 0.714286, 0.625), 0.466421),
        (torch.full_like(LOGITS, -1), (0, 0, 0, 0, 0), 0.646595),
    ],
)
def test_jiants_own_values(logits, expected, loss):
    metrics, mask = LabelMetrics("abcd"), torch.ones(6, dtype=torch.bool)
    metrics.update(Sigmoid().decide(logits), GOLD, mask)
    assert [metrics.compute()[name] for name in NAMES] == pytest.approx(expected, abs=1e-6)
    output = Sigmoid().output(logits, {"labels": GOLD, "target_mask": mask})
    assert output["loss"].item() / 6 == pytest.approx(loss, abs=1e-6)


def test_a_logit_of_zero_is_a_prediction():
    assert Sigmoid().decide(torch.tensor([0.0, -1e-9])).tolist() == [True, False]


@pytest.mark.parametrize("seed", range(10))
def test_label_metrics_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    gold, predicted = random.random((2, 7, 9, 5)) < random.uniform(0.1, 0.6)
    predicted[..., 4] = False  # a label that training never saw
    mask = random.random((7, 9)) < 0.8
    metrics = LabelMetrics("abcde", excluded={"b"})
    for part in slice(0, 2), slice(2, 7):
        metrics.update(*map(torch.tensor, (predicted[part, :, :4], gold[part], mask[part])))
    gold, predicted = gold[mask], predicted[mask]
    cells, kept = (gold.ravel(), predicted.ravel()), {"labels": [0, 2, 3, 4], "zero_division": 0}
    assert metrics.compute() == pytest.approx(
        {
            "mcc": sk.matthews_corrcoef(*cells),
            "acc": sk.accuracy_score(gold, predicted),
            "precision": sk.precision_score(*cells),
            "recall": sk.recall_score(*cells),
            "f1": sk.f1_score(*cells),
            "macro_f1": sk.f1_score(gold, predicted, average="macro", **kept),
            "micro_f1": sk.f1_score(gold, predicted, average="micro", **kept),
        }
    )
    table = [list(row.values()) for row in metrics.details()["per_label"].values()]
    expected = sk.precision_recall_fscore_support(gold, predicted, zero_division=0)
    np.testing.assert_allclose(table, np.transpose(expected))


def test_class_metrics_and_softmax_loss_equal_scikit_learns():
    random = np.random.default_rng(0)
    logits, labels = torch.tensor(random.normal(size=(200, 4))), random.integers(4, size=200)
    batch = {"labels": torch.eye(4)[labels], "target_mask": torch.ones(200, dtype=torch.bool)}
    metrics = ClassMetrics("abcd")
    metrics.update(Softmax().decide(logits), *batch.values())
    guesses = logits.argmax(dim=1)
    assert metrics.compute() == pytest.approx(
        {
            "accuracy": sk.accuracy_score(labels, guesses),
            "macro_f1": sk.f1_score(labels, guesses, average="macro"),
        }
    )
    expected = sk.log_loss(labels, logits.softmax(dim=1).numpy(), normalize=False)
    assert Softmax().output(logits, batch)["loss"].item() == pytest.approx(expected, rel=1e-5)


def test_value_metrics_hold_their_digits_far_from_zero():
    random = np.random.default_rng(0)
    gold = 1e8 + random.normal(size=300)
    predicted = gold + random.normal(size=300)
    metrics = ValueMetrics(centre=1e8)
    metrics.update(
        torch.tensor(predicted)[:, None], torch.tensor(gold)[:, None], torch.ones(300) > 0
    )
    expected = {
        "mse": sk.mean_squared_error(gold, predicted),
        "pearson": pearsonr(gold, predicted)[0],
    }
    assert metrics.compute() == pytest.approx(expected)
