"""Gradient descent. A trial's probes, of all layers, seeds and grid points, share each batch, yet
each has its own optimizer and early stopping, and ends as it would alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import cast

import numpy as np

from probing.activations.frozen import Activations
from probing.encoder.task_module import ProbeSet
from probing.errors import ProbingError
from probing.probes.heads import Probe
from probing.probes.solvers.base import Fits, Solver
from probing.probes.solvers.stacked import Stacks, can_stack
from probing.probes.specs import ProbeSpec
from probing.probes.trial import MAIN, Splits, Trial
from probing.training.learner import Learner
from probing.training.schedule import Schedule, plan_schedule
from probing.training.stream import Stream, steps_per_epoch
from probing.training.trainer import train

_CODING_STEPS, _CODING_VALIDATIONS, _CODING_VAL_TEXTS = 200, 10, 500


Grids = Mapping[ProbeSpec, Sequence[tuple[float, float]]]
"""For each probe, the pairs of `lr` and `l2` to try."""


class GradientDescent(Solver):
    def fit(self, trial: Trial, activations: Activations) -> Fits:
        sweep, settings = trial.sweep, trial.sweep.training
        whole = sweep.feed(activations, sweep.splits["train"], trial.specs)
        steps = steps_per_epoch(whole, settings)
        defaults = sweep.probed.training_defaults(whole.examples.count() / steps)
        schedule = plan_schedule(settings, steps, defaults)
        if trial.train_share:
            schedule = _shortened(schedule, trial.train_share)
        rates = sweep.solving.lr_grid or [settings.lr or schedule.default_lr]
        grid = list(product(rates, sweep.solving.l2_grid or [settings.l2 or 0.0]))
        grids: Grids = dict.fromkeys(activations.placement.world.portion(trial.specs), grid)
        if not sweep.fold_count:
            return self._descend(trial, trial.fitting, grids, schedule, activations)
        if len(grid) > 1:
            tuning = replace(trial, name=f"{trial.name}-grid")
            tuned = self._descend(tuning, partial(_apart, trial), grids, schedule, activations)
            self.checkpoints(tuning).discard()
            grids = {spec: [(s.chosen["lr"], s.chosen["l2"])] for spec, s in tuned.items()}
        return self._descend(trial, trial.fitting, grids, schedule, activations)

    def _descend(
        self,
        trial: Trial,
        splits_for: Callable[[int], Splits],
        grids: Grids,
        schedule: Schedule,
        activations: Activations,
    ) -> Fits:
        sweep, name, settings = trial.sweep, trial.sweep.task.name, trial.sweep.training
        placement, streams = activations.placement.for_probes(), []
        if trial.train_share:
            settings = settings.model_copy(update={"val_data_limit": _CODING_VAL_TEXTS})
        by_loss = bool(trial.train_share or sweep.fold_count) or sweep.probed.stops_by_loss
        rivals: dict[ProbeSpec, dict[Learner, Probe]] = {}
        moments = None
        for seed, specs in trial.by_seed().items():
            splits = splits_for(seed)
            if moments is None or trial.fold:
                # Of inputs alone, so the online code's receiver has them too; but of no scored
                # fold.
                seen = splits["train"] if trial.fold else sweep.splits["train"]
                is_needed = sweep.view.standardize
                moments = sweep.feed(activations, seen, trial.specs).moments() if is_needed else {}
            probes: dict[Learner, Probe] = {}
            for spec, (rate, l2) in ((s, point) for s in specs for point in grids.get(s, ())):
                probe = cast(Probe, sweep.new_module(spec, activations.encoder, frozen=True))
                probe.view.fit(moments)
                has_rivals = len(grids[spec]) > 1
                label = f"{spec.name}_lr{rate:g}_l2{l2:g}" if has_rivals else spec.name
                point = settings.model_copy(update={"lr": rate, "l2": l2})
                module = ProbeSet([probe], None)
                learner = Learner(label, module, point, schedule, placement, has_rivals)
                rivals.setdefault(spec, {})[learner] = probes[learner] = probe
            feed, val = (sweep.feed(activations, splits[s], specs) for s in ("train", "val"))
            stacks = Stacks(probes, placement) if all(map(can_stack, probes.values())) else None
            streams.append(
                Stream(feed, val, settings, seed, [*probes], by_loss=by_loss, stacks=stacks)
            )
        job = name if trial.name == MAIN else f"{name} {trial.name}"
        train(job, streams, lambda _: streams, schedule, self.checkpoints(trial), self.log)
        fits = {}
        for spec, each in rivals.items():
            best = max(each, key=lambda one: (one.stopping.best_score, -one.stopping.best_loss))
            if not best.stopping.best_step:
                raise ProbingError(
                    f"{name}: {spec.name} diverged at every grid point; lower the rates"
                )
            lost = [rival.name for rival in each if rival.stopping.stopped == "divergence"]
            notices = tuple(f"{name}: {one} diverged, so the grid went without it" for one in lost)
            fits[spec] = replace(sweep.pack(spec, each[best], activations, best), notices=notices)
        return fits


def _apart(trial: Trial, seed: int) -> Splits:
    """In cross-validation: the inner share, and the training set without it."""
    train, val = (trial.fitting(seed)[split] for split in ("train", "val"))
    rest = ~np.isin(train.in_split, val.in_split)
    return {"train": train.keeping(rest) if rest.any() else train, "val": val}


def _shortened(full: Schedule, share: float) -> Schedule:
    """For a share of the data: twice that share of the steps, and validations often enough to
    catch the probe before it grows overconfident."""
    steps = min(full.steps, max(_CODING_STEPS, math.ceil(2 * share * full.steps)))
    interval = min(full.val_interval, math.ceil(steps / _CODING_VALIDATIONS))
    return replace(
        full, steps=steps, val_interval=interval, warmup=full.warmup * steps // full.steps
    )
