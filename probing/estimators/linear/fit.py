"""What all fits share: problems of one kind on the same rows, in one or more layers."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from probing.estimators.linear import rows as reading
from probing.estimators.linear.geometry import Scaler
from probing.estimators.linear.losses import LabelTable, Validation
from probing.estimators.linear.problem import Problem, Solution
from probing.estimators.linear.rows import Fitting, Source, Visit, gather, sample


def own_rows(rows: np.ndarray | None, count: int) -> np.ndarray:
    return np.arange(count) if rows is None else np.sort(rows).astype(np.int64)


class Fit:
    """Subclasses find `at`, the parameters on standardised features, with `l2` and `converged`."""

    at: Tensor
    l2: Tensor
    converged: Tensor
    without_part: Sequence[tuple[Tensor, Tensor]] = ()
    """For each part of the validation rows, if those choose: `at` and `l2` without it."""

    def __init__(
        self,
        train: Sequence[Source],
        val: Sequence[Source],
        problems: Sequence[Problem],
        standardize: bool,
        device: torch.device,
    ) -> None:
        self.train, self.val, self.problems, self.kind = train, val, problems, problems[0]
        self.standardize, self.device = standardize, device
        self.rows = own_rows(self.kind.rows, len(train[0]))
        validated = val and self.kind.val_labels is not None
        self.val_rows = own_rows(self.kind.val_rows, len(val[0])) if validated else self.rows[:0]
        self.held = sample(self.rows, max(1, reading.HELD // train[0].width))
        self.streams = len(self.held) < len(self.rows)
        self.everyone = torch.arange(len(problems), device=device)
        self.absent = torch.zeros(len(problems), self.kind.outputs, 1, device=device).bool()
        self.solutions: list[list[Solution]] = []
        """By layer, then by problem."""
        self.weights: Tensor | None = None
        if self.kind.balanced:
            self.weights = self.targets(self.rows).balancing()
        elif self.kind.class_weights:
            by_class = torch.tensor(self.kind.class_weights, device=device)
            self.weights = by_class[:, None].expand(len(problems), -1, -1)

    def search(self) -> Fitting:
        raise NotImplementedError

    def targets(self, rows: np.ndarray, val: bool = False) -> LabelTable:
        labels = [problem.val_labels if val else problem.labels for problem in self.problems]
        found = LabelTable(self.kind, [own for own in labels if own is not None], rows, self.device)
        found.weights = self.weights
        found.row_weights = self.row_weights(rows, val)
        return found

    def row_weights(self, rows: np.ndarray, val: bool = False) -> Tensor | None:
        """Those rows', scaled to a mean of 1."""
        weights = self.kind.val_row_weights if val else self.kind.row_weights
        if weights is None:
            return None
        return torch.from_numpy(weights[rows] / weights[rows].mean()).float().to(self.device)

    def standardised(self) -> Generator[Visit, None, Tensor]:
        """Measure the features on all the rows, and return the sample that is held."""
        few = gather(self.train, sample(self.held, 256), self.device)
        new_scaler = partial(Scaler, few.float().mean(1, keepdim=True), few.dtype, self.standardize)
        self.scaler = new_scaler(self.row_weights(self.rows))
        del few
        if self.streams:
            yield Visit(self.train, self.rows, self.scaler.add)
        held = gather(self.train, self.held, self.device).float()
        if not self.streams:
            for start in range(0, held.shape[1], 1024):
                self.scaler.add(start, held[:, start : start + 1024])
        self.scaler.finish()
        if self.kind.scale_rows is not None:
            wider = new_scaler(self.row_weights(self.kind.scale_rows))
            yield Visit(self.train, self.kind.scale_rows, wider.add)
            wider.finish()
            self.scaler.take_scales(wider)
        return held.sub_(self.scaler.mean).mul_(self.scaler.factor)

    def path(self, held: Tensor, *, on_all_rows: bool = False) -> Tensor:
        """[points, layers]: the values of l2 to try on the held rows, or `on_all_rows`. The
        strongest is first, and each is as for all the rows."""
        if self.kind.l2 is not None:
            grid = sorted(set(np.atleast_1d(self.kind.l2).tolist()), reverse=True)
            return held.new_tensor(grid)[:, None].expand(-1, len(held))
        count = len(self.rows if on_all_rows else self.held)
        lowest = (1e-3 if self.kind.loss == "values" else 0.1) / count
        grid = [100.0, 10.0, *10 ** -np.arange(0, -np.log10(lowest) + 0.25, 0.5)]
        unit = held.new_ones(len(held))
        if not self.standardize:
            unit = (held.norm(dim=1).square().median(1).values / len(self.held)).clamp(min=1e-12)
        return held.new_tensor(grid)[:, None] * unit * (count / len(self.rows))

    def on_centred(self, at: Tensor) -> Tensor:
        """Parameters, or their gradient, with the scales folded in: that saves a pass a product."""
        return torch.cat([at[..., :-1] * self.scaler.factor[:, None], at[..., -1:]], -1)

    def run(self) -> Fitting:
        yield from self.search()
        shape, count = self.at.shape[:2], len(self.rows)
        losses = torch.full(shape, torch.nan)
        if len(self.val_rows):
            at, targets = self.on_centred(self.at), self.targets(self.val_rows, val=True)
            sums = Validation(at, targets, self.everyone, self.absent, count, skip=False)
            yield Visit(self.val, self.val_rows, lambda i, x: sums.add(i, x.sub_(self.scaler.mean)))
            losses = (sums.loss / sums.rows).cpu()
        self.solutions = self._solutions(self.at, self.l2, losses)
        for part, (at, l2) in enumerate(self.without_part):
            others = self._solutions(at, l2, torch.full(shape, torch.nan))
            for i, j in np.ndindex(shape):
                self.solutions[i][j] = _with_part(self.solutions[i][j], part, others[i][j])

    def _solutions(self, at: Tensor, l2s: Tensor, losses: Tensor) -> list[list[Solution]]:
        shape = at.shape[:2]
        mean, scale = self.scaler.mean[:, 0].cpu(), self.scaler.scale[:, 0].cpu()
        weight = (at[..., :-1] * (self.scaler.factor[:, None] > 0)).cpu()
        bias, absent = at[..., -1].cpu().clone(), self.absent[..., 0].cpu()
        l2s, converged = l2s.reshape(shape).cpu(), self.converged.reshape(shape).cpu()
        grid = None if self.kind.l2 is None else np.atleast_1d(self.kind.l2)
        solutions: list[list[Solution]] = [[] for _ in range(shape[0])]
        for i, j in np.ndindex(shape):
            l2, loss = float(l2s[i, j]), float(losses[i, j])
            solution = Solution(
                *(mean[i], scale[i], weight[i, j], bias[i, j], absent[j]),
                targets=len(self.rows),
                softmax=self.kind.softmax,
                l2=float(f"{l2:.6g}" if grid is None else grid[abs(grid - l2).argmin()]),
                val_loss=None if np.isnan(loss) else loss,
                converged=bool(converged[i, j]),
            )
            solutions[i].append(solution)
        return solutions


def _with_part(solution: Solution, part: int, without_it: Solution) -> Solution:
    if without_it.l2 == solution.l2:
        return solution
    by_l2 = {other.l2: other for other in solution.without_part.values()}
    shared = by_l2.get(without_it.l2, without_it)
    return replace(solution, without_part=solution.without_part | {part: shared})
