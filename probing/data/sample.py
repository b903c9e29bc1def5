"""Which rows of a split `max_examples` keeps.

A row is ranked by a hash of its group's name, or else of its text. So the choice doesn't depend on
the order of the rows, and tasks on the same texts or groups get nearly the same.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import xxhash

_ADDED_SHARE = 0.1
"""The most of a scored sample that may be chosen for its classes, which shifts the scores."""


class Candidate(NamedTuple):
    name: str
    """That of its group, or else its text."""
    is_grouped: bool = False
    labels: Iterable[str] = ()
    size: int = 1
    """How many examples it counts as. With none, it is kept only if the whole split is."""


class Sample(NamedTuple):
    places: list[int]
    """Those of the chosen rows, in order."""
    all_labels: set[str]
    """Of the whole split."""


@dataclass(slots=True)
class _Unit:
    """Rows that are kept or left out together."""

    places: list[int] = field(default_factory=list)
    labels: tuple[str, ...] = ()
    size: int = 0


def draw(candidates: Iterable[Candidate], limit: int, split: str, folds: int | None) -> Sample:
    """Up to `limit` examples. Only groups that are too large for it make a sample larger: it has
    at least two, or one for each fold, and two classes."""
    units = _ranked_units(candidates)
    labels = {label for unit in units for label in unit.labels}
    if sum(unit.size for unit in units) > limit:
        is_training = split == "train"
        parts = folds if folds and is_training else 1
        room = limit if is_training else max(2, int(_ADDED_SHARE * limit))
        units = [unit for unit in units if unit.size]
        chosen = _of_each_class(units, limit, times=min(parts, room // max(1, len(labels))))
        _fill(chosen, units, limit, least=max(2, parts))
        units = [units[rank] for rank in chosen]
    return Sample(sorted(place for unit in units for place in unit.places), labels)


def _ranked_units(candidates: Iterable[Candidate]) -> list[_Unit]:
    units: dict[int, _Unit] = {}
    earlier_copies: Counter[int] = Counter()
    for place, candidate in enumerate(candidates):
        name = candidate.name.encode(errors="replace")
        rank = xxhash.xxh3_64_intdigest(name, seed=0)
        if not candidate.is_grouped:  # Each copy of a text has a chance of its own.
            earlier_copies[rank] += 1
            rank = xxhash.xxh3_64_intdigest(name, seed=earlier_copies[rank])
        if rank not in units:
            units[rank] = _Unit()
        unit = units[rank]
        unit.places.append(place)
        unit.size += candidate.size
        unit.labels = tuple({*unit.labels, *candidate.labels})
    return [units[rank] for rank in sorted(units)]


def _of_each_class(units: list[_Unit], limit: int, times: int) -> set[int]:
    """The ranks of the first units that have each class, so many times."""
    chosen = set()
    seen: Counter[str] = Counter()
    size = 0
    for rank, unit in enumerate(units):
        is_needed = any(seen[label] < times for label in unit.labels)
        if is_needed and (size + unit.size <= limit or len(seen) < 2):
            chosen.add(rank)
            seen.update(unit.labels)
            size += unit.size
    return chosen


def _fill(chosen: set[int], units: list[_Unit], limit: int, least: int) -> None:
    """Add all the units that fit, in order, and then others until there are `least`."""
    size = sum(units[rank].size for rank in chosen)
    for rank, unit in enumerate(units):
        if rank not in chosen and size + unit.size <= limit:
            chosen.add(rank)
            size += unit.size
    for rank in range(len(units)):
        if len(chosen) >= least:
            break
        chosen.add(rank)
