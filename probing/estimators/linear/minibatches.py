"""A start for L-BFGS on many rows: preconditioned steps on minibatches, with momentum.

On EWT's tags three such passes get as near the minimum as a dozen of L-BFGS's. They can't tell
whether they have arrived, so L-BFGS always follows.
"""

from collections.abc import Callable, Generator, Iterator

import numpy as np
import torch
from torch import Tensor

from probing.estimators.linear.lbfgs import Evaluate
from probing.estimators.linear.rows import Visit
from probing.files.hashing import derive_seed

_PASSES, _BATCHES = 3, 32
_RUNS = 256
"""A minibatch is so many runs of neighbouring rows, as a disk reads those faster."""
_RATE, _MOMENTUM = 0.25, 0.7


def approach(
    objective: Callable[[np.ndarray], Evaluate],
    divide: Callable[[Tensor, Tensor], Tensor],
    at: Tensor,
    rows: np.ndarray,
) -> Generator[Visit, None, Tensor]:
    """`objective` is that of some rows, and `divide` turns its gradient into Newton's step."""
    start, velocity, batches = at, torch.zeros_like(at), min(_BATCHES, len(rows))
    for number, batch in enumerate(_minibatches(rows, batches)):
        _, gradient, curvature = yield from objective(batch)(at)
        velocity.lerp_(divide(gradient, curvature), 1 - _MOMENTUM)
        at = at.add(velocity, alpha=-_RATE * (1 - number / (_PASSES * batches)))
    # Where classes are nearly separable the Hessian is tiny, and one surprising row can throw a
    # step far off. Such a problem goes back to its start.
    evaluate = objective(batch)
    before, after = (yield from evaluate(start))[0], (yield from evaluate(at))[0]
    return at.where(after <= before, start)


def _minibatches(rows: np.ndarray, batches: int) -> Iterator[np.ndarray]:
    runs = np.array_split(rows, min(batches * _RUNS, len(rows)))
    generator = np.random.default_rng(derive_seed("minibatches", len(rows)))
    for _ in range(_PASSES):
        for chosen in np.array_split(generator.permutation(len(runs)), batches):
            yield np.concatenate([runs[i] for i in np.sort(chosen)])
