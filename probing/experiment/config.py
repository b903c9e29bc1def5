"""A validated experiment: every group of settings, resolved for each task."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from probing.core.site import Site
from probing.data.corpus import Corpus
from probing.data.opening import open_corpus
from probing.data.settings import DataSettings
from probing.devices.settings import DeviceSettings
from probing.encoder.settings import EncoderSettings, ViewSettings
from probing.errors import UserError
from probing.experiment.folder import RunFolder
from probing.experiment.kinds import KINDS
from probing.experiment.settings import PathSettings, PhaseSettings, RunSettings, SweepSettings
from probing.hocon.schema import Settings
from probing.shaping.settings import MixtureSettings
from probing.training.settings import KindSettings, TrainingSettings

FUNCTIONS = "feature_functions"
"""Under this name a run records its keyword `features`, in its identity and in its params.conf.
It is no setting: it only keeps that run from being repeated without the functions."""
_REMEMBERED = ("start_token", "pool_over", "long_texts", "special_tokens")


@dataclass(frozen=True)
class TaskConfig:
    name: str
    kind: str
    data: DataSettings
    head: KindSettings
    """An instance of the kind's own settings."""
    view: ViewSettings
    sweep: SweepSettings
    training: TrainingSettings
    """For target training."""
    of_analyses: tuple[Settings, ...]
    """The settings of each analysis that has any."""
    behaviours: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """If an analysis edits the model: the `pairs` tasks of each of its `behaviours`."""
    inherited: frozenset[str] = field(default=frozenset(), compare=False)
    """Those of `data`'s keys that weren't written for its files, which may have no use for them."""

    @property
    def groups(self) -> tuple[Settings, ...]:
        return self.data, self.head, self.view, self.sweep, self.training, *self.of_analyses

    def open_corpus(self, data_dir: Path) -> Corpus:
        return open_corpus(self.name, self.records, self.data, data_dir, self.inherited)

    def analysis_settings(self, group: type[Settings]) -> Settings:
        return next((each for each in self.of_analyses if type(each) is group), Settings())

    def with_values(self, values: Mapping[str, Any]) -> "TaskConfig":
        """With these settings, which are JSON values, in place of its own."""
        changed = {}
        for name in "head", "view", "sweep", "training":
            group = getattr(self, name)
            update = {
                key: tuple(value) if isinstance(value, list) else value
                for key, value in values.items()
                if key in type(group).model_fields
            }
            changed[name] = group.model_copy(update=update)
        return replace(self, **changed)

    @property
    def trains(self) -> bool:
        return KINDS[self.kind].trains

    @property
    def needs_model(self) -> bool:
        return KINDS[self.kind].needs_model

    @property
    def records(self) -> str:
        """What its files are read as."""
        return KINDS[self.kind].records

    @property
    def head_in_model(self) -> bool:
        return KINDS[self.kind].head_in_model

    @property
    def drops_overlap(self) -> bool:
        return self.sweep.overlap == "drop"

    @property
    def frozen(self) -> bool:
        return self.sweep.transfer_paradigm != "finetune"

    @property
    def structure(self) -> dict[str, Any]:
        """The settings that determine what a probe computes, and that its file records."""
        return {"kind": self.kind, **self.head.structure(), "standardize": self.view.standardize}

    def remembered(self, recorded: Mapping[str, Any]) -> dict[str, Any]:
        """Of a saved probe's settings, those that choose its pieces and that this config leaves
        unset. The probe goes on reading texts as it did in training."""
        unset = type(self.head).model_fields.keys() - self.head.model_fields_set
        return {key: recorded[key] for key in _REMEMBERED if key in unset and key in recorded}

    def check_structure(self, path: Path, recorded: Mapping[str, Any]) -> None:
        """The config builds the probe, and the file only fills it: it can't name code to run."""
        now = self.structure
        if changed := [key for key, value in recorded.items() if now.get(key) != value]:
            values = ", ".join(f"{key} = {recorded[key]}" for key in changed)
            raise UserError(f"{path} was trained with {values}; set the same to evaluate it")


def trains_encoder(pretraining: Iterable[TaskConfig]) -> bool:
    """As in jiant, pretraining leaves the encoder alone if its tasks all say `frozen`."""
    return any(task.sweep.transfer_paradigm != "frozen" for task in pretraining)


@dataclass(frozen=True)
class Identity:
    """The settings that determine what is trained, as JSON values by config key."""

    run: Mapping[str, Any]
    tasks: Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class ExperimentConfig:
    paths: PathSettings
    phases: PhaseSettings
    run: RunSettings
    encoder: EncoderSettings
    devices: DeviceSettings
    pretraining: TrainingSettings
    mixture: MixtureSettings
    tasks: Mapping[str, TaskConfig]
    """The pretraining and target tasks, and those that `use_classifier` or `behaviours` name."""
    identity: Identity
    resolved: Mapping[str, Any]
    """A config tree with no includes or substitutions that gives this experiment again."""
    notices: tuple[str, ...]
    """What should stand beside the scores."""
    remarks: tuple[str, ...] = field(default=(), compare=False)
    """Lines for the log, such as global keys that no task reads."""
    force: bool = False
    """Whether files that we didn't write may be moved out of the run's way."""
    functions: Mapping[Site, Any] = field(default_factory=dict)
    """The keyword `features`: a `GivenFunction` for some sites."""

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.paths.run_dir, self.paths.exp_dir / "results.tsv")

    @property
    def pretrained_tasks(self) -> tuple[str, ...]:
        return self.phases.pretrain_tasks if self.phases.do_pretrain else ()

    @property
    def pretrains_encoder(self) -> bool:
        return trains_encoder([self.tasks[name] for name in self.pretrained_tasks])

    @property
    def trained_targets(self) -> tuple[str, ...]:
        names = self.phases.target_tasks if self.phases.do_target_task_training else ()
        own = (name for name in names if not self.tasks[name].sweep.use_classifier)
        return tuple(name for name in own if self.tasks[name].trains)

    @property
    def behaviour_tasks(self) -> tuple[str, ...]:
        groups = (self.tasks[name].behaviours.values() for name in self.evaluated_tasks)
        return tuple(dict.fromkeys(name for each in groups for names in each for name in names))

    @property
    def evaluated_tasks(self) -> tuple[str, ...]:
        """Pretraining tasks too, if their heads are part of the model that it leaves."""
        shaping = (name for name in self.pretrained_tasks if self.tasks[name].head_in_model)
        names = dict.fromkeys([*shaping, *self.phases.target_tasks])
        return tuple(names) if self.phases.do_full_eval else ()
