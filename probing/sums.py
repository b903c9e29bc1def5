"""A main metric from the sums of its terms, which lie along the last axis."""

import numpy as np


def score_of(metric: str, sums: np.ndarray) -> np.ndarray:
    return _FORMULAS.get(metric, _share)(sums)


def _share(sums: np.ndarray) -> np.ndarray:
    """F1 and accuracy: a part, and the whole."""
    return _ratio(*np.moveaxis(sums, -1, 0))


def _pearson(sums: np.ndarray) -> np.ndarray:
    """0 where a side varies by no more than rounding."""
    n, x, y, xx, yy, xy = np.moveaxis(sums, -1, 0)
    spreads = n * xx - x * x, n * yy - y * y
    varies = (spreads[0] > 1e-12 * n * xx) & (spreads[1] > 1e-12 * n * yy)
    return _ratio(n * xy - x * y, np.sqrt(spreads[0] * spreads[1] * varies))


def _bleu(sums: np.ndarray) -> np.ndarray:
    from sacrebleu.metrics import BLEU

    def one(terms: np.ndarray) -> float:
        length, reference_length, *ngrams = terms.round().astype(int).tolist()
        return BLEU.compute_bleu(ngrams[:4], ngrams[4:], length, reference_length, "exp").score

    return np.apply_along_axis(one, -1, sums)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)


_FORMULAS = {"pearson": _pearson, "bleu": _bleu}
