"""Scores and predictions of modules on a split, with the batches divided among the processes."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from probing.errors import ProbingError
from probing.training.feeds import Feed
from probing.training.world import World


@dataclass(frozen=True)
class Score:
    n: int
    loss: float
    metrics: dict[str, float]
    details: dict[str, Any]
    statistics: np.ndarray
    """With `by_text`, [texts, n]: `Task.statistics` summed within each text."""


@torch.no_grad()
def score(
    modules: Mapping[str, nn.Module],
    feed: Feed,
    batches: Sequence[np.ndarray],
    world: World,
    head: int = 0,
    by_text: bool = False,
    may_diverge: Container[str] = (),
) -> dict[str, Score]:
    """Every process gets the same scores, whatever their number. A module whose loss isn't finite
    is an error or, if it `may_diverge`, gets no score."""
    task = feed.task
    metrics = {name: task.build_metrics(feed.examples) for name in modules}
    losses = {name: torch.zeros((), dtype=torch.float64) for name in modules}
    parts: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {name: [] for name in modules}
    for module in modules.values():
        module.eval()
    for rows in world.portion(batches) if modules else ():
        batch = feed.batch(rows)
        for name, module in modules.items():
            output = module(batch, head)
            task.update_metrics(metrics[name], output, batch)
            losses[name] = losses[name] + output["loss"].sum()
            if by_text:
                terms = task.statistics(metrics[name], output, batch).cpu().numpy()
                counts = feed.examples.targets.locate(rows)[1]
                parts[name].append((rows, np.add.reduceat(terms, np.cumsum(counts) - counts)))
    n = sum(feed.examples.count(rows) for rows in batches)
    scores = {}
    for name, counted in metrics.items():
        counted.counts, loss = world.add(counted.counts), world.add(losses[name])
        if not loss.isfinite():
            if name in may_diverge:
                continue
            raise ProbingError(
                f"{task.name}: the loss of {name} is {loss.item()}, so it has no score; "
                "lower `lr`, or use precision=bf16 or fp32 in place of fp16"
            )
        statistics = np.empty(0)
        if by_text:
            gathered = _assemble(parts[name], len(feed.examples), world)
            statistics = world.lead(lambda: gathered)  # noqa: B023
        scores[name] = Score(n, loss.item() / n, counted.compute(), counted.details(), statistics)
    return scores


@torch.no_grad()
def compute_logits(
    module: nn.Module, feed: Feed, batches: Sequence[np.ndarray], world: World
) -> np.ndarray:
    """On rank 0, a row for each target in the split's own order; elsewhere, none."""
    module.eval()
    parts = []
    for rows in world.portion(batches):
        batch = feed.batch(rows)
        logits = module(batch, 0)["logits"][batch["target_mask"]]
        parts.append((feed.examples.targets.locate(rows)[0], logits.cpu().numpy()))
    return _assemble(parts, feed.examples.count(), world)


def _assemble(mine: list[tuple[np.ndarray, np.ndarray]], size: int, world: World) -> np.ndarray:
    """On rank 0, every process's rows, each in its place."""
    parts = [part for gathered in world.gather(mine) for part in gathered]
    if not parts:
        return np.empty(0)
    whole = np.empty((size, parts[0][1].shape[1]), parts[0][1].dtype)
    for places, values in parts:
        whole[places] = values
    return whole
