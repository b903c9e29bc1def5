"""Moving aside what a run's folder holds that is damaged or stale, and finding what is finished.

Only rank 0 sees the folder, so only it calls these functions.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from probing.activations.frozen import Activations
from probing.experiment import provenance
from probing.experiment.config import ExperimentConfig
from probing.experiment.folder import ProbeFiles, RunFolder, is_entry_intact
from probing.experiment.plan import TaskPlan
from probing.files.archive import DamagedArchiveError
from probing.files.checksums import are_intact
from probing.files.provenance import Provenance
from probing.probes.saved import SavedProbe

logger = logging.getLogger(__name__)


def pretraining_is_done(plans: Sequence[TaskPlan]) -> bool:
    names, folder = [plan.name for plan in plans], plans[0].folder
    saved = [p for n in names for p in _intact_probes(folder, folder.pretraining_files(n)).values()]
    now = provenance.of_pretraining(plans)
    if any(now.changes_since(probe.made_from) for probe in saved):
        stale = [folder.pretrained.parent]
        if plans[0].experiment.run.allow_reuse_of_pretraining_parameters:
            stale += [folder.target_files(name).probes for name in names]  # began as those heads
        folder.supersede(stale, names)
        return False
    return len(saved) == len(names)


def retire(config: ExperimentConfig, plans: Mapping[str, TaskPlan], read: Activations) -> set[str]:
    """Leave only what is current. Returns the tasks whose probes are this command's to train, and
    whose saved scores stand."""
    _retire_scores(config, plans, read)
    for name in config.trained_targets:
        _retire_probes(plans[name], will_be_scored=False)
    scored = {
        name
        for name, plan in plans.items()
        if name in config.evaluated_tasks
        and plan.origin.is_trained_here
        and scores_stand(plan, plan.origin.load(plan.specs))
    }
    for name in config.trained_targets:
        if name in config.evaluated_tasks and name not in scored:
            _retire_probes(plans[name], will_be_scored=True)
    return scored


def scores_stand(plan: TaskPlan, probes: Sequence[SavedProbe] | None) -> bool:
    """Whether the task's saved scores and their files are those that this command would give.
    `probes` is None if some are missing."""
    name, folder, results = plan.name, plan.folder, plan.folder.load_results()
    if (entry := results.tasks.get(name)) is None:
        return False
    now = provenance.of_scores(plan, probes, entry["splits"])
    saved = provenance.of_saved_scores(results, name)
    if changes := now.changes_since(saved):
        # 0.1.0's probes have no checksum, so only the scores' digest can show their damage.
        suspect = changes == ["inputs"] and plan.origin.is_trained_here
        unchecked = suspect and any(probe.provenance is None for probe in probes or ())
        folder.supersede(_training_files(folder, plan.origin.owner) if unchecked else [], [name])
        return False
    if not (now.inputs or (now.origin and saved.origin)):
        return False
    if now.origin and not saved.origin:  # a command that only scored couldn't record this
        folder.amend(results, name, origin=now.origin)
    files = [folder.statistics(name), *plan.predictions.values()]
    files += (folder.eraser(name, each) for each in entry.get("erasers", ()))
    if are_intact(folder.root, files, entry.get("checksums")):
        return True
    if "provenance" not in entry:  # 0.1.0's rows may differ from the new ones
        folder.supersede([], [name], cause="files are wanted that weren't kept")
    return False


def _retire_scores(
    config: ExperimentConfig, plans: Mapping[str, TaskPlan], read: Activations
) -> None:
    """Damaged ones; and those that this command won't look at again, if their encoder or their
    probes' data has changed in place. Those from an encoder that was named on purpose stay."""
    folder, results, stale = config.folder, config.folder.load_results(), []
    named = dict.fromkeys([*results.tasks, *(row["task"] for row in results.results)])
    if damaged := [name for name in named if not is_entry_intact(results, name)]:
        folder.supersede([], damaged, cause="results.json was damaged or edited")
    for name, entry in results.tasks.items():
        if name in config.evaluated_tasks or name in damaged:
            continue
        owner = entry["settings"].get("use_classifier") or name
        training = plans[owner].training_digest if owner in config.trained_targets else None
        now = Provenance(weights=read.fingerprint[:8], training=training)
        changes = now.changes_since(provenance.of_saved_scores(results, name))
        if "weights" in changes and entry["model"] != read.name:
            notice = (
                f"{name}: its scores are from {entry['model']}, and other tasks' from "
                f"{read.name}; its averages mix the two"
            )
            logger.warning("%s", notice)
            notices = list(dict.fromkeys([*entry["notices"], notice]))
            folder.amend(folder.load_results(), name, notices=notices)
        elif changes:
            stale.append(name)
    if stale:
        folder.supersede([], stale)


def _retire_probes(plan: TaskPlan, *, will_be_scored: bool) -> None:
    folder, files = plan.folder, plan.folder.target_files(plan.name)
    saved, common = _intact_probes(folder, files), provenance.of_training(plan)
    if any(common.changes_since(probe.made_from) for probe in saved.values()):
        folder.supersede(_training_files(folder, plan.name), [plan.name])
        return
    stale = [
        path
        for trial in (plan.trials if saved else ())
        for spec, now in provenance.of_probes(plan, trial).items()
        if (probe := saved.get(files.probe(spec.name)))
        and (
            now.changes_since(probe.made_from) or (will_be_scored and now.corrects(probe.made_from))
        )
        for path in (files.probe(spec.name), files.encoder(spec.name))
    ]
    if stale:
        folder.supersede(stale, [plan.name])


def _intact_probes(folder: RunFolder, files: ProbeFiles) -> dict[Path, SavedProbe]:
    """The others are moved aside, with the encoders that were trained with them."""
    intact, damaged = {}, []
    for path in files.files():
        try:
            intact[path] = SavedProbe.load(path).checked_with(files.encoder(path.stem))
        except DamagedArchiveError:
            damaged += [path, files.encoder(path.stem)]
    if damaged:
        reason = f"{damaged[0]} or its encoder is damaged, and is trained again; it is moved to"
        folder.set_aside(damaged, reason)
    return intact


def _training_files(folder: RunFolder, name: str) -> list[Path]:
    files = folder.target_files(name)
    return [files.probes, files.encoders, folder.steps(name)]
