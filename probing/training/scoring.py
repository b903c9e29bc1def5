"""Scores and predictions of modules on a split, with the batches divided among the processes."""

from collections.abc import Mapping, Sequence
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


@torch.no_grad()
def score(
    modules: Mapping[str, nn.Module],
    feed: Feed,
    batches: Sequence[np.ndarray],
    world: World,
    head: int = 0,
) -> dict[str, Score]:
    """Every process gets the same scores, whatever their number."""
    task = feed.task
    metrics = {name: task.build_metrics(feed.examples) for name in modules}
    losses = {name: torch.zeros((), dtype=torch.float64) for name in modules}
    for module in modules.values():
        module.eval()
    for rows in world.portion(batches) if modules else ():
        batch = feed.batch(rows)
        for name, module in modules.items():
            output = module(batch, head)
            task.update_metrics(metrics[name], output, batch)
            losses[name] = losses[name] + output["loss"].sum()
    n = sum(feed.examples.count(rows) for rows in batches)
    scores = {}
    for name, counted in metrics.items():
        counted.counts, loss = world.add(counted.counts), world.add(losses[name])
        if not loss.isfinite():
            raise ProbingError(
                f"{task.name}: the loss of {name} is {loss.item()}, so it has no score; "
                "lower `lr`, or use precision=bf16 or fp32 in place of fp16"
            )
        scores[name] = Score(n, loss.item() / n, counted.compute(), counted.details())
    return scores


@torch.no_grad()
def predict(
    module: nn.Module, feed: Feed, batches: Sequence[np.ndarray], world: World
) -> np.ndarray:
    """On rank 0, a row for each target in the split's own order; elsewhere, none."""
    module.eval()
    mine = []
    for rows in world.portion(batches):
        batch = feed.batch(rows)
        mine.append((rows, feed.task.predict(module(batch, 0), batch).cpu().numpy()))
    parts = [part for gathered in world.gather(mine) for part in gathered]
    if not parts:
        return np.empty(0)
    predictions = np.empty((feed.examples.count(), *parts[0][1].shape[1:]), np.float32)
    for rows, values in parts:
        predictions[feed.examples.targets.locate(rows)[0]] = values
    return predictions
