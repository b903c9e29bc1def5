"""The one training loop.

Pretraining is one learner and a stream per task; fine-tuning is one of each; a frozen sweep is a
stream per seed, each with many learners.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from statistics import fmean

import torch
from torch.nn.parallel import DistributedDataParallel

from probing import progress
from probing.core.scoring import SplitScore
from probing.files.hashing import derive_seed
from probing.training.checkpoints import Checkpoints
from probing.training.evaluation import score, score_in_parts
from probing.training.learner import Learner
from probing.training.log import TrainingLog, ValidationRecord
from probing.training.schedule import Schedule
from probing.training.stream import Stream

logger = logging.getLogger(__name__)


def train(
    job: str,
    streams: Sequence[Stream],
    draw: Callable[[int], Sequence[Stream]],
    schedule: Schedule,
    checkpoints: Checkpoints,
    log: TrainingLog,
) -> None:
    """Train on the streams that `draw` gives for each step, and leave each learner at its best.

    Processes either share each batch (the feeds' placement says so) or each have their own
    learners. Both ways they meet at every validation.
    """
    world = checkpoints.world
    learners = list(dict.fromkeys(learner for stream in streams for learner in stream.learners))
    for learner in learners:
        log.list_parameters(learner.name, learner.module)
    # Processes that share each batch hold the same learners, so only the first reports them.
    reports = streams[0].train.placement.world.rank == 0
    step = checkpoints.restore(streams, learners)
    with progress.bar(f"Training {job}", schedule.steps, step) as advance:
        while _goes_on(step, schedule, learners, checkpoints):
            start, step = step, min(step + schedule.val_interval, schedule.steps)
            for learner in learners:
                learner.trained.train()
            for current in range(start, step):
                for stream in draw(current):
                    accumulate(stream)
                    for learner in _active(stream.learners):
                        learner.step(current)
                advance(1)
            entries = _validate(streams, start, step)
            for part in world.gather(entries if reports else []):
                for entry in part:
                    log.write(job, entry, aloud=streams[0].train.pads)
            # The last state needs no checkpoint: the caller is about to save the outcome.
            if _goes_on(step, schedule, learners, checkpoints) or checkpoints.keep:
                checkpoints.save(step, streams, learners if reports else [])
    for learner in learners:
        learner.restore_best()


def accumulate(stream: Stream) -> None:
    """Give the stream's learners the gradient of the mean loss over its next step's targets, of
    all micro-batches and processes."""
    micro_batches, learners = stream.advance(), _active(stream.learners)
    feed, placement = stream.train, stream.train.placement
    world = placement.world
    targets = sum(feed.examples.count(rows) for rows in micro_batches)
    texts = sum(map(len, micro_batches))
    weight = stream.loss_scale * world.size / targets  # DDP divides by the number of processes
    for place, rows in enumerate(micro_batches if learners else ()):
        mine = rows[world.rank :: world.size]
        # With nothing to do, a process still takes part in the exchange of gradients.
        batch = feed.batch(mine if len(mine) else rows[:1])
        seed = derive_seed("dropout", stream.seed, stream.head, stream.position, place, world.rank)
        if stream.stacks:
            for stack, losses in stream.stacks(learners, batch, seed):
                each = zip(stack, losses.unbind(), strict=True)
                torch.autograd.backward([learner.scaled(loss, weight) for learner, loss in each])
            continue
        for learner in learners:
            placement.seed(seed)  # for each learner, so that none depends on those before it
            module = learner.trained
            waits = isinstance(module, DistributedDataParallel) and place < len(micro_batches) - 1
            with module.no_sync() if waits else nullcontext():  # type: ignore[operator]
                output = module(batch, stream.head)
                loss = output["loss"]
                if "text_loss" in output:
                    loss = loss + output["text_loss"] * (targets / texts)
                learner.backward(loss, weight if len(mine) else 0)


def _active(learners: Sequence[Learner]) -> list[Learner]:
    return [learner for learner in learners if not learner.stopping.stopped]


def _goes_on(
    step: int, schedule: Schedule, learners: Sequence[Learner], checkpoints: Checkpoints
) -> bool:
    active = checkpoints.world.add(torch.tensor(len(_active(learners))))
    return step < schedule.steps and bool(active)


def _validate(streams: Sequence[Stream], start: int, step: int) -> list[ValidationRecord]:
    found: dict[Learner, dict[Stream, SplitScore]] = {}
    without_part: dict[Learner, dict[int, tuple[float, float]]] = {}
    for stream in streams:
        learners = _active(stream.learners)
        scores = _scores(stream, learners)
        for learner in learners:
            if learner.name in scores:
                whole, others = scores[learner.name]
                found.setdefault(learner, {})[stream] = whole
                without_part[learner] = {
                    part: (stream.judge(result), result.loss) for part, result in others.items()
                }
            else:
                logger.info("%s: %s diverged, and stops", stream.val.task.name, learner.name)
                learner.stopping.stopped = "divergence"

    entries = []
    for learner, results in found.items():
        deciding = {stream: result for stream, result in results.items() if stream.decides}
        average = fmean(stream.judge(result) for stream, result in deciding.items())
        loss = fmean(result.loss for result in deciding.values())
        total, skipped = learner.take_tallies()
        # Each process has weighted its share of the batches as if it were all of them.
        world = streams[0].train.placement.world
        total = world.add(torch.tensor(total, dtype=torch.float64)).item() / world.size
        values = {"lr": learner.rate(step - 1), "train_loss": total / (step - start)}
        values |= {"val_loss": loss, "val_score": average}
        for stream, result in results.items():
            values |= {f"{stream.val.task.name}_{k}": v for k, v in result.metrics.items()}
        learner.observe(average, loss, step, without_part[learner])
        entries.append(
            ValidationRecord(learner.name, step, values, skipped, learner.stopping.stopped)
        )
    return entries


def _scores(
    stream: Stream, learners: Sequence[Learner]
) -> dict[str, tuple[SplitScore, dict[int, SplitScore]]]:
    """By each learner that hasn't diverged: its score, and its scores without each part."""
    modules = {learner.name: learner.evaluated for learner in learners}
    rivals = {learner.name for learner in learners if learner.has_rivals}
    if stream.val_parts:
        return score_in_parts(modules, stream, rivals)
    batches = stream.val.scoring_batches(stream.settings, stream.settings.val_data_limit)
    world = stream.val.placement.world
    scores = score(modules, stream.val, batches, world, stream.head, may_diverge=rivals)
    return {name: (result, {}) for name, result in scores.items()}
