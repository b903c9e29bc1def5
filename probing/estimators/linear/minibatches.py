"""A start for L-BFGS on many rows: preconditioned steps on minibatches, with momentum.

On EWT's tags three such passes get nearer the minimum than nine of L-BFGS's. They can't tell
whether they have arrived, so L-BFGS always follows.
"""

from collections.abc import Callable, Generator, Iterator

import numpy as np
import torch
from torch import Tensor

from probing.estimators.linear.lbfgs import Divide, Evaluate, by_parameter, dot
from probing.estimators.linear.rows import Visit
from probing.files.hashing import derive_seed

_PASSES, _BATCHES = 3, 16
_RUN = 16
"""A minibatch takes runs of so many neighbouring rows, as a disk reads those faster."""
_GROWTH = 1.2
"""The penalty holds a sample's weights back more than those of all the rows, and growth is what
the steps are slowest at."""
_RATE, _MOMENTUM = 0.32, 0.6


def approach(
    loss_of: Callable[[np.ndarray], Evaluate],
    divide: Divide,
    l2: Tensor,
    at: Tensor,
    rows: np.ndarray,
) -> Generator[Visit, None, Tensor]:
    """`loss_of` takes some of the `rows`."""
    l2 = by_parameter(l2, at)
    batches = min(_BATCHES, len(rows))
    start = at
    at = start * _GROWTH
    velocity = torch.zeros_like(at)
    for number, batch in enumerate(_minibatches(rows, batches)):
        _, gradient, curvature = yield from loss_of(batch)(at)
        velocity.lerp_(divide(gradient.addcmul_(l2, at), curvature), 1 - _MOMENTUM)
        at = at.add(velocity, alpha=-_RATE * (1 - number / (_PASSES * batches)))
    # Where classes are nearly separable the Hessian is tiny, and one surprising row can throw a
    # step far off. Such a problem goes back to its start.
    evaluate = loss_of(batch)
    before = (yield from evaluate(start))[0] + dot(l2 * start, start) / 2
    after = (yield from evaluate(at))[0] + dot(l2 * at, at) / 2
    return at.where(after <= before, start)


def _minibatches(rows: np.ndarray, batches: int) -> Iterator[np.ndarray]:
    """Each stretch of the rows deals a run to every minibatch, so that those are alike."""
    run = max(1, min(_RUN, len(rows) // (256 * batches)))
    stretches = np.tile(np.arange(batches, dtype=np.int8), (len(rows) // (run * batches) + 1, 1))
    generator = np.random.default_rng(derive_seed("minibatches", len(rows)))
    for _ in range(_PASSES):
        dealt = generator.permuted(stretches, axis=1).repeat(run)[: len(rows)]
        for batch in range(batches):
            yield rows[dealt == batch]
