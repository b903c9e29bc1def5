"""Run an experiment from a function's arguments."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from probing import progress
from probing.api.keywords import Files, configure
from probing.experiment.preflight import preflight
from probing.results.file import Results


def run(
    config: Files = "base.conf",
    overrides: str = "",
    *,
    model: Any = None,
    tokenizer: Any = None,
    tasks: Mapping[str, Mapping[str, Any]] | None = None,
    features: Mapping[int, Callable[[Any], Any]] | None = None,
    force: bool = False,
    **settings: Any,
) -> Results:
    """Run an experiment, as the command line does. A notebook or a terminal shows its progress.

    Args:
        config: One or more config files. A bundled one is found by its name.
        overrides: Settings in the config's syntax, which win over the files.
        model: A name on the Hub, a folder, or a transformers model, which is never changed.
        tokenizer: A name or a folder; for a model in memory, its tokenizer.
        tasks: Task blocks by name. They are the target tasks, unless those are given. A split may
            be a DataFrame, a `datasets.Dataset` or a list of dicts.
        features: By layer, a function from [pieces, width] to [pieces, features], such as an
            autoencoder's `encode`. Probes read its output, which is pooled in the vectors' place.
            `layers` defaults to these.
        force: Whether to move other files that are in the run's way to its `superseded/` folder.
        **settings: Config keys, which win over `overrides`.

    Returns:
        The scores, which are also saved in `results.folder`.

    Example:
        >>> results = probing.run(model="gpt2", target_tasks="generated-pos", layers="all")
    """
    loaded, encoder = configure(
        config, overrides, model, tokenizer, tasks, settings, None, features
    )
    loaded = replace(loaded, force=force)
    corpora = preflight(loaded)
    # Only now, since it imports torch, and a mistake should be reported at once.
    from probing.experiment.order import run_experiment

    with progress.bars():
        results = run_experiment(loaded, corpora, encoder)
    if encoder is not None:
        results.held.model = {"model": model, "tokenizer": tokenizer}
    if features and loaded.functions:
        results.held.model["features"] = dict(features)
    return results
