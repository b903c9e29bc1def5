"""Dependency trees: their distances and depths, and how well predicted ones match.

Sentences of one length are handled together, as [sentences, words] of heads: from 1, 0 for the
root.
"""

import math

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree

SPEARMAN_LENGTHS = range(5, 51)


def tree_depths(heads: np.ndarray) -> np.ndarray:
    return _ancestors(heads).sum(axis=2) - 1


def tree_distances(heads: np.ndarray) -> np.ndarray:
    """[sentences, words, words]: the number of edges between two words."""
    ancestors = _ancestors(heads)
    counts = ancestors.sum(axis=2)
    return counts[:, :, None] + counts[:, None] - 2 * ancestors @ ancestors.transpose(0, 2, 1)


def squared_distances(vectors: np.ndarray) -> np.ndarray:
    """[sentences, words, rank] to [sentences, words, words]."""
    vectors = vectors.astype(np.float64)
    products = vectors @ vectors.transpose(0, 2, 1)
    squares = products.diagonal(axis1=1, axis2=2)
    return np.maximum(squares[:, :, None] + squares[:, None] - 2 * products, 0)


def spanning_edges(distances: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """[edges, 3] of a sentence and two of its words: the minimum spanning trees of the `kept`
    words."""
    count, words = kept.shape
    sentence, first, second = np.nonzero(np.triu(kept[:, :, None] & kept[:, None], 1))
    weights = distances[sentence, first, second] + 1  # scipy takes 0 for no edge
    ends = (sentence * words + first).astype(np.int32), (sentence * words + second).astype(np.int32)
    forest = minimum_spanning_tree(coo_array((weights, ends), shape=(count * words,) * 2)).tocoo()
    return np.stack([forest.row // words, forest.row % words, forest.col % words], axis=1)


def attachment_terms(distances: np.ndarray, heads: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """[sentences, 2]: the gold edges between `kept` words that are found, and all of them."""
    sentence, first, second = spanning_edges(distances, kept).T
    is_gold = (heads[sentence, first] == second + 1) | (heads[sentence, second] == first + 1)
    edges = kept & (heads > 0) & np.take_along_axis(kept, heads - 1, axis=1)
    return np.stack([np.bincount(sentence, is_gold, len(heads)), edges.sum(axis=1)], axis=1)


def root_terms(depths: np.ndarray, heads: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """[sentences, 2]: whether the shallowest `kept` word, the first of equals, is the root; and
    whether the root is kept."""
    roots, chosen = (heads == 0) & kept, np.where(kept, depths, np.inf).argmin(axis=1)
    return np.stack([roots[np.arange(len(heads)), chosen], roots.any(axis=1)], axis=1)


def mean_spearman(predicted: np.ndarray, gold: np.ndarray) -> float:
    """Along the last axis. Constant predictions count as 0."""
    from scipy.stats import rankdata  # slow to import

    middle = (gold.shape[-1] + 1) / 2
    x, y = (rankdata(each, axis=-1) - middle for each in (predicted, gold))
    spread = np.sqrt((x * x).sum(axis=-1) * (y * y).sum(axis=-1))
    return float(((x * y).sum(axis=-1) / np.where(spread > 0, spread, math.inf)).mean())


def _ancestors(heads: np.ndarray) -> np.ndarray:
    """[sentences, words, words]: 1 at each word's ancestors, itself included."""
    found = np.zeros((*heads.shape, heads.shape[1]), np.float32)
    sentence, word = (each.ravel() for each in np.indices(heads.shape))
    above = word
    while len(word):
        found[sentence, word, above] = 1
        above = heads[sentence, above] - 1
        sentence, word, above = (each[above >= 0] for each in (sentence, word, above))
    return found
