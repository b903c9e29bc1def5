"""Options that several commands share."""

import argparse
import logging
import re
from pathlib import Path
from typing import TypeVar

from probing.errors import UserError
from probing.files.atomic import check_folder
from probing.hocon.document import Setting
from probing.hocon.schema import Settings
from probing.hocon.validation import validate

S = TypeVar("S", bound=Settings)

logger = logging.getLogger(__name__)


def add_config_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        *("-c", "--config", "--config_file"),
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="HOCON files, later ones winning: paths, or the names of bundled configs",
    )
    parser.add_argument(
        *("-o", "--overrides"),
        action="append",
        default=[],
        metavar="TEXT",
        help='settings that win over the files, such as "input_module=gpt2, layers=all"',
    )


def add_jiant_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("jiant's flags")
    group.add_argument("-t", "--tensorboard", action="store_true", help="sets tensorboard = 1")
    group.add_argument("-r", "--remote_log", action="store_true", help="has no effect")
    group.add_argument("--notify", metavar="ADDRESS", help="has no effect")
    group.add_argument("--tensorboard_port", metavar="PORT", help="has no effect")


def heed_jiant_options(args: argparse.Namespace) -> None:
    if args.tensorboard and (args.config or args.overrides):
        args.overrides = [*args.overrides, "tensorboard = 1"]
    idle = [f"--{x}" for x in ("remote_log", "notify", "tensorboard_port") if getattr(args, x)]
    if idle:
        logger.warning("jiant's flags with no effect here: %s", ", ".join(idle))


def read_flags(group: type[S], args: argparse.Namespace) -> S:
    """Settings from the flags that are named after them, checked as a config's would be."""
    given = {key: getattr(args, key, None) for key in group.model_fields}
    entries = {
        key: Setting("--" + key.replace("_", "-"), str(value), "the command line")
        for key, value in given.items()
        if value is not None
    }
    return validate(group, entries)


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def seed(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**32 - 1):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {2**32 - 2}")
    return int(text)


def check_output(path: Path, *, force: bool, ours: str | None = None) -> None:
    """`ours` is a pattern for the files of a folder that the command writes; None for a file."""
    check_folder(path.parent)
    if not path.exists():
        return
    if Path.cwd().is_relative_to(path.resolve()):
        raise UserError(f"--output {path} holds the working directory; name a new folder")
    if path.is_dir() != (ours is not None):
        raise UserError(f"{path} is a {'file' if ours else 'folder'}; name another --output")
    names = [each.name for each in path.iterdir()] if ours else [path.name]
    if ours and (
        others := [name for name in names if not re.fullmatch(ours, name) or (path / name).is_dir()]
    ):
        raise UserError(f"{path} holds other things, such as {others[0]}; name another --output")
    if names and not force:
        raise UserError(f"{path} exists; name another --output, or add --force to replace it")
