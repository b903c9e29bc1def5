"""Checking a shortcut on the user's own texts, against the plain path: each text in a pass alone.

A trial on a few made-up pieces can't show a fault that only long texts have, such as a sliding
window that is ignored. So a sample of the real ones goes both ways before a shortcut is used.
"""

import logging
import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from probing.core.ragged import Ragged, RaggedBuilder
from probing.devices.memory import is_out_of_memory

logger = logging.getLogger(__name__)

_DRAWN_SHARE = 1 / 400
_MOST_DRAWN = 8
_FP32_TOLERANCE = 1e-4
"""Of a vector's length, after one block. Rounding in fp32 moves it by about a hundredth of this."""
_ROUNDINGS = 4
"""In a coarser type, the tolerance is so many of its smallest steps."""
_TRIAL_SHARED, _TRIAL_OWN = 3, 9


def audited_rows(lengths: np.ndarray) -> np.ndarray:
    """The longest text, the longest that a batch would pad to its length, the shortest, and a few
    that are drawn with a fixed seed."""
    by_length = np.argsort(lengths, kind="stable")
    shorter = by_length[lengths[by_length] < lengths.max()]
    count = int(np.clip(_DRAWN_SHARE * len(lengths), 1, _MOST_DRAWN))
    drawn = np.random.default_rng(0).permutation(len(lengths))[:count]
    return np.unique([by_length[0], by_length[-1], *shorter[-1:], *drawn])


def with_neighbours(rows: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The rows, each with the two beside it in the prefix order, in that order. Those share most
    with it, so it is audited on a branch, as it will be computed."""
    places = np.flatnonzero(np.isin(order, rows))
    return order[np.unique(np.add.outer(places, [-1, 0, 1]).clip(0, len(order) - 1))]


def trial_texts(pieces: np.ndarray, longest: int) -> Ragged:
    """Two texts that share a beginning and then differ for long, made of those pieces. Real texts
    may have nothing that could leak from one branch into another, and would pass in any model."""
    random = np.random.default_rng(0)
    first = random.choice(pieces, min(_TRIAL_SHARED + _TRIAL_OWN, longest))
    second = first.copy()
    for position in range(min(_TRIAL_SHARED, len(first) - 1), len(first)):
        second[position] = random.choice(pieces[pieces != first[position]])
    texts = RaggedBuilder()
    texts.append(first.tolist())
    texts.append(second.tolist())
    return texts.build()


def rounding_of(dtypes: Iterable[torch.dtype], coarse_products: str | None) -> float:
    """The smallest step of the coarsest type that a pass computes in."""
    products = {"tf32": torch.float16, "bf16": torch.bfloat16}.get(coarse_products or "")
    return max(torch.finfo(dtype).eps for dtype in [*dtypes, products or torch.float32])


def vectors_agree(shortcut: Tensor, plain: Tensor, depth: int, rounding: float) -> bool:
    """Whether two ways' [pieces, width] for a text differ by no more than rounding, which grows
    with the depth. NaN agrees with nothing."""
    tolerance = max(_FP32_TOLERANCE, _ROUNDINGS * rounding) * math.sqrt(max(depth, 1))
    lengths = plain.norm(dim=-1)
    lengths = lengths.clamp(min=lengths.median()).clamp(min=torch.finfo(plain.dtype).tiny)
    errors = (shortcut - plain).norm(dim=-1) / lengths
    return bool(errors.square().mean().sqrt() <= tolerance)


def holds(shortcut: str, agrees: Callable[[], bool]) -> bool:
    """Whether the shortcut runs and `agrees`. The log says why one is left."""
    try:
        if agrees():
            return True
        cause = "it changes what some texts give alone"
    except Exception as error:  # A model that can't take a shortcut fails in any way at all.
        if is_out_of_memory(error):
            raise
        cause = f"{type(error).__name__}: {str(error)[:200]}"
    logger.info("going on without %s, as %s", shortcut, cause)
    return False
