"""`probing tasks`: the catalogue, and which of its data is present."""

import argparse
from pathlib import Path
from typing import Any

from rich.table import Column, Table

from probing.cli.data_report import plain_console
from probing.cli.options import add_config_options
from probing.config.build import load_tasks
from probing.config.catalogue import load_catalogue
from probing.data.corpus import open_corpus
from probing.data.locate import MissingDataError, public_sources
from probing.errors import UserError
from probing.experiment.config import TaskConfig


def add_parser(subparsers: Any) -> None:
    summary = "list the tasks, and which of them have their data"
    parser = subparsers.add_parser("tasks", help=summary, description=summary)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help="tasks or groups (default: all)")
    add_config_options(parser)
    parser.set_defaults(run=_list)


def _list(args: argparse.Namespace) -> int:
    catalogue = load_catalogue()
    data_dir, tasks = load_tasks(args.tasks or list(catalogue.tasks), args.config, args.overrides)
    table = Table(Column("task", no_wrap=True), "kind", "data", Column("groups", overflow="fold"))
    for task in tasks:
        groups = (group for group, members in catalogue.groups.items() if task.name in members)
        table.add_row(task.name, task.kind, _status(task, data_dir), ", ".join(groups))
    console = plain_console()
    console.print(table, soft_wrap=False)
    console.print(f"data_dir is {data_dir}")
    console.print("`probing data download TASK` fetches a downloadable task's files.")
    console.print("`probing data check TASK` validates a task's files, or says where they belong.")
    return 0


def _status(task: TaskConfig, data_dir: Path) -> str:
    try:
        open_corpus(task.name, task.kind, task.data, data_dir)
    except MissingDataError:
        return "downloadable" if public_sources(task.data) else "missing"
    except UserError:
        return "unreadable"
    return "generated" if task.data.format == "generated" else "present"
