"""Texts as a tree of their pieces, in which a beginning that several share is there only once.

A decoder's vector at a piece depends only on the pieces up to it, so it need compute each node of
this tree once.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from probing.core.ragged import Ragged

_LARGEST_SHARE, _LARGEST_SHARE_IF_SHORT = 0.85, 0.95
"""A tree with more of the texts' pieces than this saves no more than its attention costs."""
_SHORT = 64
"""In texts of up to so many pieces on average, attention is a small part of the work."""


@dataclass(frozen=True)
class PrefixTree:
    """Its nodes are numbered depth first, so a node's descendants are those that follow it."""

    ids: np.ndarray
    positions: np.ndarray
    ends: np.ndarray
    """For each node, the first later one that doesn't descend from it."""
    paths: Ragged
    """For each text, the node of each of its pieces."""
    firsts: np.ndarray
    """For each text, how many nodes the texts before it made; and last, how many all made."""

    @classmethod
    def of(cls, texts: Ragged) -> "PrefixTree":
        """Each text shares what it can with the one before, so give them in `prefix_order`."""
        shared = shared_lengths(texts, np.arange(len(texts)))
        firsts = np.append(0, np.cumsum(texts.lengths - shared))
        paths = Ragged(np.empty(len(texts.values), np.int64), texts.offsets)
        ids, positions, ends = np.empty((3, firsts[-1]), np.int64)
        for text, common in enumerate(shared.tolist()):
            new = np.arange(firsts[text], firsts[text + 1])
            path = paths[text]
            if common:
                path[:common] = paths[text - 1][:common]
            path[common:] = new
            ids[new] = texts[text][common:]
            positions[new] = np.arange(common, len(path))
            ends[path] = firsts[text + 1]
        return cls(ids, positions, ends, paths, firsts)

    def __len__(self) -> int:
        return len(self.ids)


def prefix_order(texts: Ragged) -> np.ndarray:
    """An order in which the texts that share a beginning stand together."""
    return np.array(sorted(range(len(texts)), key=lambda row: texts[row].tobytes()), np.int64)


def shared_lengths(texts: Ragged, order: np.ndarray) -> np.ndarray:
    """For each text in that order, how many of its first pieces are those of the one before."""
    shared = np.zeros(len(order), np.int64)
    for place, (before, text) in enumerate(pairwise(map(texts.__getitem__, order)), 1):
        length = min(len(before), len(text))
        differing = np.flatnonzero(before[:length] != text[:length])
        shared[place] = differing[0] if len(differing) else length
    return shared


def new_pieces(texts: Ragged, order: np.ndarray) -> np.ndarray:
    """For each text in that order, how many nodes it adds to the tree."""
    return texts.lengths[order] - shared_lengths(texts, order)


def repays(texts: Ragged, order: np.ndarray, devices: int = 1) -> bool:
    """Whether their tree on one device is less work than their pieces, divided among so many."""
    lengths = texts.lengths[order]
    share = _LARGEST_SHARE_IF_SHORT if lengths.mean() <= _SHORT else _LARGEST_SHARE
    return bool(devices * new_pieces(texts, order).sum() <= share * lengths.sum())


def branches(order: np.ndarray, costs: np.ndarray, budgets: np.ndarray) -> list[np.ndarray]:
    """`order` in batches. One ends once the costs of its texts after the first reach the first's
    budget. So it depends on no other batch, and those that remain after an interruption are the
    ones that would have come anyway."""
    totals = np.cumsum(np.maximum(costs, 1))
    batches = []
    start = 0
    while start < len(order):
        stop = int(np.searchsorted(totals, totals[start] + budgets[start])) + 1
        batches.append(order[start:stop])
        start = stop
    return batches
