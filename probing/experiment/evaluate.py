"""Evaluation: saved probes are scored on whole splits, and the results are written."""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from probing import progress
from probing.analyses.base import measure
from probing.analyses.measurements import Key, Measurements
from probing.analyses.pictures import pictures
from probing.analyses.transfer import transferred
from probing.core.site import RESIDUAL
from probing.data.notices import log_notices
from probing.encoder.encoder import Encoder
from probing.encoder.sites import LEXICAL
from probing.errors import UserError
from probing.experiment import provenance
from probing.experiment.plan import TaskPlan
from probing.experiment.restoring import restore
from probing.experiment.signatures import sign
from probing.experiment.stale import scores_stand
from probing.files.atomic import replacing
from probing.files.checksums import checksums
from probing.files.hashing import digest
from probing.files.provenance import Provenance
from probing.probes.fitted import FittedProbes
from probing.probes.saved import SavedProbe
from probing.probes.specs import ProbeSpec
from probing.results.steps import step_of

logger = logging.getLogger(__name__)

_PREDICTIONS_VERSION = 1


def evaluate(plan: TaskPlan, loaded: Encoder) -> None:
    """`loaded` is `input_module`'s encoder, as it was before any pretraining."""
    config, task, name, origin = plan.experiment, plan.task, plan.name, plan.origin
    read, seeds, world = plan.activations, plan.sweep.seeds, plan.activations.placement.world
    if origin.files is None:
        logger.info("%s is scored with the head that its model came with", name)
    fitted = restore(plan)
    probes = list(fitted.saved.values())
    if world.on_rank_zero(lambda: scores_stand(plan, probes)):
        logger.info("%s is already evaluated", name)
        return
    if any(LEXICAL in each.layers and not each.lexical_pooling for each in probes):
        earlier = len(task.notices)
        task.check_layer(LEXICAL)
        log_notices(task.notices[earlier:])
    notices = [*_unused_settings(plan), *_other_training(plan, fitted.saved)]
    notices += dict.fromkeys(notice for probe in probes for notice in probe.notices)

    said, sources = (
        task.notices,
        {source.name: (source, restore(source)) for source in plan.sources},
    )
    with progress.bar(f"Evaluating {name}", 1) as advance:
        # Nothing may be chosen on a test set, nor on the data of a task that borrows.
        chosen = None
        if origin.owner != name or "val" not in task.splits:
            chosen = world.on_rank_zero(lambda: origin.best_place(probes))
        borrowed = (
            row for _, own in sources.values() for row in transferred(own, plan.sweep.probed)
        )
        found, summaries = measure(fitted, plan.analyses, chosen, borrowed)
        first, overall = found.best_place(seeds[:1]), found.best_place(seeds)
        best = next(spec for spec in plan.specs if spec.place == first)
        review = _predict(plan, found, fitted, best)
        advance(1)
    if first != overall:
        notices.append(
            f"{name}: the best layer is {overall}, by the mean over the seeds; "
            f"predictions, errors and load_probe's default follow the first seed's, {first}"
        )
    log_notices(notice for notice in task.notices if notice not in said)
    log_notices(notices := [*notices, *found.notices, *_transfer_notices(plan)])
    earlier_notices = [*config.notices, *loaded.notices, *task.corpus.notices, *task.notices]
    splits = {split: task.describe(split) for split in task.splits}
    made_from = world.on_rank_zero(lambda: provenance.of_scores(plan, probes, splits))
    named = config.encoder.revision or config.encoder.input_module
    entry = {
        **task.schema,
        "metric": task.metric,
        "best": {**first.fields(), "seed": best.seed},
        **{f"best_{key}": value for key, value in overall.fields().items()},
        **({} if origin.owner == name else {"probes_of": origin.owner}),
        "model": read.name,
        "step": step_of(named if read.encoder is loaded else Path(read.name).name),
        "is_target": name in config.phases.target_tasks,
        "devices": read.placement.describe(),
        "notices": [*earlier_notices, *read.notices, *notices],
        "splits": splits,
        "settings": config.identity.stated({**config.identity.tasks[name], **origin.trained_with}),
        "inputs": made_from.inputs,
        "trained_from": probes[0].signature if origin.is_target else None,
        "origin": made_from.origin,
        "provenance": replace(made_from, inputs=None, origin=None).record(),
        "predictions_format_version": _PREDICTIONS_VERSION,
        **review,
        **summaries,
    }
    sign((row for row in found.rows.values() if "trained_on" not in row), plan, probes, loaded)
    for source, own in sources.values():
        rows = [row for row in found.rows.values() if row.get("trained_on") == source.name]
        for row in rows:
            data = splits[row["split"]]["data"], task.splits[row["split"]].digest()
            row["signature"] = f"|scored_on:{digest(*data, task.metric)[:8]}"
        sign(rows, source, list(own.saved.values()), loaded)
    world.on_rank_zero(lambda: _record(plan, found, entry))


