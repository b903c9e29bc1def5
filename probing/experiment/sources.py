"""Which saved weights a run reads: the encoder that it starts from, and each task's probes."""

from dataclasses import dataclass
from pathlib import Path

from probing.errors import UserError
from probing.experiment.config import ExperimentConfig
from probing.experiment.folder import RunFolder, Shelf
from probing.experiment.saved import SavedProbe
from probing.tasks.base import Schema


@dataclass(frozen=True)
class Source:
    """The probes that a task is scored with."""

    owner: str
    """The task that they were trained on."""
    shelf: Shelf | None
    """None for the head that the encoder's checkpoint came with."""
    is_trained_here: bool
    """Whether this command's target training makes them."""

    @property
    def is_target(self) -> bool:
        """Whether they come from target training."""
        return self.shelf is not None and not self.shelf.shared


def _probes_folder(config: ExperimentConfig) -> RunFolder:
    if pattern := config.phases.load_eval_checkpoint:
        return RunFolder.find("load_eval_checkpoint", pattern)
    return RunFolder(config.paths.run_dir)


def find_sources(config: ExperimentConfig) -> tuple[dict[str, Source], dict[str, Schema]]:
    """For each evaluated task, its probes: those of target training before those of pretraining.
    Also the schema of each owner whose probes this command won't train."""
    folder, sources = _probes_folder(config), {}
    schemas: dict[str, Schema] = {}
    for name in config.evaluated_tasks:
        owner = config.tasks[name].sweep.use_classifier or name
        target, pretraining = folder.target_shelf(owner), folder.pretraining_shelf(owner)
        shelf: Shelf | None
        if owner in config.trained_targets:
            shelf = target
        elif owner in config.pretrained_tasks and not target.files():
            shelf = pretraining
        elif config.tasks[owner].head_in_model and not (
            config.phases.load_eval_checkpoint or target.files() or pretraining.files()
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
        sources[name] = Source(owner, shelf, owner in config.trained_targets)
    return sources, schemas


def starting_point(config: ExperimentConfig) -> Path | None:
    """The saved encoder that target training and evaluation use in place of `input_module`."""
    if pattern := config.phases.load_target_train_checkpoint:
        named = RunFolder.find("load_target_train_checkpoint", pattern)
        for path in named.pretrained, named.root:
            if (path / "config.json").exists():
                return path
        raise UserError(
            f"load_target_train_checkpoint: {named.root} is neither a Hugging Face folder nor a "
            "run that pretrained; a fine-tuned encoder is in a run's encoders/<task>/<probe>"
        )
    pretrained = _probes_folder(config).pretrained
    return pretrained if pretrained.exists() else None
