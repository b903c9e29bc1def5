"""Preconditioned L-BFGS on many convex problems at once, each with its own steps and end.

The objective is a loss plus `l2` / 2 times the squared weights. The two are kept apart, so that
what a descent has learnt of the loss under one `l2` still serves under the next.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import pad

from probing.estimators.linear.rows import Visit

MEMORY = 8
MOST_STEPS = 1000

Evaluate = Callable[[Tensor], Generator[Visit, None, tuple[Tensor, Tensor, Tensor]]]
"""From parameters to the loss, its gradient, and each output's curvature."""
Divide = Callable[[Tensor, Tensor], Tensor]
"""From a gradient and the curvature to an estimate of Newton's step, without its minus sign."""


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((2, 3), keepdim=True)


def by_parameter(l2: Tensor, at: Tensor) -> Tensor:
    """Each parameter's penalty: `l2` for the weights, and none for the biases."""
    return pad(l2.expand_as(at[..., :-1]), (0, 1))


@dataclass
class Descent:
    """Where some problems stand. Every tensor begins with [layers, problems]."""

    at: Tensor
    loss: Tensor
    gradient: Tensor
    curvature: Tensor
    gain: Tensor
    """What multiplies the preconditioner's step."""
    moves: Tensor
    """[layers, problems, MEMORY, parameters]: the last steps, oldest first, or zeros."""
    changes: Tensor
    """What each of them did to the loss's gradient."""

    @classmethod
    def start(
        cls, evaluate: Evaluate, at: Tensor, gain: float
    ) -> Generator[Visit, None, "Descent"]:
        loss, gradient, curvature = yield from evaluate(at)
        history = at.new_zeros(*at.shape[:2], MEMORY, at.shape[2:].numel())
        return cls(at, loss, gradient, curvature, torch.full_like(loss, gain), history, history)

    def of(self, which: Tensor) -> "Descent":
        """The problems that are numbered in `which`."""
        return Descent(**{name: tensor[:, which] for name, tensor in vars(self).items()})

    def minimise(
        self,
        evaluate: Evaluate,
        divide: Divide,
        l2: Tensor,
        done: Tensor,
        tolerance: Tensor | float,
    ) -> Generator[Visit, None, Tensor]:
        """Move to the minima, and say whether each was reached. Those `done` don't move.

        A problem has converged when twice in a row the quadratic model leaves less than
        `tolerance` of the objective to gain.
        """
        l2 = by_parameter(l2, self.at)
        length = torch.ones_like(self.loss)
        was_close = torch.zeros_like(done)
        converged = done
        for number in range(MOST_STEPS):
            pull = l2 * self.at
            value = self.loss + dot(pull, self.at) / 2
            gradient = self.gradient + pull
            step = self._step(gradient, divide, l2)
            slope = dot(gradient, step)
            # One steep direction shrinks `gain` for all, and the model then promises too little.
            close = slope.abs() < 2 * tolerance * value * (4 * self.gain).clamp(max=1)
            converged = converged | (close & was_close & ~done)
            # An objective that vanishes has no minimum to reach.
            done = done | converged | (value < 1e-9)
            # Asking makes the host wait for a GPU; steps taken meanwhile change nothing.
            if (done.device.type == "cpu" or number % 4 == 3) and done.all():
                break
            move = torch.where(done, 0.0, step.mul_(length))
            trial = self.at + move
            loss, new_gradient, curvature = yield from evaluate(trial)
            pull = l2 * trial
            has_fallen = loss + dot(pull, trial) / 2 < value + 1e-4 * length * slope
            # By convexity a slope that still falls proves a gain, even one that rounding hides.
            better = (has_fallen | (dot(new_gradient + pull, move) <= 0)) & ~done
            change = new_gradient - self.gradient
            # As a probe grows surer its loss flattens, and the history would promise too little.
            flattening = curvature.sum(2, keepdim=True) / self.curvature.sum(2, keepdim=True)
            self.changes = self.changes * flattening.where(better, 1.0)
            self.at = trial.where(better, self.at)
            self.loss = loss.where(better, self.loss)
            self.gradient = new_gradient.where(better, self.gradient)
            self.curvature = curvature.where(better, self.curvature)
            self._rescale(move, change.addcmul(l2, move), better, divide)
            # What a minute step did to the loss's gradient is mostly rounding.
            self._remember(move, change, better & (dot(move, gradient) < -1e-3 * tolerance * value))
            length = torch.where(better, (4 * length).clamp(max=1), length / 4)
            was_close = close & (better | (slope.abs() < 1e-6 * value))
        return converged

    def _step(self, gradient: Tensor, divide: Divide, l2: Tensor) -> Tensor:
        """L-BFGS's two loops over its history, each as one triangular system."""
        changes = self.changes.addcmul(self.moves, l2.flatten(2)[:, :, None])
        products = self.moves @ changes.mT
        diagonal = products.diagonal(dim1=2, dim2=3)
        bends = diagonal[..., None].clone()
        diagonal.masked_fill_(diagonal <= 1e-30, 1e30)  # An empty place gets no share.
        step = -gradient.flatten(2)[:, :, None]
        shares = solve_triangular(products, (step @ self.moves.mT).mT, upper=True)
        step -= shares.mT @ changes
        step = divide(step.view_as(gradient), self.curvature).mul_(self.gain).view_as(step)
        left = bends * shares - (step @ changes.mT).mT
        step += solve_triangular(products.mT, left, upper=False).mT @ self.moves
        return step.view_as(gradient)

    def _rescale(self, move: Tensor, change: Tensor, is_taken: Tensor, divide: Divide) -> None:
        bend = dot(move, change)
        gain = bend / dot(change, divide(change, self.curvature))
        self.gain = gain.where(is_taken & (bend > 1e-30), self.gain)

    def _remember(self, move: Tensor, change: Tensor, is_kept: Tensor) -> None:
        """A problem that waits for the others keeps its history as it is."""

        def extended(history: Tensor, newest: Tensor) -> Tensor:
            shifted = torch.cat([history[:, :, 1:], newest.flatten(2)[:, :, None]], 2)
            return shifted.where(is_kept, history)

        self.moves = extended(self.moves, move)
        self.changes = extended(self.changes, change)
