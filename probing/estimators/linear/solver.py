"""Checks problems, sorts them into fits that can share their work, and runs those."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from probing.devices.cpu import thread_pool
from probing.errors import UserError
from probing.estimators.linear import rows as reading
from probing.estimators.linear.logistic import Logistic
from probing.estimators.linear.means import MassMean
from probing.estimators.linear.problem import Problem, Solution
from probing.estimators.linear.ridge import Ridge
from probing.estimators.linear.rows import Source, side_by_side
from probing.files.hashing import digest


def solve(
    train: Sequence[Source],
    val: Sequence[Source] | None,
    problems: Sequence[Problem],
    standardize: bool = True,
    device: torch.device | str = "cpu",
) -> list[list[Solution]]:
    """For each layer, each problem's solution. The layers have the same rows, width and type."""
    device, width, val = torch.device(device), train[0].width, val or []
    groups: dict[str, list[int]] = {}
    for number, p in enumerate(problems):
        _check(p, len(train[0]), len(val[0]) if val else None)
        key = digest(
            p.loss,
            p.outputs,
            p.rows,
            p.val_rows,
            p.val_labels is None,
            p.l2,
            p.tolerance,
            p.inner,
            p.scale_rows,
            p.balanced,
            p.class_weights,
            p.row_weights,
            p.val_row_weights,
            p.by_means,
        )
        groups.setdefault(key, []).append(number)
    fits, cores = [], torch.get_num_threads() if device.type == "cpu" else 1
    for numbers in groups.values():
        own = [problems[number] for number in numbers]
        count = len(train[0] if own[0].rows is None else own[0].rows)
        # Small fits are mostly overhead, so as many layers as memory allows go together.
        checked = min(len(val[0]), 2048) if val else 0
        size = max(count + checked, 32 * len(own) * own[0].vectors) * width
        if device.type != "cpu":  # each step is some operators, however many layers it has
            size = max(1, min(size, reading.HELD) // 32)
        rounds = math.ceil(len(train) / max(1, reading.HELD // size) / cores)
        step = math.ceil(len(train) / (rounds * cores))
        method = MassMean if own[0].by_means else Ridge if own[0].loss == "values" else Logistic
        for first in range(0, len(train), step):
            layers = slice(first, first + step)
            fits.append((first, numbers, method, (train[layers], val[layers], own)))

    @torch.no_grad()
    def work(first: int) -> dict[tuple[int, int], Solution]:
        now = [(n, method(*data, standardize, device)) for i, n, method, data in fits if i == first]
        side_by_side([fit.run() for _, fit in now], device)
        return {
            (layer, number): solution
            for numbers, fit in now
            for layer, solutions in enumerate(fit.solutions, first)
            for number, solution in zip(numbers, solutions, strict=True)
        }

    starts = sorted({fit[0] for fit in fits})
    if (threads := min(cores, len(starts))) > 1:
        with thread_pool(threads, cores // threads) as pool:
            parts = list(pool.map(work, starts))
    else:
        parts = list(map(work, starts))
    found = {key: solution for part in parts for key, solution in part.items()}
    return [[found[layer, n] for n in range(len(problems))] for layer in range(len(train))]


def _check(problem: Problem, train: int, val: int | None) -> None:
    if not (train if problem.rows is None else len(problem.rows)):
        raise UserError("a probe has no training targets; give it at least one")
    if problem.l2 is not None:
        grid = np.atleast_1d(problem.l2)
        if not len(grid) or not (np.isfinite(grid) & (grid >= 0)).all():
            raise UserError(f"l2 is {problem.l2}; give one or more finite numbers, 0 or above")
    for labels, rows, count in (
        (problem.labels, problem.rows, train),
        (problem.val_labels, problem.val_rows, val),
    ):
        if labels is None or count is None:
            continue
        if len(labels) != count:
            raise ValueError(f"{len(labels)} labels for {count} vectors")
        if rows is not None and ((rows < 0) | (rows >= count)).any():
            raise ValueError(f"row numbers outside the {count} vectors")
