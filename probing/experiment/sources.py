"""Which probes each task is scored with, and the tasks built to suit them."""

import logging
from collections.abc import Mapping
from typing import Any

from probing.data.corpus import Corpus
from probing.errors import UserError
from probing.experiment.config import ExperimentConfig
from probing.experiment.folder import RunFolder, Shelf
from probing.experiment.restoring import Source
from probing.experiment.saved import SavedProbe
from probing.models.encoder import Encoder
from probing.tasks.base import Schema, Task
from probing.tasks.kinds import KINDS

logger = logging.getLogger(__name__)


def probes_folder(config: ExperimentConfig) -> RunFolder:
    if pattern := config.phases.load_eval_checkpoint:
        return RunFolder.find("load_eval_checkpoint", pattern)
    return RunFolder(config.paths.run_dir)


def find_sources(config: ExperimentConfig) -> tuple[dict[str, Source], dict[str, Schema]]:
    """For each evaluated task, its probes: those of target training before those of pretraining.
    Also the schema of each owner whose probes this command won't train."""
    folder, sources = probes_folder(config), {}
    schemas: dict[str, Schema] = {}
    for name in config.evaluated_tasks:
        owner = config.tasks[name].sweep.use_classifier or name
        target, pretraining = folder.target_shelf(owner), folder.pretraining_shelf(owner)
        shelf: Shelf | None
        if owner in config.trained_targets:
            shelf = target
        elif owner in config.pretrained_tasks and not target.files():
            shelf = pretraining
        elif not (
            config.tasks[owner].probes
            or config.phases.load_eval_checkpoint
            or target.files()
            or pretraining.files()
        ):
            shelf = None
        else:
            shelf = target if target.files() else pretraining
            if not shelf.files():
                raise UserError(
                    f"{name} has no probe to be evaluated with, as {folder.root} holds none for "
                    f"{owner}; train {owner} as a target task, or name a run that did with "
                    "load_eval_checkpoint"
                )
            schemas[owner] = SavedProbe.load(shelf.files()[0]).schema
        sources[name] = Source(owner, shelf)
    return sources, schemas


def build_tasks(
    config: ExperimentConfig,
    corpora: Mapping[str, Corpus],
    encoder: Encoder,
    schemas: Mapping[str, Schema],
) -> dict[str, Task[Any]]:
    """A task that borrows another's probes takes that one's labels and probe settings."""
    tasks: dict[str, Task[Any]] = {}
    for name in sorted(corpora, key=lambda n: bool(config.tasks[n].sweep.use_classifier)):
        own = config.tasks[name]
        owner = config.tasks[own.sweep.use_classifier or name]
        for notice in corpora[name].notices:
            logger.warning("%s", notice)
        schema = tasks[owner.name].schema if owner.name in tasks else schemas.get(owner.name)
        build = KINDS[own.kind].task_class
        head = owner.head if own.probes else own.head.model_copy(update=owner.head.structure())
        tasks[name] = build(name, corpora[name], head, encoder, schema)
        counts = (f"{split} {each.count():,}" for split, each in tasks[name].splits.items())
        logger.info("%s: targets in %s", name, ", ".join(counts))
    return tasks
