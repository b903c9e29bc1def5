"""The share of a training set that is held out for validation, where there is no other."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import cast

from probing.core.copies import folded
from probing.data.fields import groups_of
from probing.data.records import EdgeRecord, Labelled, Record, SentenceRecord, text_of

_SEED = b"validation"

Stratum = tuple[str, ...] | None


class Holdout:
    """Holds out whole units: the texts, or the groups, that have one short hash. Of each class of
    sentences it takes the lowest hashes, so tasks on the same texts hold out nearly the same."""

    def __init__(self, records: Iterable[Record], fraction: float, group: str | None) -> None:
        self._group = group
        labels: dict[int, Counter[Stratum]] = defaultdict(Counter)
        for record in records:
            for unit in self._units(record):
                labels[unit][record.labels if isinstance(record, SentenceRecord) else None] += 1
        sizes = {unit: counts.total() for unit, counts in labels.items()}
        self._held = {
            unit
            for units in _by_stratum(labels, fraction)
            for unit in _lowest(units, sizes, fraction)
        }

    def part_of(self, record: Record, split: str) -> Record | None:
        """What belongs to `train` or `val`: all, nothing or, if words are groups, some targets."""
        kept = [(unit in self._held) == (split == "val") for unit in self._units(record)]
        if not any(kept or [split == "train"]):
            return None
        return record if all(kept) else cast(EdgeRecord, record).keeping(kept)

    def _units(self, record: Record) -> list[int]:
        if self._group or (isinstance(record, SentenceRecord) and record.group):
            keys = groups_of(cast(Labelled, record), self._group)
        elif isinstance(record, SentenceRecord):
            keys = [folded(text_of(record))]
        else:
            keys = [text_of(record)]
        encoded = (key.encode(errors="replace") for key in keys)
        digests = (hashlib.blake2b(key, digest_size=2, key=_SEED) for key in encoded)
        return [int.from_bytes(each.digest()) for each in digests]


def _by_stratum(labels: dict[int, Counter[Stratum]], fraction: float) -> list[list[int]]:
    """A unit goes by the rarest class that it has. Where the classes outnumber the rows to hold
    out, as real values do, all the units go together."""
    totals: Counter[Stratum] = Counter()
    for counts in labels.values():
        totals.update(counts)
    strata: dict[Stratum, list[int]] = defaultdict(list)
    for unit, counts in labels.items():
        strata[min(counts, key=lambda label: (totals[label], label or ()))].append(unit)
    is_too_fine = len(totals) > max(2, fraction * totals.total())
    if is_too_fine or all(len(units) == 1 for units in strata.values()):
        return [list(labels)]
    return list(strata.values())


def _lowest(units: list[int], sizes: dict[int, int], fraction: float) -> list[int]:
    """Enough for that fraction of their rows: at least one, but never all."""
    wanted = max(1, round(fraction * sum(sizes[unit] for unit in units)))
    held = []
    for unit in sorted(units)[:-1]:
        held.append(unit)
        wanted -= sizes[unit]
        if wanted <= 0:
            break
    return held
