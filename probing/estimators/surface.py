"""Predicting labels from the surface of texts, by scikit-learn: their words, or their length."""

import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import regex
from scipy import sparse
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import chi2, f_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

Passages = Sequence[tuple[str, ...]]
"""For each text, its parts, such as the two of a pair. Each part has words of its own."""

_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_UNSPACED = "".join(rf"\p{{Script={script}}}" for script in _SCRIPTS) + "\u30fc"
"""No spaces part their words, or a Korean word from its endings. The last is kana's long mark."""
_TERM = regex.compile(rf"(?V1)([{_UNSPACED}]+)|[\w--[{_UNSPACED}]]+|\S")
_LONGEST_RUN = 3
_MOST_WEIGHTS = 2**22
_STRENGTHS = (1.0, 0.1, 10.0, 100.0)
"""Values of scikit-learn's C. The first serves where there is nothing to choose on."""
_FEW_TERMS = (4, 256)
"""A label that a few words decide is lost among all the others, unless the rows are many."""
_ITERATIONS = 1000
_ABSENT = -30.0
"""The logit of a class that no fitted row has."""


def terms_of(text: str) -> list[str]:
    """Its words and its other signs, whatever their case. In a script without spaces, every run of
    one to three characters stands for a word."""
    terms: list[str] = []
    for match in _TERM.finditer(unicodedata.normalize("NFKC", text).casefold()):
        if run := match[1]:
            for size in range(1, _LONGEST_RUN + 1):
                terms += (run[start : start + size] for start in range(len(run) - size + 1))
        else:
            terms.append(match[0])
    return terms


def bag_of_words(fitted: Passages, asked: Passages, outputs: int) -> tuple[Any, Any]:
    """For both, which of the `fitted` texts' terms each text has."""
    vectorizer = CountVectorizer(
        analyzer=_terms_by_part, binary=True, max_features=_MOST_WEIGHTS // outputs, dtype=float
    )
    return vectorizer.fit_transform(fitted), vectorizer.transform(asked)


def length(fitted: Passages, asked: Passages, outputs: int) -> tuple[Any, Any]:
    """For both, each part's length in characters and in words, and the logarithms of those."""
    scaler = StandardScaler()
    return scaler.fit_transform(_lengths(fitted)), scaler.transform(_lengths(asked))


def _terms_by_part(parts: tuple[str, ...]) -> list[str]:
    """Every text has the empty term, so that blank ones too give a vocabulary."""
    return ["", *(f"{n} {term}" for n, part in enumerate(parts) for term in terms_of(part))]


def _lengths(passages: Passages) -> np.ndarray:
    sizes = [
        [size for part in parts for size in (len(part), len(part.split()))] for parts in passages
    ]
    return np.hstack([sizes, np.log1p(sizes)])


class _Choice(NamedTuple):
    terms: int | None
    """How many are kept, of those that say most by themselves; None for all."""
    strength: float


@dataclass
class SurfaceModel:
    """Logistic or ridge regression, with its settings chosen within the rows that it fits."""

    loss: str
    """`softmax`, `sigmoid` or `mse`."""
    balanced: bool
    converged: bool = True
    """Whether all that `predict` has fitted did."""

    def predict(
        self, inputs: Any, gold: np.ndarray, is_inner: np.ndarray, asked: Any
    ) -> np.ndarray:
        """[asked, outputs] of logits or values. `gold` is [inputs, outputs]. The rows that are
        `is_inner` choose the settings, and then all are fitted."""
        if self.loss == "softmax":
            return self._chosen(inputs, gold.argmax(axis=1), gold.shape[1], is_inner, asked)
        if self.loss == "mse":
            return np.hstack([self._chosen(inputs, y, 0, is_inner, asked) for y in gold.T])
        pairs = [self._chosen(inputs, y.astype(int), 2, is_inner, asked) for y in gold.T]
        return np.column_stack([pair[:, 1] - pair[:, 0] for pair in pairs])

    def _chosen(
        self, inputs: Any, y: np.ndarray, classes: int, is_inner: np.ndarray, asked: Any
    ) -> np.ndarray:
        """Real values have no `classes`."""
        few = [n for n in _FEW_TERMS if sparse.issparse(inputs) and n < inputs.shape[1]]
        choices = [_Choice(*each) for each in product([None, *few], _STRENGTHS)]

        def loss(choice: _Choice) -> float:
            outputs, _ = self._fit(
                inputs[~is_inner], y[~is_inner], classes, choice, inputs[is_inner]
            )
            inner = y[is_inner]
            if not classes:
                return float(np.square(outputs[:, 0] - inner).mean())
            losses = -log_softmax(outputs, axis=1)[np.arange(len(inner)), inner]
            weights = 1 / np.bincount(inner)[inner] if self.balanced else None
            return float(np.average(losses, weights=weights))

        can_choose = is_inner.any() and not is_inner.all()
        best = min(choices, key=loss) if can_choose else choices[0]
        outputs, converged = self._fit(inputs, y, classes, best, asked)
        self.converged &= converged
        return outputs

    def _fit(
        self, inputs: Any, y: np.ndarray, classes: int, choice: _Choice, asked: Any
    ) -> tuple[np.ndarray, bool]:
        """The outputs for the `asked` rows, and whether the fit converged."""
        logits = np.full((asked.shape[0], classes), _ABSENT)
        if (y == y[0]).all():
            if not classes:
                return np.full((len(logits), 1), y[0]), True
            logits[:, y[0]] = 0
            return logits, True
        if choice.terms:
            with np.errstate(divide="ignore", invalid="ignore"):  # for a term that never varies
                merits = (chi2 if classes else f_regression)(inputs, y)[0]
            kept = np.argsort(-np.nan_to_num(merits), kind="stable")[: choice.terms]
            inputs = inputs[:, kept]
            asked = asked[:, kept]
        if not classes:
            return Ridge(alpha=1 / choice.strength).fit(inputs, y).predict(asked)[:, None], True
        weighing = "balanced" if self.balanced else None
        model = LogisticRegression(C=choice.strength, class_weight=weighing, max_iter=_ITERATIONS)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            model.fit(inputs, y)
        decisions = model.decision_function(asked)
        if decisions.ndim == 1:
            decisions = np.column_stack([np.zeros_like(decisions), decisions])
        logits[:, model.classes_] = decisions
        return logits, bool(model.n_iter_.max() < _ITERATIONS)
