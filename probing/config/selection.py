"""From the names in a config to the tasks of a run."""

import re
from collections.abc import Iterable

from probing.config import jiant
from probing.config.given import Given
from probing.errors import UserError, did_you_mean


def expand(
    given: Given, names: Iterable[str], place: str, within: tuple[str, ...] = ()
) -> tuple[str, ...]:
    """The named tasks and the members of the named groups, in order, each once."""
    tasks: list[str] = []
    for name in names:
        if given.defines(name):
            _check_name(name, place)
            tasks.append(name)
        elif name in within:
            raise UserError(f"{place}: the group {name!r} contains itself; remove it from its list")
        elif name in given.catalogue.groups:
            tasks += expand(given, given.catalogue.groups[name], place, (*within, name))
        else:
            raise UserError(f"{place}: {_unknown(given, name)}")
    return tuple(dict.fromkeys(tasks))


def _check_name(name: str, place: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name) or len(name.encode()) > 100:
        raise UserError(
            f"{place}: the task name {name!r} can't be used in file names; "
            "use up to 100 letters, digits, '_', '-' and '.', starting with a letter or a digit"
        )


def _unknown(given: Given, name: str) -> str:
    listing = "; `probing tasks` lists the catalogue, and a block with `kind` defines a task"
    if name in jiant.MISSING_TASKS:
        return f"jiant's task {name!r} is not available{listing}"
    own = given.other_names()
    known = [*given.catalogue.tasks, *given.catalogue.groups, *filter(given.defines, own)]
    remedy = did_you_mean(name, known)
    if given.document.block(name):
        return f"the block {name!r} has no `kind`, so it defines no task{remedy or '; add one'}"
    return f"unknown task {name!r}{remedy or listing}"
