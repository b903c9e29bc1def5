"""How near the default `l2` comes to the best of its whole path, on seeded problems.

    python scripts/simulate_penalty.py --problems 240

The best is scikit-learn's lowest validation loss over the same values, each solved by itself.
"""

import argparse
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

from probing.core.features import ArrayFeatures
from probing.core.site import Site
from probing.estimators.linear import FeatureSource, Problem, solve

KINDS = ("plain", "weak", "none", "buried", "misleading", "two signals")
VALIDATED = 300


class Data(NamedTuple):
    train: np.ndarray
    labels: np.ndarray
    val: np.ndarray
    val_labels: np.ndarray
    classes: int


def draw(seed: int) -> Data:
    """The kinds take turns, and in every second round validation has other shares of the classes.

    A `buried` signal lies where the features hardly vary, so that only a weak penalty lets it
    through. With `misleading`, the widest direction also tells the classes apart in training, but
    the wrong way round on validation. `two signals` adds to that an easy, partial signal.
    """
    random = np.random.default_rng(seed)
    kind = KINDS[seed % len(KINDS)]
    is_shifted = seed // len(KINDS) % 2
    count = int(random.choice([60, 200, 600, 1500]))
    width = int(random.choice([12, 32, 96]))
    classes = int(random.choice([2, 2, 3, 5]))
    shares = random.dirichlet(np.full(classes, 20))
    val_shares = random.dirichlet(np.full(classes, 2)) if is_shifted else shares
    labels = random.permutation(np.r_[:classes, random.choice(classes, count - classes, p=shares)])
    val_labels = random.choice(classes, VALIDATED, p=val_shares)

    # Along the principal axes, the widest first, and in units of each one's spread.
    means = np.zeros((classes, width))
    if kind in ("plain", "weak"):
        means += random.normal(size=means.shape) * (2 if kind == "plain" else 0.4) / width**0.5
    elif kind != "none":
        means[:, -3:] = random.normal(size=(classes, 3))
    val_means = means.copy()
    if kind in ("misleading", "two signals"):
        axis = 0 if kind == "misleading" else 3
        means[:, axis] = np.linspace(-0.4, 0.4, classes)
        val_means[:, axis] = -means[:, axis]
    if kind == "two signals":
        means[:, 0] = val_means[:, 0] = random.permutation(np.linspace(-0.5, 0.5, classes))
    spreads = np.arange(1, width + 1) ** -random.uniform(0.3, 1.2)
    axes = np.linalg.qr(random.normal(size=(width, width))).Q
    train, val = (
        ((centres + random.normal(size=centres.shape)) * spreads @ axes).astype(np.float32)
        for centres in (means[labels], val_means[val_labels])
    )
    return Data(train, labels, val, val_labels, classes)


def default_loss(data: Data) -> float:
    train, val = (
        FeatureSource(ArrayFeatures({Site(0): x}), [Site(0)]) for x in (data.train, data.val)
    )
    problem = Problem("classes", data.classes, data.labels, data.val_labels)
    ((solution,),) = solve([train], [val], [problem])
    logits = solution.logits(torch.from_numpy(data.val)).double()
    chances = logits.softmax(1) if solution.softmax else logits.sigmoid()
    return log_loss(data.val_labels, chances.numpy(), labels=range(data.classes))


def losses_on_path(data: Data) -> list[float]:
    count = len(data.train)
    scaler = StandardScaler().fit(data.train.astype(float))
    train, val = (scaler.transform(x.astype(float)) for x in (data.train, data.val))
    model = LogisticRegression(solver="newton-cg", tol=1e-7, max_iter=1000, warm_start=True)
    losses = []
    for l2 in 100, 10, *10 ** -np.arange(0, np.log10(10 * count) + 0.25, 0.5):
        model.set_params(C=1 / (l2 * count)).fit(train, data.labels)
        losses.append(log_loss(data.val_labels, model.predict_proba(val), labels=model.classes_))
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--problems", type=int, default=240)
    seeds = range(parser.parse_args().problems)
    excess = np.array([default_loss(d) / min(losses_on_path(d)) - 1 for d in map(draw, seeds)])
    by_kind = {kind: excess[number :: len(KINDS)] for number, kind in enumerate(KINDS)}
    for kind, its_excess in (by_kind | {"all": excess}).items():
        within = f"{(its_excess <= 0.01).sum()} of {len(its_excess)} within 1%"
        print(f"{kind}: {within}; the worst is {its_excess.max():.2%} above the best")


if __name__ == "__main__":
    main()
