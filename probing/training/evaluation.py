"""Scores and predictions of modules on a split, with the batches divided among the processes."""

from collections.abc import Container, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import nn

from probing.core.scoring import SplitScore
from probing.core.world import World
from probing.errors import ProbingError
from probing.training.feeds import Feed

Parts = list[tuple[np.ndarray, np.ndarray]]


@torch.no_grad()
def score(
    modules: Mapping[str, nn.Module],
    feed: Feed,
    batches: Sequence[np.ndarray],
    world: World,
    head: int = 0,
    by_text: bool = False,
    may_diverge: Container[str] = (),
) -> dict[str, SplitScore]:
    """Every process gets the same scores, whatever their number. A module whose loss isn't finite
    is an error or, if it `may_diverge`, gets no score. With `by_text`, the scores come with
    their `statistics` and `outputs`."""
    task = feed.task
    metrics = {name: task.build_metrics(feed.examples) for name in modules}
    losses = {name: torch.zeros((), dtype=torch.float64) for name in modules}
    terms: dict[str, Parts] = {name: [] for name in modules}
    outputs: dict[str, Parts] = {name: [] for name in modules}
    for module in modules.values():
        module.eval()
    for rows in world.portion(batches) if modules else ():
        batch = feed.batch(rows)
        for name, module in modules.items():
            output = module(batch, head)
            task.update_metrics(metrics[name], output, batch)
            loss = output["loss"].sum()
            losses[name] = losses[name] + (loss.cpu() if loss.is_mps else loss)  # it has no float64
            if by_text:
                found = task.statistics(metrics[name], output, batch, feed.examples, rows)
                terms[name].append((rows, found))
                outputs[name].append(task.outputs(output, batch, feed.examples, rows))
    targets = sum(feed.examples.count(rows) for rows in batches)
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
            statistics = world.on_rank_zero(partial(np.asarray, _assemble(terms[name], world)))
        scores[name] = SplitScore(
            int(counted.counts[0]),
            loss.item() / targets,
            counted.compute(),
            counted.details(),
            statistics,
            _assemble(outputs[name], world) if by_text else None,
        )
    return scores


def compute_outputs(
    module: nn.Module, feed: Feed, batches: Sequence[np.ndarray], world: World
) -> np.ndarray:
    """On rank 0, `Task.outputs` in the split's own order; elsewhere, none."""
    return outputs_of_all([module], feed, batches, world)[0]


@torch.no_grad()
def outputs_of_all(
    modules: Sequence[nn.Module], feed: Feed, batches: Sequence[np.ndarray], world: World
) -> list[np.ndarray]:
    """The same for modules that read the same batches."""
    parts: dict[nn.Module, Parts] = {module.eval(): [] for module in modules}
    for rows in world.portion(batches):
        batch = feed.batch(rows)
        for module, own in parts.items():
            own.append(feed.task.outputs(module(batch, 0), batch, feed.examples, rows))
    return [_assemble(own, world) for own in parts.values()]


def _assemble(mine: Parts, world: World) -> np.ndarray:
    """On rank 0, every process's rows, each in its place, and padded with -1."""
    parts = [part for gathered in world.gather(mine) for part in gathered]
    if not parts:
        return np.empty(0)
    shape = sum(len(places) for places, _ in parts), max(values.shape[1] for _, values in parts)
    whole = np.full(shape, -1, parts[0][1].dtype)
    for places, values in parts:
        whole[places, : values.shape[1]] = values
    return whole
