"""Phase three: saved probes are scored on whole splits, and the results are written."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from probing.atomic import replacing
from probing.errors import UserError
from probing.experiment.config import Identity
from probing.experiment.folder import Shelf
from probing.experiment.saved import SavedProbe
from probing.experiment.workspace import Workspace
from probing.hashing import digest
from probing.models.probe import Probe, ProbeSet
from probing.results import Row, update_summary
from probing.sweep import ProbeSpec, build_probe
from probing.training.feeds import Feed, TokenFeed
from probing.training.scoring import predict, score

logger = logging.getLogger(__name__)

_PREDICTIONS_VERSION = 1


@dataclass(frozen=True)
class Source:
    """The probes that a task is scored with."""

    owner: str
    """The task that they were trained on."""
    shelf: Shelf


@dataclass(frozen=True)
class _Group:
    """Probes that read the same batches."""

    modules: dict[ProbeSpec, nn.Module]
    feed: Callable[[str], Feed]


def evaluate(space: Workspace, name: str, source: Source, identity: Identity) -> None:
    task, world, folder = space.tasks[name], space.placement.world, space.folder
    owner = source.owner
    specs = [space.pretraining_spec(owner)] if source.shelf.shared else space.target_specs(owner)
    saved = world.lead(lambda: {spec: _load(space, source, spec) for spec in specs})
    splits = {split: task.describe(split) for split in task.splits}
    weights = [w for probe in saved.values() for w in probe.weights.values()]
    encoders = [space.fingerprint if p.frozen else p.encoder for p in saved.values()]
    signature = digest(splits, [e.digest() for e in task.splits.values()], encoders, *weights)
    written = [split for split in space.phases.write_preds if split in task.splits]
    if world.lead(lambda: _is_done(space, name, signature, written)):
        logger.info("%s is already evaluated", name)
        return

    rows, batch_size = [], space.configs[owner].training.batch_size
    for group in _groups(space, name, source, saved, task.scored_splits):
        for split in task.scored_splits:
            feed = group.feed(split)
            modules = {spec.name: module for spec, module in group.modules.items()}
            scores = score(modules, feed, feed.scoring_batches(batch_size), world)
            for spec in group.modules:
                result = scores[spec.name]
                row: Row = {"task": name, "split": split, "layer": spec.layer, "condition": "probe"}
                row |= {"seed": spec.seed, "n": result.n, "metrics": result.metrics}
                rows.append(row | result.details)

    best = _best(saved, rows, task.metric)
    for group in _groups(space, name, source, {best: saved[best]}, written) if written else ():
        for split in written:
            feed = group.feed(split)
            found = predict(group.modules[best], feed, feed.scoring_batches(batch_size), world)
            world.lead(lambda: _write_predictions(space, name, split, found))  # noqa: B023

    entry = {
        **task.schema,
        "metric": task.metric,
        "best": {"layer": best.layer, "seed": best.seed},
        "splits": splits,
        "settings": identity.tasks[name],
        "devices": space.placement.describe(),
        "encoder": saved[best].encoder,
        "signature": signature,
        "predictions_format_version": _PREDICTIONS_VERSION,
    }

    def record() -> None:
        results = folder.load_results()
        results.drop(name)
        results.run, results.settings = space.paths.run_name, results.settings or {**identity.run}
        results.tasks[name] = entry
        results.results += sorted(rows, key=lambda row: row["split"] != "val")
        results.save(folder.results)
        update_summary(space.summary, results)

    world.lead(record)


def _load(space: Workspace, source: Source, spec: ProbeSpec) -> SavedProbe:
    path = source.shelf.probe(spec.name)
    if not path.exists():
        present = ", ".join(file.stem for file in source.shelf.files()) or "none"
        raise UserError(
            f"{path}: no such probe (there: {present}); train it, or give the `layers`, output "
            "mode and seeds that were trained"
        )
    saved = SavedProbe.load(path)
    saved.check(path, space.configs[source.owner])
    if saved.layers != spec.layers or (saved.frozen and saved.encoder != space.fingerprint):
        raise UserError(
            f"{path} was trained on another encoder, or other layers of it, than this run's "
            f"({space.encoder_name}); use the same input_module, revision and "
            "transformers_max_layer, or train it again"
        )
    return saved


def _is_done(space: Workspace, name: str, signature: str, written: Sequence[str]) -> bool:
    results = space.folder.load_results()
    if name not in results.tasks:
        return False
    if results.tasks[name]["signature"] != signature:
        space.folder.supersede([], [name], space.summary)
        return False
    update_summary(space.summary, results)  # in case the run was killed between the two files
    return all(space.folder.predictions(name, split).exists() for split in written)


def _groups(
    space: Workspace,
    name: str,
    source: Source,
    saved: Mapping[ProbeSpec, SavedProbe],
    splits: Sequence[str],
) -> Iterator[_Group]:
    """A frozen encoder's probes together; otherwise each with its own encoder, one at a time."""
    task, placement, specs = space.tasks[name], space.placement, list(saved)

    def restore(spec: ProbeSpec) -> Probe:
        view = space.configs[source.owner].view
        probe = build_probe(task, spec, view, space.encoder, saved[spec].frozen)
        probe.load_state_dict(saved[spec].weights)
        return probe

    if saved[specs[0]].frozen:
        space.frozen.prepare([space.demand(name, task.splits[split], specs) for split in splits])
        alone = placement.alone()
        modules = {spec: alone.wrap(ProbeSet([restore(spec)], None)) for spec in specs}
        yield _Group(modules, lambda s: space.vector_feed(name, task.splits[s], specs, alone))
        return
    for spec in specs:
        encoder = space.saved_encoder(source.shelf.encoder(spec.name))
        if encoder.fingerprint() != saved[spec].encoder:
            raise UserError(
                f"{source.shelf.encoder(spec.name)} isn't the encoder that the probe {spec.name} "
                f"was trained with; use the same input_module, or delete {source.shelf.probes}"
            )
        module = placement.wrap(ProbeSet([restore(spec)], encoder))
        yield _Group({spec: module}, lambda s: TokenFeed(task, task.splits[s], placement))


def _best(saved: Mapping[ProbeSpec, SavedProbe], rows: Sequence[Row], metric: str) -> ProbeSpec:
    """The first seed's best layer on validation; with no validation set, as in training."""
    seed = next(iter(saved)).seed
    scores = {
        row["layer"]: row["metrics"][metric]
        for row in rows
        if (row["split"], row["seed"]) == ("val", seed)
    }
    candidates = (spec for spec in saved if spec.seed == seed)
    return max(candidates, key=lambda s: scores.get(s.layer, saved[s].standing["best_score"]))


def _write_predictions(space: Workspace, name: str, split: str, predictions: np.ndarray) -> None:
    path = space.folder.predictions(name, split)
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        for record in space.tasks[name].annotate(split, predictions):
            file.write(json.dumps(record, ensure_ascii=False) + "\n")
