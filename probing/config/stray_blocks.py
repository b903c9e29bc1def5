"""Blocks that name no task, and that nothing refers to: most have a mistyped name."""

import difflib
from collections.abc import Collection

from probing.config import jiant, keys
from probing.config.catalogue import GROUPS
from probing.config.given import Given
from probing.experiment.kinds import KINDS
from probing.hocon.files import is_override

_TEMPLATE_WORDS = ("tmpl", "template")


def refuse_stray_blocks(given: Given, tasks: Collection[str]) -> None:
    """`tasks` are the run's."""
    meant = [*tasks, keys.PRETRAINING_BLOCK, GROUPS]
    meant += [key for key in keys.BLOCK_VALUED if key not in keys.block_only_keys()]
    for name in given.other_names():
        entry = given.document.entry(name)
        if not (entry and isinstance(entry.value, dict)) or given.defines(name):
            continue
        if name in jiant.MISSING_TASKS or any(word in name for word in _TEMPLATE_WORDS):
            continue
        close = _closest(name, meant)
        if given.is_jiants and not is_override(entry.place):
            # jiant's files have blocks for tasks that we lack, some with names much like ours.
            is_mistake = close is not None and _plain(close) == _plain(name)
        else:
            is_mistake = bool(close or entry.value.keys() & keys.block_keys(KINDS))
        if not is_mistake:
            continue
        if name in given.catalogue.groups:
            raise entry.error(
                "names a group, which has no block; set its tasks' keys, or global ones"
            )
        close = close or _closest(name, meant, cutoff=0.65)
        remedy = f"did you mean {close!r}?" if close else "give it a `kind`, or remove it"
        raise entry.error(f"is a block that names no task, so nothing reads it; {remedy}")


def _closest(name: str, names: Collection[str], cutoff: float = 0.8) -> str | None:
    by_spelling = {_plain(each): each for each in names}
    matches = difflib.get_close_matches(_plain(name), by_spelling, n=1, cutoff=cutoff)
    return by_spelling[matches[0]] if matches else None


def _plain(name: str) -> str:
    return name.lower().replace("_", "-")
