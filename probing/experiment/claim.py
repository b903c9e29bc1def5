"""A run's hold on its folder: one process at a time, and one set of training settings."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from probing.errors import UserError
from probing.experiment.config import FUNCTIONS, ExperimentConfig, Identity
from probing.experiment.folder import PRETRAINING, RunFolder
from probing.experiment.other_files import is_a_run, make_way, refuse_other_files
from probing.files import upgrade
from probing.files.ownership import write_own_text
from probing.files.stored import read_json
from probing.hocon.parse import dump

FORMAT_VERSION = 2
_START = "load_target_train_checkpoint"
_PHASES = ("do_pretrain", "do_target_task_training", "do_full_eval")


def refuse_other_settings(folder: RunFolder, identity: Identity, is_decoder: bool = False) -> None:
    """Until the model is known to be a decoder, what matters only to decoders isn't compared."""
    if (earlier := _earlier(folder)) is None:
        return
    run = dict(identity.run)
    if not run["pretrain_tasks"]:
        del run["pretrain_tasks"]  # do_pretrain=0 goes on from the pretraining that was done
    changes = _changes({FUNCTIONS: None} | earlier["run"], {FUNCTIONS: None} | run)
    begun = (
        earlier["run"]["pretrain_tasks"] if folder.checkpoint(None, PRETRAINING).exists() else ()
    )
    for name, settings in identity.tasks.items():
        recorded = earlier["tasks"].get(name, {})
        if recorded and not (name in begun or folder.holds(name)):
            # It has no scores of its own, but other tasks' may rest on its data.
            recorded = {"max_examples": recorded.get("max_examples")}
        if not is_decoder:
            recorded = _without_decoders_keys(recorded, settings)
        changes += [f"{name}.{each}" for each in _changes(recorded, settings)]
    if changes:
        raise UserError(
            f"{folder.root} was trained with other settings: {'; '.join(changes)}. "
            "Nothing was changed; choose another run_name, or delete that folder"
        )


@contextmanager
def claimed(config: ExperimentConfig, is_decoder: bool = False) -> Iterator[None]:
    """Lock the folder, and record the settings in it."""
    from filelock import FileLock, Timeout

    folder = config.folder
    identity = config.identity
    resolved = config.resolved
    lock = FileLock(folder.root / ".lock")
    try:
        folder.root.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"{folder.root} is in use by another process; wait for it, or choose another run_name"
        ) from None
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise UserError(f"{folder.root} can't be written ({error}); set project_dir") from error
    try:
        refuse_other_files(config)
        if is_a_run(folder):
            refuse_other_settings(folder, identity, is_decoder)
        make_way(config)
        folder.tidy()
        record: dict[str, Any] = {
            "run": identity.run,
            "tasks": identity.tasks,
            "params": resolved,
            "inherited": [],
        }
        if earlier := _earlier(folder):
            record = _extend(earlier, identity, resolved)
        write_own_text(folder.params, dump(record["params"]))
        stored = json.dumps({**record, "format_version": FORMAT_VERSION}, indent=1)
        write_own_text(folder.record, stored + "\n")
        yield
        folder.tidy()
    finally:
        lock.release()


def recorded_tasks(folder: RunFolder) -> dict[str, Mapping[str, Any]]:
    """For each task that the folder holds, the settings that it was trained with."""
    tasks = (_earlier(folder) or {}).get("tasks", {})
    return {name: settings for name, settings in tasks.items() if folder.holds(name)}


def inherited_tasks(folder: RunFolder) -> list[str]:
    """The tasks whose files may be of an earlier format, with the settings of this record."""
    return (_earlier(folder) or {}).get("inherited", [])


def _earlier(folder: RunFolder) -> dict[str, Any] | None:
    """The recorded settings. A run that failed before it saved anything binds no one."""
    path = folder.record
    if not (path.exists() and folder.holds()):
        return None
    match record := read_json(path, FORMAT_VERSION, upgrade.settings):
        case {"run": {"pretrain_tasks": [*_]}, "tasks": {}, "params": {"data_dir": _, **params}}:
            if params.keys() >= {*_PHASES} and "inherited" in record:
                return record
    raise UserError(f"{path} is damaged; delete it, and it is written again")


def _without_decoders_keys(recorded: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """A task's recorded settings, less those that decide only about a decoder's first position or
    its rendered chats."""
    idle = {"start_token", "edit_first_position"}
    if {recorded.get("pool_over"), now.get("pool_over")} == {"all", "auto"}:
        idle.add("pool_over")
    if {recorded.get("special_tokens"), now.get("special_tokens")} == {"text", "auto"}:
        idle.add("special_tokens")
    return {key: value for key, value in recorded.items() if key not in idle}


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """A key that only one side has, such as `data_dir`, comes and goes with another key."""
    return [
        f"{key} was {json.dumps(old[key])} and is now {json.dumps(value)}"
        for key, value in new.items()
        if key in old and old[key] != value
    ]


def _extend(
    earlier: Mapping[str, Any], identity: Identity, resolved: Mapping[str, Any]
) -> dict[str, Any]:
    """The record of all that the folder's commands have done, so that params.conf repeats it."""
    params = dict(earlier["params"])
    for key in _PHASES:
        params[key] = params[key] or resolved[key]
    if resolved["do_target_task_training"] and resolved["target_tasks"]:
        params.pop(_START, None)
        params |= {_START: resolved[_START]} if _START in resolved else {}
    for key in ("target_tasks", "write_preds"):
        params[key] = list(dict.fromkeys([*params.get(key, ()), *resolved.get(key, ())]))
    if "groups" in resolved:
        params["groups"] = params.get("groups", {}) | resolved["groups"]
    for name, settings in identity.tasks.items():
        if earlier["tasks"].get(name) != settings:
            # In full, since the global keys are the first command's.
            params[name] = _block(settings, params["data_dir"])
    return {
        "run": earlier["run"],
        "tasks": {**earlier["tasks"], **identity.tasks},
        "params": params,
        "inherited": earlier["inherited"],
    }


def _block(settings: Mapping[str, Any], data_dir: str) -> dict[str, Any]:
    """A task's identity as its block, in a config with this `data_dir`."""
    block = {key: "none" if value is None else value for key, value in settings.items()}
    if (own := block.pop("data_dir", data_dir)) != data_dir:
        for key in ("train", "val", "test", "file"):
            block[key] = _within(own, block[key])
    return block


def _within(folder: str, files: Any) -> Any:
    """A split's entries, or each class's, with their paths starting at `folder`."""
    if isinstance(files, Mapping):
        return {label: _within(folder, entries) for label, entries in files.items()}
    return [
        " | ".join(str(Path(folder, Path(path.strip()).expanduser())) for path in entry.split("|"))
        for entry in files
    ]
