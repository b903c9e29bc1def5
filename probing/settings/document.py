"""A config's assignments, merged and substituted on demand.

pyhocon's own resolver is not used: it can keep a value that a later `${...}` replaces, and it
fails on any unset variable, even in a value that nobody reads.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from probing.errors import UserError, did_you_mean
from probing.settings.base import split_list

KeyPath = tuple[str, ...]


@dataclass(frozen=True)
class Reference:
    path: KeyPath
    optional: bool


@dataclass(frozen=True)
class Assignment:
    parts: tuple["str | Reference | list[Assignment] | Block", ...]
    """To be concatenated."""
    place: str
    appends: bool = False


Block = dict[str, list[Assignment]]
Value = str | list[Any] | Block


@dataclass(frozen=True)
class Entry:
    """A setting as it was given."""

    key: str
    value: Any
    """Text, a list of values, or a dict for a block, whose own entries are looked up by path."""
    place: str

    def error(self, problem: str) -> UserError:
        shown = "{...}" if isinstance(self.value, dict) else repr(self.value)
        return UserError(f"{self.place}: {self.key} = {shown} {problem}")


@dataclass
class Document:
    root: Block
    referenced: frozenset[str]
    """The top-level names that some substitution uses."""
    notices: Sequence[str]
    fallbacks: dict[str, Value] = field(default_factory=dict)
    """What `${name}` gives when neither the config nor the environment has the name."""
    _in_progress: dict[KeyPath, int] = field(default_factory=dict)

    def entry(self, *path: str) -> Entry | None:
        assignments = self._assignments(path)
        value = self._evaluate(path, assignments)
        return None if value is None else Entry(".".join(path), value, assignments[-1].place)

    def block(self, *path: str) -> Mapping[str, Entry]:
        """The entries of the block at `path`; empty if there is none."""
        block = self._lookup(path)
        keys = block if isinstance(block, dict) else ()
        return {key: entry for key in keys if (entry := self.entry(*path, key))}

    def _assignments(self, path: KeyPath) -> list[Assignment]:
        parent = self._lookup(path[:-1])
        return parent.get(path[-1], []) if isinstance(parent, dict) else []

    def _lookup(self, path: KeyPath) -> Value | None:
        if not path:
            return self.root
        # A key that refers to itself sees what it was before the assignment in progress.
        return self._evaluate(path, self._assignments(path)[: self._in_progress.get(path)])

    def _evaluate(self, path: KeyPath, assignments: list[Assignment]) -> Value | None:
        """The value after all the assignments. Those that a later one replaces aren't read."""
        if not assignments:
            return None
        *earlier, last = assignments
        outer = self._in_progress
        self._in_progress = outer | {path: len(earlier)}
        try:
            value = self._concatenate(last)
        finally:
            self._in_progress = outer
        if not (value is None or isinstance(value, dict) or last.appends):
            return value
        before = self._evaluate(path, earlier)
        if value is None:
            return before
        if isinstance(value, dict):
            return merge([before, value]) if isinstance(before, dict) else value
        return _items(before) + _items(value)

    def _concatenate(self, assignment: Assignment) -> Value | None:
        values = list(self._values(assignment))
        texts = [value for value in values if isinstance(value, str)]
        lists = [value for value in values if isinstance(value, list)]
        blocks = [value for value in values if isinstance(value, dict)]
        if not (lists or blocks):
            return "".join(texts) if texts else None
        if "".join(texts).strip() or (lists and blocks):
            raise UserError(
                f"{assignment.place}: this value mixes text, lists or blocks; "
                "only values of one type can be joined"
            )
        return merge(blocks) if blocks else [item for items in lists for item in items]

    def _values(self, assignment: Assignment) -> Iterator[Value | None]:
        for part in assignment.parts:
            if isinstance(part, Reference):
                yield self._substitute(part, assignment.place)
            elif isinstance(part, list):
                yield [item for item in map(self._concatenate, part) if item is not None]
            else:
                yield part

    def _substitute(self, reference: Reference, place: str) -> Value | None:
        name = ".".join(reference.path)
        value = self._lookup(reference.path)
        if isinstance(value, dict):
            # An inherited key refers to the template's, so that it follows overrides of that.
            return {
                key: [Assignment((Reference((*reference.path, key), True),), given[-1].place)]
                for key, given in value.items()
            }
        if value is None:
            value = os.environ.get(name)
        if value is not None or reference.optional:
            return value
        if name in self.fallbacks:
            return self.fallbacks[name]
        if reference.path in self._in_progress:
            raise UserError(f"{place}: ${{{name}}} depends on itself; give {name} a value first")
        raise UserError(
            f"{place}: ${{{name}}} is neither a setting nor an environment variable"
            + (did_you_mean(name, [*self.root, *self.fallbacks]) or "; set it")
        )


def merge(blocks: Sequence[Block]) -> Block:
    merged: Block = {}
    for block in blocks:
        for key, assignments in block.items():
            merged.setdefault(key, []).extend(assignments)
    return merged


def _items(value: Value | None) -> list[Any]:
    if isinstance(value, str):
        return split_list(value)
    return value if isinstance(value, list) else []
