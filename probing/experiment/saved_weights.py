"""Which saved weights a run reads: the encoder that it starts from, and each task's probes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from probing.core.scoring import Schema
from probing.core.site import Reading, Site
from probing.errors import UserError
from probing.experiment.claim import recorded_tasks
from probing.experiment.config import ExperimentConfig, TaskConfig
from probing.experiment.folder import ProbeFiles, RunFolder
from probing.files.archive import DamagedArchiveError
from probing.probes.recipe import Recipe
from probing.probes.saved import SavedProbe
from probing.probes.settings import SolverSettings
from probing.training.settings import TrainingSettings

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
    """If they exist already: the settings that they remember and, if they are another run's, its
    training settings. Those say more than this config's."""
    schema: Schema | None = None
    """Their labels, if they exist already and this command won't train them."""

    @property
    def is_target(self) -> bool:
        """Whether they come from target training."""
        return self.files is not None and not self.files.shared

    def are_frozen(self) -> bool:
        """For probes that exist: whether they were trained on a frozen encoder."""
        return self.files is not None and SavedProbe.load(self.files.files()[0]).frozen

    def load(
        self, readings: Mapping[str, Reading], owner: TaskConfig, recipe: Recipe, model: Any
    ) -> dict[str, SavedProbe]:
        """The probes with these names, checked against the settings and the encoder."""
        assert self.files is not None
        probes = {}
        for name, reading in readings.items():
            if not (path := self.files.probe(name)).exists():
                present = ", ".join(file.stem for file in self.files.files()[:20]) or "none"
                raise UserError(
                    f"{path}: no such probe (there: {present}); train it, or give the `layers`, "
                    "output mode, `folds` and seeds that were trained"
                )
            saved = probes[name] = SavedProbe.load(path)
            owner.check_structure(path, saved.settings)
            is_other = saved.frozen and saved.encoder != (model.fingerprint if model else "")
            if is_other or saved.reading.sources != reading.sources:
                raise other_encoder(path, model.name if model else "these vectors")
            if model:  # Probes on given vectors need no transformers, which this imports.
                from probing.encoder.feature_functions import check_same_functions

                check_same_functions(path, reading.sources, saved.functions, model.functions)
            if saved.frozen and saved.lexical_pooling != recipe.lexical_pooling(reading):
                raise UserError(
                    f"{path} reads the lexical layer at one piece alone, and misses the other "
                    "words; train it again, with do_target_task_training=1"
                )
        return probes

    def best_site(self, probes: Sequence[Any]) -> Site:
        """On the owner's validation set: by its scores if it has any, else by training's."""
        results = self.folder.load_results()
        if results.tasks.get(self.owner, {}).get("trained_from") == probes[0].trained_on:
            return results.best_site(self.owner)
        merits: dict[Site, list[float]] = {}
        for probe in probes:
            merits.setdefault(probe.site, []).append(probe.merit or 0)
        return best_of({site: fmean(each) for site, each in merits.items()}, self.owner)


def best_of(merits: Mapping[Site, float], task: str) -> Site:
    """The site that did best. A probe that is solved under `folds` has met no validation row, so
    its merit is 0, and only the task's scores can tell the sites apart."""
    if len(merits) > 1 and not any(merits.values()):
        raise UserError(
            f"nothing has chosen among the layers of {task}, as its folds were never scored; "
            "score it with do_full_eval=1, or name one layer"
        )
    return max(merits, key=merits.__getitem__)


def other_encoder(path: Path, encoder: str) -> UserError:
    return UserError(
        f"{path} was trained on other weights or layers than those of {encoder}; use the same "
        "input_module, revision, final_norm and transformers_max_layer, or train it again"
    )


def as_trained(config: ExperimentConfig, origins: Mapping[str, ProbeOrigin]) -> ExperimentConfig:
    """With the training settings of the run whose probes are loaded. A control must be trained as
    the probe was that it is compared with."""
    tasks = dict(config.tasks)
    for origin in origins.values():
        task = tasks[origin.owner]
        values = dict(origin.trained_with)
        if task.training.training_data_fraction < 1:  # It names data, which is then checked.
            values.pop("training_data_fraction", None)
        tasks[origin.owner] = task.with_values(values)
    return replace(config, tasks=tasks)


def probes_folder(config: ExperimentConfig) -> RunFolder:
    """The run whose probes are scored: this one, unless `load_eval_checkpoint` names another."""
    if pattern := config.phases.load_eval_checkpoint:
        return RunFolder.find("load_eval_checkpoint", pattern)
    return config.folder


def find_origins(config: ExperimentConfig) -> dict[str, ProbeOrigin]:
    """For each task that is trained as a target or scored. Lenders come before their borrowers."""
    folder = probes_folder(config)
    origins = {}
    names = dict.fromkeys([*config.evaluated_tasks, *config.trained_targets])
    for name in sorted(names, key=lambda n: bool(config.tasks[n].sweep.use_classifier)):
        owner = config.tasks[name].sweep.use_classifier or name
        files = _probe_files(config, folder, name, owner)
        is_trained_here = owner in config.trained_targets
        trained_with = {}
        schema = None
        if files and not (is_trained_here or (files.shared and owner in config.pretrained_tasks)):
            saved = SavedProbe.load(files.files()[0])
            schema = saved.schema
            trained_with = config.tasks[owner].remembered(saved.settings)
            if config.phases.load_eval_checkpoint and not files.shared:
                recorded = recorded_tasks(folder).get(owner, {})
                trained_with |= {key: recorded[key] for key in recorded if key in _OF_TRAINING}
        origins[name] = ProbeOrigin(owner, folder, files, is_trained_here, trained_with, schema)
    return origins


def _probe_files(
    config: ExperimentConfig, folder: RunFolder, name: str, owner: str
) -> ProbeFiles | None:
    """Target training's if there are any, else pretraining's, else the checkpoint's own head."""
    target = folder.target_files(owner)
    pretraining = folder.pretraining_files(owner)
    if not config.tasks[owner].trains:
        return None
    if owner in config.trained_targets or target.files():
        return target
    entry = folder.load_results().tasks.get(owner, {})
    # If the trained probes were deleted, fail rather than score another head.
    if not (entry.get("trained_from") and entry["from_this_folder"]):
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
    return _pretrained_in(probes_folder(config))


def _pretrained_in(run: RunFolder) -> Path | None:
    """The encoder that the run pretrained, checked against what its heads recorded."""
    for path in sorted(run.root.glob("pretrain/probes/*/*.safetensors"))[:1]:
        SavedProbe.load(path).checked_with(run.pretrained)
    return run.pretrained if (run.pretrained / "config.json").exists() else None


def delete_weights(folder: RunFolder, task: str) -> None:
    """The task's probes, with their encoders and all that made them. Others' files stay."""
    files = folder.target_files(task)
    ours = [folder.seen_rows(task), *folder.jobs(task).glob("*.safetensors")]
    for path in files.files():
        with suppress(DamagedArchiveError):  # It is no probe.
            encoder_files = SavedProbe.load(path).encoder_files or ()
            ours += [path, *(files.encoder(path.stem) / name for name in encoder_files)]
    for path in ours:
        path.unlink(missing_ok=True)
    for top in files.probes, files.encoders, folder.jobs(task):
        for path in sorted([top, *top.rglob("*")], reverse=True):
            with suppress(OSError):  # It is a file, or isn't empty.
                path.rmdir()
