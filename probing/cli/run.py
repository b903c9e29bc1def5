"""The main job: run a config, and show its scores."""

import argparse
from dataclasses import replace

from probing import progress
from probing.cli.console import tune_process
from probing.cli.options import add_config_options
from probing.errors import UserError
from probing.report.terminal import summary_text


def add_options(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)
    parser.add_argument(
        "--force",
        action="store_true",
        help="move other files that are in the run's way to its superseded/ folder",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if not (args.config or args.overrides):
        raise UserError("nothing to run; try `--config base.conf`, or `--help`")
    from probing.config.build import load_config
    from probing.experiment.preflight import preflight

    config = replace(load_config(args.config, args.overrides), force=args.force)
    corpora = preflight(config)

    tune_process(offloads=bool(config.devices.device_map or config.devices.max_memory))
    from probing.experiment.order import run_experiment

    with progress.bars():
        results = run_experiment(config, corpora)
    if progress.is_first_process():
        if summary := summary_text(results, config.evaluated_tasks, bold=True):
            print(summary)
        print(f"Saved in {config.paths.run_dir}" + (", with report.html" if results.tasks else ""))
    return 0
