"""Target training: each task is trained on its own, from the same encoder."""

import logging
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name

from probing.activations.frozen import Activations
from probing.encoder.saving import save_encoder
from probing.encoder.task_module import ProbeSet
from probing.experiment import provenance
from probing.experiment.keeping import Shaped, checkpoints_for
from probing.experiment.plan import TaskPlan
from probing.probes.feed import request_for
from probing.probes.solvers import SOLVERS
from probing.probes.solvers.base import Fits, Solver
from probing.probes.specs import ProbeSpec
from probing.probes.trial import Trial
from probing.training.checkpoints import Checkpoints
from probing.training.feeds import TokenFeed
from probing.training.learner import Learner
from probing.training.log import TrainingLog
from probing.training.schedule import for_encoder, plan_schedule
from probing.training.stream import Stream, steps_per_epoch
from probing.training.trainer import train

logger = logging.getLogger(__name__)

Pending = Mapping[Trial, TaskPlan]


def train_targets(plans: Sequence[TaskPlan], log: TrainingLog) -> None:
    """Leave each task's best probes in the run's folder, skipping those that are there."""
    frozen: dict[Activations, dict[Trial, TaskPlan]] = {}
    tuned = []
    for plan in plans:
        if not (trials := _untrained(plan)):
            logger.info("%s is already trained", plan.name)
        for trial in trials:
            if plan.config.frozen:
                frozen.setdefault(plan.activations.under(trial.encoder), {})[trial] = plan
            else:
                tuned += [(plan, trial, spec) for spec in trial.specs]
    for activations, pending in frozen.items():
        _encode(activations, pending)
        _fit(activations, pending, log)
    for plan, trial, spec in tuned:
        plan.activations.release()
        _fine_tune(plan, trial, spec, log)


def _untrained(plan: TaskPlan) -> list[Trial]:
    """The task's trials, less the probes that are saved."""
    files = plan.activations.placement.world.on_rank_zero(plan.folder.target_files(plan.name).files)
    done = {path.stem for path in files}
    missing = {trial: [s for s in trial.specs if s.name not in done] for trial in plan.trials}
    return [replace(trial, specs=specs) for trial, specs in missing.items() if specs]


def _encode(activations: Activations, pending: Pending) -> None:
    """For all tasks at once, and for evaluation too, so that a text is encoded just once."""
    requests = []
    for plan in dict.fromkeys(pending.values()):
        specs = [spec for trial in pending if pending[trial] is plan for spec in trial.specs]
        for split in plan.sweep.splits:
            if split != "test" or plan.experiment.phases.do_full_eval:
                requests.append(request_for(plan.sweep.probed, plan.sweep.whole(split), specs))
    activations.prepare(requests)


def _fit(activations: Activations, pending: Pending, log: TrainingLog) -> None:
    """Each solver gets all of its trials at once. The processes divide the probes."""
    world, plans = activations.placement.world, {t.sweep: plan for t, plan in pending.items()}

    def checkpoints(trial: Trial) -> Checkpoints:
        plan = plans[trial.sweep]  # a solver may make trials of its own
        together = provenance.of_checkpoint(provenance.of_probes(plan, trial).values())
        return checkpoints_for(plan, trial.name, together)

    def save(trial: Trial, shares: list[Fits]) -> None:
        plan = pending[trial]
        files, made_from = plan.folder.target_files(plan.name), provenance.of_probes(plan, trial)
        for spec, saved in (pair for share in shares for pair in share.items()):
            saved.recording(made_from[spec]).save(files.probe(spec.name))

    for name in dict.fromkeys(trial.solver for trial in pending):
        solver: Solver = resolve_name(SOLVERS[name])(log, checkpoints)
        for trial, fits in solver.fit_all([t for t in pending if t.solver == name], activations):
            world.on_rank_zero(partial(save, trial, world.gather(fits)))
            checkpoints(trial).discard()


def _fine_tune(plan: TaskPlan, trial: Trial, spec: ProbeSpec, log: TrainingLog) -> None:
    """One probe, with its own copy of the encoder. The devices divide each batch."""
    sweep, settings, placement = plan.sweep, plan.config.training, plan.activations.placement
    feed, val = (TokenFeed(plan.task, sweep.splits[s], placement) for s in ("train", "val"))
    encoder = deepcopy(plan.activations.encoder)
    defaults = for_encoder(pretrained=bool(encoder.origins))
    schedule = plan_schedule(settings, steps_per_epoch(feed, settings), defaults)
    probe = sweep.new_module(spec, encoder, frozen=False)
    learner = Learner(spec.name, ProbeSet([probe], encoder), settings, schedule, placement)
    streams = [Stream(feed, val, settings, spec.seed, [learner])]
    made_from = provenance.of_probes(plan, trial)[spec]
    shaped = Shaped(encoder, [probe], plan.folder.steps(plan.name) / spec.name)
    checkpoints = checkpoints_for(plan, spec.name, made_from, shaped)
    train(plan.name, streams, lambda _: streams, schedule, checkpoints, log)

    def save() -> None:
        files, tuned = (
            plan.folder.target_files(plan.name),
            replace(plan.activations, encoder=encoder),
        )
        save_encoder(encoder, [probe], files.encoder(spec.name))
        saved = sweep.pack(spec, probe, tuned, learner, frozen=False)
        # Last, since this file marks the work as done.
        saved.recording(made_from, files.encoder(spec.name)).save(files.probe(spec.name))

    placement.world.on_rank_zero(save)
    checkpoints.discard()
