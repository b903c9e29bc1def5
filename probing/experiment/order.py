"""A whole run, in its order of work: pretraining, target training, evaluation."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

from probing.activations.frozen import Activations
from probing.data.corpus import Corpus
from probing.data.notices import log_notices
from probing.encoder.encoder import Encoder
from probing.experiment import logfile
from probing.experiment.claim import claimed
from probing.experiment.config import ExperimentConfig
from probing.experiment.evaluate import evaluate
from probing.experiment.plan import TaskPlan
from probing.experiment.pretrain import pretrain
from probing.experiment.saved_weights import ProbeOrigin, find_origins, starting_point
from probing.experiment.stale import retire
from probing.experiment.startup import after_pretraining, build_tasks, open_encoder
from probing.experiment.train import train_targets
from probing.probes.saved import SavedProbe
from probing.probes.specs import build_probe
from probing.report.html import write_report
from probing.results.file import Results
from probing.training.log import TrainingLog
from probing.training.task import Task
from probing.version import VERSION

logger = logging.getLogger(__name__)


def run_experiment(
    config: ExperimentConfig, corpora: Mapping[str, Corpus], encoder: Encoder | None = None
) -> Results:
    """`corpora` is what `preflight` returned, and an `encoder` takes `input_module`'s place.

    Nothing is written to the run's folder until the model and all the data have loaded, and what
    the folder already holds isn't done again.
    """
    folder, phases = config.folder, config.phases
    is_trained = config.pretrains_encoder or not all(t.frozen for t in config.tasks.values())
    with ExitStack() as stack:
        open_log = stack.enter_context(logfile.recording())
        log_notices(config.notices)
        loaded = stack.enter_context(open_encoder(config, encoder, is_trained=is_trained))
        placement, world = loaded.placement, loaded.placement.world
        origins = world.on_rank_zero(lambda: find_origins(config))
        schemas = {origin.owner: origin.schema for origin in origins.values() if origin.schema}
        tasks = build_tasks(config, corpora, loaded.encoder, schemas)
        shaping = [
            TaskPlan(config, tasks[n], loaded, ProbeOrigin(n, folder, folder.pretraining_files(n)))
            for n in config.pretrained_tasks
        ]
        plans = _plan(config, tasks, loaded, origins, {})
        _rehearse([*shaping, *(plans[name] for name in config.trained_targets)])
        for plan in (plans[name] for name in config.evaluated_tasks):
            plan.task.given_head(loaded)
            for analysis in plan.analyses:
                analysis.check(plan.sweep, loaded)
        if phases.load_target_train_checkpoint:
            world.on_rank_zero(lambda: starting_point(config))

        def move_in() -> None:
            stack.enter_context(claimed(folder, config.identity, config.resolved))
            open_log(config.paths.local_log_path)

        world.on_rank_zero(move_in)
        logger.info(
            "lm-probing %s on %s, writing to %s", VERSION, placement.describe(), folder.root
        )
        board = folder.root / "tensorboard" if phases.tensorboard and world.rank == 0 else None
        log = stack.enter_context(closing(TrainingLog(board, phases.list_params)))

        if shaping:
            pretrain(shaping, log)
        heads = world.on_rank_zero(lambda: _reused_heads(config))
        shaped = after_pretraining(config, loaded)
        plans = _plan(config, tasks, shaped, origins, heads)
        scored = world.on_rank_zero(lambda: retire(config, plans, shaped))
        deletes = phases.delete_checkpoints_when_done and not phases.keep_all_checkpoints
        # A run that deletes its probes trains them again only for a task that lacks its scores.
        unscored = [plans[name] for name in config.evaluated_tasks if name not in scored]
        needed = {each.origin.owner for plan in unscored for each in (plan, *plan.sources)}
        settled = {name for name in scored if deletes and origins[name].owner not in needed}
        train_targets([plans[name] for name in config.trained_targets if name not in settled], log)
        for name in (name for name in plans if name in config.evaluated_tasks):
            if name in settled:
                logger.info("%s is already done", name)
            else:
                evaluate(plans[name], loaded.encoder)
        if deletes:
            world.on_rank_zero(lambda: folder.delete_weights(config.evaluated_tasks))
        return world.on_rank_zero(lambda: _finish(config))


def _plan(
    config: ExperimentConfig,
    tasks: Mapping[str, Task[Any]],
    activations: Activations,
    origins: Mapping[str, ProbeOrigin],
    heads: Mapping[str, SavedProbe],
) -> dict[str, TaskPlan]:
    plans: dict[str, TaskPlan] = {}
    for name, origin in origins.items():
        lender = plans.get(origin.owner) if origin.is_trained_here else None
        start = heads.get(origin.owner)
        plans[name] = TaskPlan(
            config, tasks[name], activations, origin, lender, start, plans, tasks
        )
    return plans


def _rehearse(plans: list[TaskPlan]) -> None:
    """Build a module for each task, so that a setting that doesn't suit the model fails early."""
    for plan in plans:
        spec, encoder = plan.trials[0].specs[0], plan.activations.encoder
        for seed in plan.sweep.seeds if plan.sweep.fold_count else ():
            plan.sweep.folds(seed)
        build_probe(plan.task, spec, plan.sweep.view, encoder, plan.config.frozen)


def _reused_heads(config: ExperimentConfig) -> dict[str, SavedProbe]:
    names = config.tasks if config.run.allow_reuse_of_pretraining_parameters else ()
    found = {name: config.folder.pretraining_files(name).files() for name in names}
    return {name: SavedProbe.load(files[0]) for name, files in found.items() if files}


def _finish(config: ExperimentConfig) -> Results:
    results = config.folder.load_results()
    if results.tasks:
        config.folder.summarize(results)  # in case a run was killed between the two files
        write_report([results], config.folder.report)
    return results
