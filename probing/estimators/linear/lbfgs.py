"""Preconditioned L-BFGS on many convex problems at once, each with its own steps and end."""

from collections import deque
from collections.abc import Callable, Generator

import torch
from torch import Tensor

from probing.estimators.linear.rows import Visit

MEMORY = 8
MOST_STEPS = 1000

Evaluate = Callable[[Tensor], Generator[Visit, None, tuple[Tensor, Tensor, Tensor]]]
"""From parameters to the objective, its gradient, and each output's curvature."""


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((2, 3), keepdim=True)


def minimise(
    evaluate: Evaluate,
    divide: Callable[[Tensor, Tensor], Tensor],
    at: Tensor,
    done: Tensor,
    tolerance: float,
) -> Generator[Visit, None, tuple[Tensor, Tensor, Tensor]]:
    """The minima, whether each was reached, and the curvature there. Those `done` don't move.

    A problem has converged when twice in a row the quadratic model leaves less than `tolerance`
    of the objective to gain. `divide` takes a gradient and a curvature, and returns a step.
    """
    value, gradient, curvature = yield from evaluate(at)
    history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=MEMORY)
    length, gain = torch.ones_like(value), torch.ones_like(value)
    was_close, converged = torch.zeros_like(done), done
    for number in range(MOST_STEPS):
        step, shares = -gradient, []
        for moved, change, inverse in reversed(history):
            shares.append(inverse * _dot(moved, step))
            step.addcmul_(shares[-1], change, value=-1)
        step = divide(step, curvature).mul_(gain)
        for moved, change, inverse in history:
            step.addcmul_(shares.pop() - inverse * _dot(change, step), moved)
        slope = _dot(gradient, step)
        # One steep direction shrinks `gain` for all, and the model then promises too little.
        close = slope.abs() < 2 * tolerance * value * (4 * gain).clamp(max=1)
        converged = converged | (close & was_close & ~done)
        # An objective that vanishes has no minimum to reach.
        done, was_close = done | converged | (value < 1e-9), close
        # Asking makes the host wait for a GPU; steps taken meanwhile change nothing.
        if (at.device.type == "cpu" or number % 4 == 3) and done.all():
            break
        moved = torch.where(done, 0.0, step.mul_(length))
        trial = at + moved
        new_value, new_gradient, new_curvature = yield from evaluate(trial)
        # By convexity a slope that still falls proves a gain, even one that rounding hides.
        better = (new_value < value + 1e-4 * length * slope) | (_dot(new_gradient, moved) <= 0)
        change = new_gradient - gradient
        bend = _dot(moved, change)
        usable = better & (bend > 1e-30)
        history.append((moved, change, torch.where(usable, 1 / bend, 0.0)))
        at, value = torch.where(better, trial, at), torch.where(better, new_value, value)
        gradient = torch.where(better, new_gradient, gradient)
        curvature = torch.where(better, new_curvature, curvature)
        gain = torch.where(usable, bend / _dot(change, divide(change, curvature)), gain)
        length = torch.where(better, (4 * length).clamp(max=1), length / 4)
        was_close = was_close & (better | (slope.abs() < 1e-6 * value))
    return at, converged, curvature
