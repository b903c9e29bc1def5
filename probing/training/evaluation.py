"""Scores and predictions of modules on a split, with the batches divided among the processes."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import nn

from probing.core.metrics import Metrics
from probing.core.scoring import SplitScore
from probing.core.world import World
from probing.errors import ProbingError
from probing.training.feeds import Feed
from probing.training.stream import Stream

Parts = list[tuple[np.ndarray, np.ndarray]]


@dataclass
class _Tally:
    """One module's sums over some rows."""

    metrics: Metrics
    loss: torch.Tensor
    targets: int
    terms: Parts = field(default_factory=list)
    outputs: Parts = field(default_factory=list)

    def score(self) -> SplitScore:
        counted = self.metrics
        loss = self.loss.item() / self.targets
        count = int(counted.counts[0])
        return SplitScore(count, loss, counted.compute(), counted.details(), np.empty(0), None)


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
    scores = {}
    for name, tally in _count(modules, feed, batches, world, head, by_text).items():
        if _has_diverged(tally, feed, name, may_diverge):
            continue
        scores[name] = tally.score()
        if by_text:
            statistics = world.on_rank_zero(partial(np.asarray, _assemble(tally.terms, world)))
            outputs = _assemble(tally.outputs, world)
            scores[name] = replace(scores[name], statistics=statistics, outputs=outputs)
    return scores


def score_in_parts(
    modules: Mapping[str, nn.Module], stream: Stream, may_diverge: Container[str]
) -> dict[str, tuple[SplitScore, dict[int, SplitScore]]]:
    """Each module's score on all the stream's `val_parts`, and on all but each. Metrics are sums,
    so every row is read once."""
    by_part = {}
    for part, feed in stream.val_parts.items():
        batches = feed.scoring_batches(stream.settings)
        by_part[part] = _count(modules, feed, batches, feed.placement.world, stream.head, False)

    def joined(name: str, without: int | None) -> _Tally:
        tallies = [tallies[name] for part, tallies in by_part.items() if part != without]
        metrics = stream.val.task.build_metrics(stream.val.examples)
        metrics.counts = torch.stack([tally.metrics.counts for tally in tallies]).sum(0)
        loss = torch.stack([tally.loss for tally in tallies]).sum()
        return _Tally(metrics, loss, sum(tally.targets for tally in tallies))

    # Without the only part, nothing would be left to judge by.
    parts = [part for part in by_part if part >= 0 and len(by_part) > 1]
    scores = {}
    for name in modules:
        if not _has_diverged(whole := joined(name, None), stream.val, name, may_diverge):
            scores[name] = whole.score(), {part: joined(name, part).score() for part in parts}
    return scores


@torch.no_grad()
def _count(
    modules: Mapping[str, nn.Module],
    feed: Feed,
    batches: Sequence[np.ndarray],
    world: World,
    head: int,
    by_text: bool,
) -> dict[str, _Tally]:
    """The metrics and the loss are of all the processes, and the rest is this one's."""
    task = feed.task
    targets = sum(feed.examples.count(rows) for rows in batches)
    tallies = {
        name: _Tally(task.build_metrics(feed.examples), torch.zeros(()).double(), targets)
        for name in modules
    }
    for module in modules.values():
        module.eval()
    for rows in world.portion(batches) if modules else ():
        batch = feed.batch(rows)
        for name, tally in tallies.items():
            output = modules[name](batch, head)
            task.update_metrics(tally.metrics, output, batch)
            loss = output["loss"].sum()
            tally.loss = tally.loss + (loss.cpu() if loss.is_mps else loss)  # it has no float64
            if by_text:
                terms = task.statistics(tally.metrics, output, batch, feed.examples, rows)
                tally.terms.append((rows, terms))
                tally.outputs.append(task.outputs(output, batch, feed.examples, rows))
    for tally in tallies.values():
        tally.metrics.counts = world.add(tally.metrics.counts)
        tally.loss = world.add(tally.loss)
    return tallies


def _has_diverged(tally: _Tally, feed: Feed, name: str, may_diverge: Container[str]) -> bool:
    if tally.loss.isfinite():
        return False
    if name in may_diverge:
        return True
    raise ProbingError(
        f"{feed.task.name}: the loss of {name} is {tally.loss.item()}, so it has no score; "
        "lower `lr`, or use precision=bf16 or fp32 in place of fp16"
    )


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
