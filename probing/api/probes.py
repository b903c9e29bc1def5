"""Finding one of a run's probes, and the encoder that it was trained on."""

import logging
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from probing.api.experiments import configure
from probing.api.trained import TrainedProbe
from probing.core.site import HEADS, RESIDUAL, Place
from probing.encoder.encoder import Encoder
from probing.errors import UserError
from probing.experiment.folder import RunFolder
from probing.experiment.startup import after_pretraining, open_encoder
from probing.probes.saved import SavedProbe

logger = logging.getLogger(__name__)


def load_probe(
    run: str | Path,
    task: str,
    layer: int | str | None = None,
    seed: int | None = None,
    *,
    site: str | None = None,
    head: int | None = None,
    model: Any = None,
    tokenizer: Any = None,
    cuda: Any = "auto",
) -> TrainedProbe:
    """Load one of a run's probes, with its encoder.

    Args:
        run: The run's folder.
        task: The task that the probe was trained on.
        layer: By default, the first seed's best on validation. -1 is the last that was probed.
        seed: By default, the run's first.
        site, head: By default, the best on validation of those that the other arguments allow. With
            a `layer` and no `site`, it is `residual` if that was probed.
        model, tokenizer: Needed if the run's model was in memory, or has moved.
        cuda: As the config key.

    Returns:
        A probe that can `predict` and `score` new sentences, and `steer` or `ablate` a model.

    Example:
        >>> probing.load_probe(results.folder, "reviews").predict(["A dull book."])
    """
    folder = RunFolder(Path(run))
    if not (params := folder.root / "params.conf").exists():
        raise UserError(f"{run} is not a run's folder: it has no params.conf")
    files = folder.target_files(task)
    files = files if files.files() else folder.pretraining_files(task)
    settings = {"run_dir": folder.root.resolve(), "cuda": cuda}
    config, encoder = configure(params, "", model, tokenizer, None, settings, task)
    own = config.tasks[task]
    if own.head_in_model:
        raise UserError(f"{task} is of kind {own.kind}; load its model's folder with transformers")
    seed = (own.sweep.seeds or [config.run.random_seed])[0] if seed is None else seed
    names = files.probes.glob(f"*_seed{seed}.safetensors")
    found = {path: SavedProbe.load(path) for path in sorted(names) if path.stem.count("_") == 1}
    plain = {
        saved.spec.place: path for path, saved in found.items() if path.stem == saved.spec.name
    }
    scores = {place: found[path].standing.get("best_score", 0) for place, path in plain.items()}
    if (place := _chosen(folder, task, seed, scores, layer, site, head)) is None:
        asked = Place("any" if layer is None else layer, site or RESIDUAL, head)
        raise UserError(
            f"{run} has no probe for {task} at layer {asked} with seed {seed}; with that seed it "
            f"has the layers {list(dict.fromkeys(each.layer for each in plain))}, at the sites "
            f"{list(dict.fromkeys(each.site for each in plain))}"
        )
    path, saved = plain[place], found[plain[place]]
    own.check_structure(path, saved.checked_with(files.encoder(path.stem)).settings)
    with open_encoder(config, encoder, is_trained=not saved.frozen) as read:
        tuned = None if saved.frozen else read.with_weights(files.encoder(path.stem))
        encoder = (tuned or after_pretraining(config, read)).encoder.loaded
    return TrainedProbe(own, saved, _as_trained(encoder, saved, path), read.placement.alone())


def _chosen(
    folder: RunFolder,
    task: str,
    seed: int,
    scores: dict[Place, float],
    layer: int | str | None,
    site: str | None,
    head: int | None,
) -> Place | None:
    """Of the places that have a probe, each with its score in training."""
    results = folder.load_results()
    entry = results.tasks.get(task, {})
    if (layer, site, head) == (None, None, None) and (best := entry.get("best")):
        if (first := Place.of(best)) != (overall := results.best_place(task)):
            logger.warning(
                "%s: this is the first seed's best layer, %s; pass %s for the best by the mean "
                "over the seeds, which tables show",
                *(task, first, ", ".join(f"{k}={v!r}" for k, v in overall.fields().items())),
            )
        return first if first in scores else None
    if isinstance(layer, int) and layer < 0:
        layer += 1 + max((each.layer for each in scores if isinstance(each.layer, int)), default=0)
    site = site or (HEADS if head is not None else None)
    if layer is not None and site is None and Place(layer) in scores:
        return Place(layer)
    asked = layer, site, head
    allowed = [p for p in scores if all(a in (None, b) for a, b in zip(asked, p, strict=True))]
    rows = (row for row in results.rows(task, "val") if row["seed"] == seed)
    scores = scores | {Place.of(row): row["metrics"][entry["metric"]] or 0 for row in rows}
    return max(allowed, key=scores.__getitem__, default=None)


def _as_trained(encoder: Encoder, saved: SavedProbe, path: Path) -> Encoder:
    """The encoder, in the number type that the probe was trained on, if it is the probe's."""
    if saved.described_encoder and encoder.fingerprint(unique=False) == saved.described_encoder:
        logger.warning("only you can tell that the model's hooks or patches do what they did")
        return encoder
    if encoder.fingerprint() == saved.encoder:
        return encoder
    if encoder.alterations.code or saved.described_encoder:
        raise UserError(
            f"{path} was trained on a model with other hooks or patches than this one "
            f"({', '.join(encoder.alterations.code) or 'it has none'}); give the model as it was"
        )
    dtype = encoder.model.dtype
    if (
        dtype != torch.float32
        and (wide := deepcopy(encoder).float()).fingerprint() == saved.encoder
    ):
        return wide
    raise UserError(
        f"{path} was trained on other weights than this model's, which are {dtype}. If it is the "
        "run's checkpoint, load it in the type that the run had (dtype=torch.float32, unless the "
        "run had a model in memory or a half `precision`), or leave `model` out"
    )
