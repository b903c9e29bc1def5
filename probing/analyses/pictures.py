"""What the report draws of the best probe: its ROC curve, and its layer in two dimensions."""

from typing import Any

import numpy as np

from probing.core.features import Features
from probing.core.site import Reading
from probing.core.targets import Targets
from probing.files.hashing import derive_seed
from probing.tasks.labelling import LabellingTask

_ROC_POINTS = 100
_PROJECTED = 300


def pictures(
    task: LabellingTask[Any], reading: Reading, logits: np.ndarray, features: Features | None
) -> dict[str, Any]:
    """For the task's entry, from the probe's logits on validation, if each target has one class.
    `features` are those of validation, unless the encoder was trained with the probe."""
    targets = task.targets["val"]
    if task.schema.get("multi_label", True) or not targets.is_single_label:
        return {}
    drawn: dict[str, Any] = {}
    if (positive := task.scheme.positive) is not None:
        drawn["positive_label"] = task.labels[positive]
        drawn["roc"] = roc_curve(logits, targets, positive)
    if features is not None and not reading.mixes:
        drawn["projection"] = projection(features, reading, targets)
    return {name: picture for name, picture in drawn.items() if picture is not None}


def roc_curve(logits: np.ndarray, targets: Targets, positive: int) -> list[list[float]] | None:
    """Pairs of a false and a true positive rate; None if the split has one class."""
    scores = logits[:, positive] - logits[:, 1 - positive]
    gold = targets.gold_rows()[:, positive].numpy() > 0
    if gold.all() or not gold.any():
        return None
    thresholds = np.unique(scores)[::-1]
    # Closer together at first, where few negatives have passed.
    places = np.linspace(0, 1, _ROC_POINTS) ** 1.5 * (len(thresholds) - 1)
    thresholds = thresholds[np.unique(places.round().astype(int))]
    sides = np.sort(scores[~gold]), np.sort(scores[gold])
    rates = [1 - side.searchsorted(thresholds) / len(side) for side in sides]
    return [[0.0, 0.0], *np.stack(rates, axis=1).round(4).tolist()]


def projection(features: Features, reading: Reading, targets: Targets) -> dict[str, Any] | None:
    """A sample of the targets, on the first two principal components of their standardised vectors.
    No label takes part, so a picture that parts the classes isn't the probe's doing."""
    if features.bags:
        targets = features.bags.targets(targets)
    order = np.random.default_rng(derive_seed("projection")).permutation(len(targets))
    rows = np.flatnonzero(order < _PROJECTED)
    some = targets.take(rows)
    held = features.hold(reading.sources, rows)
    by_site = [held.read(site, slice(None)) for site in reading.sources]
    vectors = held.side_by_side(by_site).cpu().double().numpy()
    vectors -= vectors.mean(axis=0)
    vectors /= np.where((spread := vectors.std(axis=0)) > 1e-6, spread, np.inf)
    variances, axes = np.linalg.eigh(vectors @ vectors.T)
    if len(variances) < 3 or variances[-2] < 1e-6:
        return None
    points = axes[:, :-3:-1] * np.sqrt(variances[:-3:-1])
    points *= np.where((points**3).sum(axis=0) < 0, -1, 1)  # an axis's sign is arbitrary
    labels = [some.label_names[i] for i in some.labels.values]
    return {
        "explained": (variances[:-3:-1] / variances.sum()).round(3).tolist(),
        "points": {x: points[np.equal(labels, x)].round(2).tolist() for x in sorted(set(labels))},
    }
