"""The linear probes and the eraser as scikit-learn estimators, for pipelines of your own."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.special import expit, softmax
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from probing.core.arrays import features_from, scan, targets_from
from probing.core.moments import Moments
from probing.core.site import Site
from probing.core.splitter import Splitter
from probing.estimators.leace import Whitening
from probing.estimators.linear import Problem, Solution, solve
from probing.estimators.linear.rows import FeatureSource
from probing.notice_table import Notice

_FLOATS = [np.float64, np.float32, np.float16]
"""Vectors of these types are read where they lie, and others are converted to the first."""
_BLOCK = 4096
_ONLY_LAYER = Site(0)
_SEED = 1234
"""It draws the share on which `l2` is chosen, as a run's default `random_seed` does."""


class _Classifier(ClassifierMixin, BaseEstimator):
    by_means: ClassVar[bool] = False

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit `X`, [rows, width], to the class `y` of each row.

        Args:
            groups: Rows with one value here stay together when a share is set aside to choose
                `l2`. By default, equal rows do.
        """
        l2 = _checked_l2(getattr(self, "l2", None))
        class_weight = getattr(self, "class_weight", None)
        if not (isinstance(class_weight, dict) or class_weight in (None, "balanced")):
            raise ValueError(f"class_weight is {class_weight!r}; give None, 'balanced' or a dict")
        X, y = validate_data(self, X, y, dtype=_FLOATS)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class; a probe needs at least two")
        problem = Problem(
            "classes",
            len(self.classes_),
            labels,
            l2=l2,
            balanced=class_weight == "balanced",
            by_means=self.by_means,
        )
        if isinstance(class_weight, dict):
            weights = compute_class_weight(class_weight, classes=self.classes_, y=y)
            problem = replace(problem, class_weights=tuple(weights.tolist()))
        if not (self.by_means or isinstance(l2, float)):
            problem = replace(problem, inner=_share_to_choose_on(X, labels, groups))
        solution = _solve(X, problem)
        self.coef_, self.intercept_ = _for_raw_vectors(solution)
        self.l2_ = solution.l2
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """[rows, classes] of logits; of two classes, [rows] of the second's log odds."""
        logits = _apply(self, X)
        return logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """[rows, classes], in the order of `classes_`."""
        logits = self.decision_function(X)
        if logits.ndim == 1:
            return np.column_stack([expit(-logits), expit(logits)])
        return softmax(logits, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class."""
        logits = self.decision_function(X)
        places = (logits > 0).astype(int) if logits.ndim == 1 else logits.argmax(axis=1)
        return self.classes_[places]


class LinearProbe(_Classifier):
    """Logistic regression on standardised features, as a run's `classifier = log_reg`.

    Args:
        l2: The penalty: this times half the squared norm of the standardised weights is added to
            the mean loss. Of a list, or by default of a path of values, the best is chosen on a
            fifth of the rows, and all the rows are then fitted.
        class_weight: With `balanced`, each class weighs the same in the loss. A dict gives the
            weight of a row of each class.

    Attributes:
        coef_, intercept_: For raw vectors: `X @ coef_.T + intercept_` gives the logits. Two classes
            have one row.
        l2_: The penalty that was used.

    Example:
        >>> cross_val_score(probing.LinearProbe(), X, y)
    """

    def __init__(self, l2: Any = None, class_weight: Any = None) -> None:
        self.l2 = l2
        self.class_weight = class_weight


class MassMeanProbe(_Classifier):
    """The difference of the class means, with the threshold midway (Marks and Tegmark 2023). Of
    many classes, the one with the nearest mean wins. Its probabilities aren't calibrated.

    Attributes:
        coef_, intercept_: As `LinearProbe`'s.

    Example:
        >>> direction = probing.MassMeanProbe().fit(X, y).coef_[0]
    """

    by_means = True


class RidgeProbe(RegressorMixin, BaseEstimator):
    """Ridge regression on standardised features, as a run's `label_type = real`.

    Args:
        l2: The penalty: this times the squared norm of the standardised weights is added to the
            mean squared error. Of a list, or by default of a path of values, the one with the least
            leave-one-out error is chosen.

    Attributes:
        coef_, intercept_: For raw vectors: `X @ coef_.T + intercept_` gives the values.
        l2_: The penalty that was used.

    Example:
        >>> probing.RidgeProbe().fit(X, years).predict(X)
    """

    def __init__(self, l2: Any = None) -> None:
        self.l2 = l2

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Fit `X`, [rows, width], to `y`: [rows], or [rows, values]."""
        l2 = _checked_l2(self.l2)
        X, y = validate_data(self, X, y, dtype=_FLOATS, multi_output=True, y_numeric=True)
        values = np.asarray(y, np.float64).reshape(len(X), -1)
        mean = values.mean(axis=0)
        deviation = np.where(values.std(axis=0) > 0, values.std(axis=0), 1.0)
        solution = _solve(X, Problem("values", len(mean), (values - mean) / deviation, l2=l2))
        weight, bias = _for_raw_vectors(solution)
        self.coef_ = weight * deviation[:, None]
        self.intercept_ = bias * deviation + mean
        if y.ndim == 1:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
        self.l2_ = solution.l2
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's values, in the shape that `y` had."""
        return _apply(self, X)


class Leace(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Erase a concept by LEACE (Belrose et al. 2023): the least change to the vectors after which
    no linear probe beats a constant on the rows that were fitted.

    Attributes:
        rank_: How many directions are erased.

    Example:
        >>> erased = probing.Leace().fit(X, y).transform(X)
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """`y` has each row's class; or, as floats or as several columns, its real values."""
        X, y = validate_data(self, X, y, dtype=_FLOATS, multi_output=True)
        y = y[:, 0] if y.shape[1:] == (1,) else y
        if y.ndim == 1 and y.dtype.kind != "f":
            type_of_target(y, raise_unknown=True)
            classes, labels = np.unique(y, return_inverse=True)
            concept = labels[:, None] == np.arange(len(classes))
        else:
            values = np.asarray(y, np.float64).reshape(len(X), -1)
            # In standard units, so that the values' own don't decide what counts as a direction.
            concept = values / np.where(values.std(axis=0) > 0, values.std(axis=0), 1.0)
        moments = Moments(full=True)
        for start in range(0, len(X), _BLOCK):
            vectors = np.array(X[start : start + _BLOCK], np.float64)
            gold = np.array(concept[start : start + _BLOCK], np.float64)
            moments.add(torch.from_numpy(vectors), torch.from_numpy(gold))
        reads, writes = Whitening(moments.covariance).concept(moments.cross)
        self.mean_ = moments.mean.numpy()
        self.reads_ = reads.numpy()
        self.writes_ = writes.numpy()
        self.rank_ = len(reads)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The vectors without the concept, in their own type."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=_FLOATS, reset=False)
        return (X - (X - self.mean_) @ self.reads_.T @ self.writes_).astype(X.dtype)


def _checked_l2(l2: Any) -> float | tuple[float, ...] | None:
    if l2 is None:
        return None
    grid = np.atleast_1d(l2).tolist()
    if not grid or not all(
        isinstance(value, Real) and 0 <= float(value) < np.inf for value in grid
    ):
        raise ValueError(f"l2 is {l2!r}; give None, or one or more finite numbers, 0 or above")
    return tuple(map(float, grid)) if grid[1:] else float(grid[0])


def _share_to_choose_on(X: np.ndarray, labels: np.ndarray, groups: Any) -> np.ndarray:
    copies = scan(features_from(X, "X"), "X")
    targets = replace(targets_from(labels, groups, len(X)), copies=copies)
    splitter = Splitter("y", {"train": targets})
    return splitter.inner_share(splitter.training, _SEED).rows


def _solve(X: np.ndarray, problem: Problem) -> Solution:
    source = FeatureSource(features_from(X, "X"), (_ONLY_LAYER,))
    ((solution,),) = solve([source], None, [problem])
    if not solution.converged:
        warnings.warn(Notice.UNCONVERGED(names="the probe", verb="has"), ConvergenceWarning, 3)
    return solution


def _for_raw_vectors(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    weight = solution.weight.double() / solution.scale.double()
    bias = solution.bias.double() - weight @ solution.mean.double()
    return weight.numpy(), bias.numpy()


def _apply(probe: Any, X: Any) -> np.ndarray:
    """A block at a time, so that memory-mapped vectors are never copied whole."""
    check_is_fitted(probe)
    X = validate_data(probe, X, dtype=_FLOATS, reset=False)
    blocks = (X[start : start + _BLOCK] for start in range(0, len(X), _BLOCK))
    return np.concatenate([block @ probe.coef_.T + probe.intercept_ for block in blocks])
