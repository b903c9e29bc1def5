"""Settings of a run as a whole."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import field_validator

from probing.analyses import ANALYSES
from probing.hocon.schema import AS_SET, DistinctNaturals, Natural, OneOf, Settings
from probing.probes.settings import SolverSettings


class PathSettings(Settings):
    project_dir: Path
    """Where experiments are written. Default: `$JIANT_PROJECT_PREFIX`, else `runs`."""
    exp_name: str
    """The experiment's folder in `project_dir`. Default: `my-experiment`."""
    run_name: str
    """The run's folder in the experiment's. Default: made from the settings."""
    exp_dir: Path
    """Default: `<project_dir>/<exp_name>`."""
    run_dir: Path
    """Default: `<exp_dir>/<run_name>`."""
    local_log_path: Path
    """Default: `<run_dir>/log.log`."""
    data_dir: Path
    """Where relative data paths start. Default: `$JIANT_DATA_DIR`, else the working directory."""
    cache_dir: Path
    """Where the activation store lives. Default: `<project_dir>/_cache`."""


class PhaseSettings(Settings):
    pretrain_tasks: tuple[str, ...] = ()
    """Tasks that train the encoder together, before target training."""
    target_tasks: tuple[str, ...] = ()
    """Tasks that are trained one by one, and evaluated."""
    do_pretrain: bool = True
    """Run pretraining, if there are `pretrain_tasks`."""
    do_target_task_training: bool = True
    """Train on each target task."""
    do_full_eval: bool = True
    """Score the target tasks on their whole validation and test sets."""
    load_model: bool = True
    """Continue interrupted training from its checkpoint. With 0, it starts again."""
    load_target_train_checkpoint: str | None = None
    """The encoder that target training starts from: a run's folder or a Hugging Face folder.
    `*` is allowed."""
    load_eval_checkpoint: str | None = None
    """Another run's folder, whose probes are evaluated in place of this run's. `*` is allowed."""
    write_preds: tuple[Literal["train", "val", "test"], ...] = ()
    """The splits to write predictions for. 1 means `val,test`, and 0 none."""
    list_params: bool = False
    """List the trained parameters in the log."""
    keep_all_checkpoints: bool = False
    """Keep the state at every validation. An encoder's is a Hugging Face folder, to be probed or
    averaged."""
    delete_checkpoints_when_done: bool = False
    """Delete the trained probes and encoders once they are evaluated, unless
    `keep_all_checkpoints` is set."""
    tensorboard: bool = False
    """Write TensorBoard logs to the run's folder. Needs the extra `tensorboard`."""

    @field_validator("write_preds", mode="before")
    @classmethod
    def _read_switch(cls, value: Any) -> Any:
        switches = {"0": (), "false": (), "1": ("val", "test"), "true": ("val", "test")}
        return switches.get(str(value).lower(), value)

    @field_validator("pretrain_tasks", "target_tasks", "write_preds")
    @classmethod
    def _drop_repeats(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names))


class RunSettings(Settings):
    random_seed: Natural = 1234
    """Seeds pretraining and data fractions, and is the default of `seeds`."""
    allow_reuse_of_pretraining_parameters: bool = False
    """Start a target task's probe from the one that pretraining trained for it."""
    cache_dtype: Literal["fp16", "fp32"] = "fp16"
    """The type of stored activations. Values too large for `fp16` are stored in `fp32`."""


class SweepSettings(SolverSettings):
    transfer_paradigm: Literal["frozen", "finetune"] | None = None
    """Whether training changes the encoder. Unset: pretraining does, target training doesn't."""
    seeds: DistinctNaturals | None = None
    """One probe per seed. Unset: `[random_seed]`."""
    analyses: Annotated[tuple[Annotated[str, OneOf(ANALYSES)], ...], AS_SET] = ()
    """Further probes on a frozen encoder, from the same activations: `control`, `mdl`, `baselines`,
    `cumulative`, `transfer`, `conditional`, `ranking`, `erasure` or `steering`."""
    overlap: Literal["drop", "keep"] = "drop"
    """With `drop`, a scored row's copies and its group are left out of whatever fits or chooses
    its probe. With `keep`, the splits are used as they are given, as papers use them."""
    use_classifier: str | None = None
    """In a task block: score this task with the probes of the task so named, and train none. It
    takes that task's probe settings, and its `exclude_labels` unless it has its own."""