def _predict(
    plan: TaskPlan, found: Measurements, fitted: FittedProbes, best: ProbeSpec
) -> dict[str, Any]:
    """Write the best probe's predictions, and return the task's review of those on validation."""
    task, world, review = plan.task, plan.activations.placement.world, {}
    for split in (split for split in task.splits if split == "val" or split in plan.predictions):
        if (outputs := found.outputs.get(Key.at(split, "probe", best.place, best.seed))) is None:
            (outputs,) = fitted.outputs(plan.trials[0], [best], task.splits[split])
        if split == "val":
            review = world.on_rank_zero(partial(task.review, split, outputs))
            review |= pictures(fitted, best, outputs)
        if split in plan.predictions:
            world.on_rank_zero(partial(_write_predictions, plan, split, outputs))
    return review


def _transfer_notices(plan: TaskPlan) -> Iterator[str]:
    is_asked = "transfer" in plan.config.sweep.analyses and plan.has_own_probes
    if is_asked and not any(plan in other.sources for other in plan.peers.values()):
        yield f"{plan.name}: no other target task has its labels, so its probes aren't transferred"
    for source, split in product(plan.sources, plan.task.scored_splits):
        seen = np.isin(plan.task.overlap_keys(split), source.task.overlap_keys("train")).mean()
        if seen >= 0.01:
            yield f"{plan.name}: {source.name} was trained on {seen:.1%} of the texts in {split}"


def _unused_settings(plan: TaskPlan) -> Iterator[str]:
    view, sweep = plan.config.view, plan.config.sweep
    unused: dict[str, Any] = {} if plan.has_own_probes else {"analyses": sweep.analyses}
    if not plan.origin.is_target:
        unused |= {"layers": view.layers, "sites": view.sites != (RESIDUAL,)}
        unused |= {key: getattr(sweep, key) for key in ("seeds", "lr_grid", "l2_grid")}
    if keys := [key for key, value in unused.items() if value]:
        yield (
            f"{plan.name}: it is scored with probes that target training didn't train on it, so "
            f"these have no effect: {', '.join(keys)}"
        )


def _other_training(plan: TaskPlan, saved: Mapping[ProbeSpec, SavedProbe]) -> Iterator[str]:
    """A notice, if the task's own probes weren't trained on what this config names."""
    pairs = [
        (Provenance(training=now.training, labels=now.labels), saved[spec].made_from)
        for trial in (plan.trials if plan.has_own_probes else ())
        for spec, now in provenance.of_probes(plan, trial).items()
    ]
    if any(now.changes_since(then) or now.corrects(then) for now, then in pairs):
        if plan.config.sweep.analyses or plan.sweep.fold_count:
            raise UserError(
                f"{plan.name}: the analyses need the training and validation data, and the control "
                "labels, that its probes were trained on; give that data, train them again with "
                "do_target_task_training=1, or set analyses=none"
            )
        yield (
            f"{plan.name}: its probes were trained on other training or validation data than is "
            "named here"
        )


def _write_predictions(plan: TaskPlan, split: str, outputs: np.ndarray) -> None:
    with replacing(plan.predictions[split]) as path, path.open("w", encoding="utf-8") as file:
        for record in plan.task.annotate(split, outputs):
            file.write(json.dumps(record, ensure_ascii=False, default=str) + "\n")


def _record(plan: TaskPlan, found: Measurements, entry: dict[str, Any]) -> None:
    config, name, folder = plan.experiment, plan.name, plan.folder
    found.save_statistics(folder.statistics(name))
    for place, eraser in found.erasers.items():
        eraser.save(folder.eraser(name, place))
    results = folder.load_results()
    results.drop(name)
    results.run, results.settings = (
        config.paths.run_name,
        results.settings or {**config.identity.run},
    )
    results.tasks[name] = entry
    results.results += found.rows.values()
    # In the config's order, whichever of its tasks had to be scored again.
    order = [*(each for each in results.tasks if each not in config.tasks), *config.tasks]
    results.tasks = {each: results.tasks[each] for each in order if each in results.tasks}
    results.results.sort(key=lambda row: order.index(row["task"]))
    files = [folder.statistics(name), *plan.predictions.values()]
    files += (folder.eraser(name, each) for each in found.erasers)
    folder.amend(results, name, checksums=checksums(folder.root, files))
    folder.summarize(results)
