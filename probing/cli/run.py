"""The main job: run a config, and show its scores."""

import argparse
from statistics import fmean, stdev

from probing.cli.console import is_first_process, print_table, progress_bars
from probing.cli.options import add_config_options
from probing.errors import UserError
from probing.results import Results


def add_options(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if not (args.config or args.overrides):
        raise UserError("nothing to run; try `--config base.conf`, or `--help`")
    from probing.config.build import load_config
    from probing.experiment.preflight import preflight

    config = load_config(args.config, args.overrides)
    corpora = preflight(config)

    from probing.experiment.run import run_experiment

    with progress_bars():
        results = run_experiment(config, corpora)
    if is_first_process():
        for task in config.evaluated_tasks:
            _show(results, task)
        print(f"Saved in {config.paths.run_dir}")
    return 0


def _show(results: Results, task: str) -> None:
    """A row for each layer; with several seeds, their mean and standard deviation."""
    entry = results.tasks[task]
    columns: dict[str, dict[int | str, list[float]]] = {}
    for split in ("val", "test"):
        for row in results.rows(task, split):
            for metric in (entry["metric"], "acc", "micro_f1", "macro_f1"):
                if metric in row["metrics"]:
                    by_layer = columns.setdefault(f"{split} {metric}", {})
                    by_layer.setdefault(row["layer"], []).append(row["metrics"][metric])
    layers = list(next(iter(columns.values()), ()))
    rows = [
        [
            f"{layer} *" if layer == entry["best"]["layer"] and len(layers) > 1 else str(layer),
            *(_spread(column[layer]) for column in columns.values()),
        ]
        for layer in layers
    ]
    title = f"{task} (* best on validation)" if len(layers) > 1 else task
    print_table(title, ["layer", *columns], rows)


def _spread(values: list[float]) -> str:
    return f"{fmean(values):.4f}" + (f" ± {stdev(values):.4f}" if len(values) > 1 else "")
