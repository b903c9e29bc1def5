"""An experiment as plain values: what tells it from others, the run name that follows from that,
and one config tree that gives the same experiment again."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from probing.config import keys
from probing.config.catalogue import GROUPS, Catalogue
from probing.data.settings import FILE_KEYS, DataSettings
from probing.experiment.config import Identity, TaskConfig
from probing.experiment.kinds import KINDS
from probing.experiment.settings import PhaseSettings
from probing.hocon.schema import Settings


def values_of(*groups: Settings) -> dict[str, Any]:
    """The groups' settings as JSON values."""
    return {key: value for group in groups for key, value in group.model_dump(mode="json").items()}


def task_values(task: TaskConfig) -> dict[str, Any]:
    usable = keys.block_keys([task.kind])
    return {"kind": task.kind} | {k: v for k, v in values_of(*task.groups).items() if k in usable}


def pretraining_values(pretraining: Settings) -> dict[str, Any]:
    values = values_of(pretraining)
    return {keys.PRETRAINING_NAMES.get(key, key): value for key, value in values.items()}


def task_identity(task: TaskConfig, data_dir: Path, random_seed: int) -> dict[str, Any]:
    values = task_values(task)
    paths = [path for key in FILE_KEYS for path in task.data.entries(key)]
    if any("|" in path or not path.startswith(("/", "~")) for path in paths):
        values["data_dir"] = str(data_dir)
    values["seeds"] = values["seeds"] or [random_seed]
    values["transfer_paradigm"] = values["transfer_paradigm"] or "frozen"
    return values


def default_run_name(identity: Identity, phases: PhaseSettings, model: str) -> str:
    """The model, the task if there is just one, `sample` if any data is sampled, and a hash of
    everything that is trained."""
    # Without pretraining, evaluating alone reads the probes of the run that trained them.
    only_pretrains = bool(phases.pretrain_tasks) and not phases.do_target_task_training
    # Whether or not such a run then scores its own tasks, it is the same run.
    targets = [
        name
        for name in phases.target_tasks
        if not (only_pretrains and name in phases.pretrain_tasks)
    ]
    facts = {
        "run": identity.run,
        "tasks": identity.tasks,
        "targets": targets,
        "checkpoints": [phases.load_target_train_checkpoint, phases.load_eval_checkpoint],
        "only_pretrains": only_pretrains,
    }
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:8]
    model = re.sub(r"[^\w.-]+", "-", Path(model).name)[:40].lstrip(".")
    tasks = targets or phases.pretrain_tasks
    words = [model, *tasks] if len(tasks) == 1 else [model]
    if any(values["max_examples"] for values in identity.tasks.values()):
        words.append("sample")
    return "_".join([*words, digest])


def resolved_tree(
    run_wide: Mapping[str, Any],
    pretraining: Settings,
    shared: Sequence[Settings],
    tasks: Mapping[str, TaskConfig],
    catalogue: Catalogue,
) -> dict[str, Any]:
    """`shared` holds each per-task group as the global keys alone give it."""
    inherited = _agreed_values(shared)
    named = {keys.TARGET_TRAINING_NAMES.get(key, key): value for key, value in inherited.items()}
    defaults = _defaults(*keys.RUN_GROUPS, *keys.task_groups(KINDS))
    plain = pretraining_values(pretraining) | named
    tree = {
        key: _written(value)
        for key, value in {**run_wide, **plain}.items()
        if key not in keys.block_only_keys() and not (value is None and defaults.get(key) is None)
    }
    if own := {k: v for k, v in values_of(pretraining).items() if plain.get(k, v) != v}:
        tree[keys.PRETRAINING_BLOCK] = {key: _written(value) for key, value in own.items()}
    groups = {
        name: list(members)
        for task in tasks.values()
        for name, members in task.behaviours.items()
        if name in catalogue.groups and members != (name,)
    }
    if groups:
        tree[GROUPS] = groups
    for name, task in tasks.items():
        implied = _defaults(DataSettings) | inherited
        if task.sweep.solver == "sgd":
            implied["l2"] = implied["l2"] or 0.0
        listed = catalogue.tasks.get(name, {})
        tree[name] = {
            key: _written(value)
            for key, value in task_values(task).items()
            if key not in implied or value != implied[key] or key in listed
        }
    return tree


def _agreed_values(groups: Sequence[Settings]) -> dict[str, Any]:
    """Kinds may share a key and differ in its default; such a key has no global value."""
    each = [values_of(group) for group in groups]
    return {
        key: value
        for key, value in values_of(*groups).items()
        if all(values.get(key, value) == value for values in each)
    }


def _defaults(*groups: type[Settings]) -> dict[str, Any]:
    return {
        key: list(field.default) if isinstance(field.default, tuple) else field.default
        for group in groups
        for key, field in group.model_fields.items()
    }


def _written(value: Any) -> Any:
    return "none" if value is None else value
