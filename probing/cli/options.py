"""The options that name a config."""

import argparse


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
