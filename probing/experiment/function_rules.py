"""Where in a run the user's `features` apply, and what a run that has them can't do."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from probing.analyses import ANALYSES
from probing.core.site import HEADS, Reading, Site
from probing.errors import UserError
from probing.experiment.config import ExperimentConfig, TaskConfig
from probing.notice_table import Notice


def with_functions(config: ExperimentConfig, by_layer: Mapping[int, Any]) -> ExperimentConfig:
    """With each `GivenFunction` at its layer of the one site that the tasks read."""
    if config.pretrained_tasks:
        raise UserError(
            "`features` are of a model that stays as it is, and this run pretrains; do that in a "
            "run of its own, and name it as load_target_train_checkpoint"
        )
    for task in config.tasks.values():
        _check_analyses(task)
    for task in config.tasks.values():
        _check_kind(task)
    points = sorted({point for task in config.tasks.values() for point in task.view.sites})
    if len(points) > 1 or points == [HEADS]:
        raise UserError(
            f"`features` has one function for a layer, and `sites` has {', '.join(points)}; set "
            "the one site whose whole vectors it takes"
        )
    notices = list(config.notices)
    for layer, given in by_layer.items():
        notices.append(Notice.READ_THROUGH_FUNCTION(layer=layer, name=given.name))
        if not given.is_fingerprinted:
            notices.append(Notice.UNFINGERPRINTED_FUNCTION(layer=layer))
    functions = {Site(layer, points[0]): given for layer, given in by_layer.items()}
    return replace(config, functions=functions, notices=tuple(notices))


def _check_analyses(task: TaskConfig) -> None:
    for name in task.sweep.analyses:
        if reason := ANALYSES[name].needs_raw_vectors:
            raise UserError(
                f"{task.name}: {name} {reason}, and under `features` a probe reads a function's "
                f"output; take {name} out of `analyses`, or leave `features` out"
            )


def _check_kind(task: TaskConfig) -> None:
    if task.head_in_model or not task.needs_model:
        raise UserError(
            f"`features` are for probes on a model's layers, and {task.name} is of kind "
            f"{task.kind}; run it apart, without `features`"
        )
    if not task.frozen:
        raise UserError(
            f"{task.name}: `features` are of a model that stays as it is; set transfer_paradigm = "
            "frozen"
        )


def check_read(sites: Collection[Site], readings: Collection[Reading]) -> None:
    """Some probe must read each site that has a function, and none may mix it with others."""
    for site in sites:
        its_readings = [reading for reading in readings if site in reading.sources]
        if not its_readings:
            raise UserError(
                f"`features` has layer {site.layer}, which no probe reads; add it to `layers`"
            )
        if any(reading.mixes for reading in its_readings):
            raise UserError(
                f"a mix would add the output of features[{site.layer}] to other layers' vectors; "
                "set `layers` in place of transformers_output_mode = mix"
            )
