"""Finding one of a run's probes."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from probing.api.keywords import configure
from probing.api.vector_probe import VectorProbe
from probing.core.site import HEADS, RESIDUAL, Site
from probing.errors import UserError
from probing.experiment.config import FUNCTIONS
from probing.experiment.folder import RunFolder
from probing.experiment.saved_weights import best_of
from probing.probes.saved import SavedProbe
from probing.results.file import Results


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
    features: Mapping[int, Callable[[Any], Any]] | None = None,
    cuda: Any = "auto",
) -> Any:
    """Load one of a run's probes, with its encoder.

    Args:
        run: The run's folder.
        task: The task that the probe was trained on.
        layer: By default, the best, as the tables show it. -1 is the last that was probed.
        seed: By default, the run's first.
        site, head: By default, the best on validation of those that the other arguments allow. With
            a `layer` and no `site`, it is `residual` if that was probed.
        model, tokenizer: Needed if the run's model was in memory, or has moved.
        features: Needed if the run had a function for the probe's layer, which must be the same.
        cuda: As the config key.

    Returns:
        A probe that can `predict` and `score` new sentences, and `steer` or `ablate` a model. One
        that was trained on given vectors takes vectors.

    Example:
        >>> probing.load_probe(results.folder, "reviews").predict(["A dull book."])
    """
    folder = RunFolder(Path(run))
    if not (params := folder.root / "params.conf").exists():
        raise UserError(f"{run} is not a run's folder: it has no params.conf")
    # Without analyses no behaviour is looked up, whose group params.conf may lack.
    settings = {"run_dir": folder.root.resolve(), "cuda": cuda, "analyses": []}
    settings[FUNCTIONS] = "none"  # The probe's own file says which function it needs, if any.
    config, encoder = configure(params, "", model, tokenizer, None, settings, task, features)
    task_config = config.tasks[task]
    if not task_config.trains:
        raise UserError(
            f"{task} is of kind {task_config.kind}, which saves no probe to load; train one with "
            "kind = sentence or edge"
        )
    if task_config.head_in_model:
        raise UserError(
            f"{task} is of kind {task_config.kind}; load its model's folder with transformers"
        )
    if seed is None:
        seed = (task_config.sweep.seeds or [config.run.random_seed])[0]
    files = folder.target_files(task)
    if not files.files():
        files = folder.pretraining_files(task)
    # The name of an analysis's probe, or of a fold's, has a further part before the site's.
    paths = [
        path for path in files.probes.glob(f"*_seed{seed}.safetensors") if path.stem.count("_") == 1
    ]
    probes = {path.stem: SavedProbe.load(path) for path in sorted(paths)}
    results = folder.load_results()
    if not files.files():
        raise UserError(f"{run} has no probe for {task}: {_why_none(results, task)}")
    saved = _chosen(results, str(run), task, probes, seed, layer, site, head)
    path = files.probe(saved.plain_name)
    task_config.check_structure(path, saved.checked_with(files.encoder(path.stem)).settings)
    if not task_config.needs_model:
        return VectorProbe(task, saved, getattr(task_config.head, "positive_label", None))
    from probing.api.trained import TrainedProbe  # which imports transformers
    from probing.encoder.users_edits import Original

    return TrainedProbe.open(config, task, saved, files, encoder, Original(model))


def probe_of(
    results: Results, task: str, layer: int | str | None, seed: int | None, **options: Any
) -> Any:
    """`Results.probe`."""
    if results.folder is not None:
        now = RunFolder(results.folder).load_results().tasks.get(task, {})
        if now.get("trained_from") != results.tasks[task]["trained_from"]:
            raise UserError(
                f"{results.folder} has been run again, and no longer holds the probes that gave "
                f"these scores of {task}; read its new scores with probing.load_results"
            )
        return load_probe(results.folder, task, layer, seed, **results.held.model | options)
    if unusable := sorted(options.keys() - {"site", "head"}):
        raise UserError(f"a probe on given vectors takes no `{unusable[0]}`; leave it out")
    settings = results.tasks[task]["settings"]
    seed = settings["seeds"][0] if seed is None else seed
    probes = results.held.probes[task]
    saved = _chosen(
        results, "this run", task, probes, seed, layer, options.get("site"), options.get("head")
    )
    return VectorProbe(task, saved, settings["positive_label"])


def _why_none(results: Results, task: str) -> str:
    """Why a run's folder holds no probe of the task, and what to do."""
    entry = results.tasks.get(task)
    if entry is None:
        return "it hasn't been trained; run it as a target task"
    if not entry["from_this_folder"]:
        return "it was scored with another run's; load that of the run in load_eval_checkpoint"
    if "probes_of" in entry:
        return f"it was scored with those of {entry['probes_of']}; load that task's"
    if entry["trained_from"]:
        return "they were deleted; run it again without delete_checkpoints_when_done"
    return "it is scored without one"


def _chosen(
    results: Results,
    run: str,
    task: str,
    probes: Mapping[str, SavedProbe],
    seed: int,
    layer: int | str | None,
    point: str | None,
    head: int | None,
) -> SavedProbe:
    """Of the task's `probes`, by name, the plain one that the arguments ask for."""
    plain = {
        saved.site: saved
        for name, saved in probes.items()
        if name == saved.plain_name and saved.seed == seed
    }
    merits = {site: saved.merit or 0 for site, saved in plain.items()}
    site = _best_allowed(results, task, seed, merits, layer, point, head)
    if site not in plain:
        asked = Site("any" if layer is None else layer, point or RESIDUAL, head)
        layers = list(dict.fromkeys(each.layer for each in plain))
        points = list(dict.fromkeys(each.point for each in plain))
        raise UserError(
            f"{run} has no probe for {task} at layer {asked} with seed {seed}; with that seed it "
            f"has the layers {layers}, at the sites {points}"
        )
    return plain[site]


def _best_allowed(
    results: Results,
    task: str,
    seed: int,
    merits: dict[Site, float],
    layer: int | str | None,
    point: str | None,
    head: int | None,
) -> Site | None:
    """`merits` has each site that has a probe, with its score in training."""
    entry = results.tasks.get(task, {})
    if (layer, point, head) == (None, None, None) and "best" in entry:
        return results.best_site(task)
    if isinstance(layer, int) and layer < 0:
        layer += 1 + max((site.layer for site in merits if isinstance(site.layer, int)), default=0)
    if head is not None:
        point = point or HEADS
    if layer is not None and point is None and Site(layer) in merits:
        return Site(layer)
    allowed = [
        site
        for site in merits
        if layer in (None, site.layer) and point in (None, site.point) and head in (None, site.head)
    ]
    scores = dict(merits)
    for row in results.rows(task, "val"):
        if row["seed"] == seed:
            score = row["metrics"][entry["metric"]] or 0
            scores[Site.of(row)] = -math.inf if row.get("constant") else score
    if not allowed:
        return None
    if "best" in entry:
        return max(allowed, key=scores.__getitem__)
    return best_of({site: scores[site] for site in allowed}, task)
