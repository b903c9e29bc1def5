"""Which saved weights a run reads: the encoder that it starts from, and each task's probes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from probing.core.site import Place
from probing.errors import UserError
from probing.experiment.claim import recorded_tasks
from probing.experiment.config import ExperimentConfig
from probing.experiment.folder import ProbeFiles, RunFolder
from probing.experiment.kinds import KINDS
from probing.probes.saved import SavedProbe
from probing.probes.settings import SolverSettings
from probing.probes.specs import ProbeSpec
from probing.training.settings import TrainingSettings
from probing.training.task import Schema

_OF_TRAINING = {
    *TrainingSettings.model_fields,
    *SolverSettings.model_fields,
    *("dropout", "classifier_dropout"),
}


@dataclass(frozen=True)
class ProbeOrigin:
    """Where a task's probes come from."""

    owner: str
    """The task that they are trained on."""
    folder: RunFolder
    files: ProbeFiles | None
    """None for the head that the encoder's checkpoint came with."""
    is_trained_here: bool = False
    """Whether this command's target training makes them."""
    trained_with: Mapping[str, Any] = field(default_factory=dict)
    """If they are another run's: its training settings, which say more than this config's."""
    schema: Schema | None = None
    """Their labels, if they exist already and this command won't train them."""

    @property
    def is_target(self) -> bool:
        """Whether they come from target training."""
        return self.files is not None and not self.files.shared

    def load(self, specs: Sequence[ProbeSpec]) -> list[SavedProbe] | None:
        """None unless all of them are there."""
        paths = [self.files.probe(spec.name) for spec in specs] if self.files else []
        return [*map(SavedProbe.load, paths)] if paths and all(map(Path.exists, paths)) else None

    def best_place(self, probes: Sequence[SavedProbe]) -> Place:
        """On the owner's validation set: by its scores if it has any, else by training's."""
        results = self.folder.load_results()
        if results.tasks.get(self.owner, {}).get("trained_from") == probes[0].signature:
            return results.best_place(self.owner)
        scores: dict[Place, list[float]] = {}
        for probe in probes:
            scores.setdefault(probe.spec.place, []).append(probe.standing.get("best_score", 0))
        return max(scores, key=lambda place: fmean(scores[place]))


def _probes_folder(config: ExperimentConfig) -> RunFolder:
    if pattern := config.phases.load_eval_checkpoint:
        return RunFolder.find("load_eval_checkpoint", pattern)
    return config.folder


def find_origins(config: ExperimentConfig) -> dict[str, ProbeOrigin]:
    """For each task that is trained as a target or scored. Lenders come before their borrowers."""
    folder, origins = _probes_folder(config), {}
    names = dict.fromkeys([*config.evaluated_tasks, *config.trained_targets])
    for name in sorted(names, key=lambda n: bool(config.tasks[n].sweep.use_classifier)):
        owner = config.tasks[name].sweep.use_classifier or name
        files = _probe_files(config, folder, name, owner)
        is_trained_here = owner in config.trained_targets
        trained_with, schema = {}, None
        if files and not (is_trained_here or (files.shared and owner in config.pretrained_tasks)):
            schema = SavedProbe.load(files.files()[0]).schema
            if config.phases.load_eval_checkpoint and not files.shared:
                recorded = {"solver": "sgd", **recorded_tasks(folder).get(owner, {})}
                trained_with = {key: recorded[key] for key in recorded if key in _OF_TRAINING}
        origins[name] = ProbeOrigin(owner, folder, files, is_trained_here, trained_with, schema)
    return origins


def _probe_files(
    config: ExperimentConfig, folder: RunFolder, name: str, owner: str
) -> ProbeFiles | None:
    """Target training's if there are any, else pretraining's, else the checkpoint's own head."""
    target, pretraining = folder.target_files(owner), folder.pretraining_files(owner)
    if not KINDS[config.tasks[owner].kind].trains:
        return None
    if owner in config.trained_targets or target.files():
        return target
    entry = folder.load_results().tasks.get(owner, {})
    # If the trained probes were deleted, fail rather than score another head.
    if not (entry.get("trained_from") and entry.get("origin")):
        if owner in config.pretrained_tasks or pretraining.files():
            return pretraining
        if config.tasks[owner].head_in_model and not config.phases.load_eval_checkpoint:
            return None
    raise UserError(
        f"{name} has no probe to be evaluated with, as {folder.root} holds none for {owner}; "
        f"train {owner} as a target task, or name a run that did with load_eval_checkpoint"
    )


def starting_point(config: ExperimentConfig) -> Path | None:
    """The saved encoder that target training and evaluation use in place of `input_module`."""
    if pattern := config.phases.load_target_train_checkpoint:
        named = RunFolder.find("load_target_train_checkpoint", pattern)
        if path := _pretrained_in(named):
            return path
        if (named.root / "config.json").exists():
            return named.root
        raise UserError(
            f"load_target_train_checkpoint: {named.root} is neither a Hugging Face folder nor a "
            "run that pretrained; a fine-tuned encoder is in a run's encoders/<task>/<probe>"
        )
    return _pretrained_in(_probes_folder(config))


def _pretrained_in(run: RunFolder) -> Path | None:
    """The encoder that the run pretrained, checked against what its heads recorded."""
    for path in sorted(run.root.glob("pretrain/probes/*/*.safetensors"))[:1]:
        SavedProbe.load(path).checked_with(run.pretrained)
    return run.pretrained if (run.pretrained / "config.json").exists() else None
