"""Questions to a language model: ids to read, and the pieces whose log probabilities are wanted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from probing.core.ragged import Ragged, RaggedBuilder, common_length

Ids = Sequence[int]


class Question(NamedTuple):
    ids: Ids
    reads: list[tuple[int, int, int]]
    """Each is a position, the piece that its logits should predict, and the slot that it adds
    to."""


@dataclass(frozen=True)
class Cloze:
    ids: Ragged
    reads: Ragged
    """Three numbers for each of `Question.reads`."""
    slots: int
    normalised: bool = True
    """Whether a read gives a log probability. If not it gives a logit, which costs far less, and
    serves where only two pieces' difference matters."""

    @classmethod
    def of(cls, rows: Iterable[Question], slots: int, *, normalised: bool = True) -> "Cloze":
        """Those that read nothing are left out."""
        ids = RaggedBuilder()
        reads = RaggedBuilder()
        for row in (row for row in rows if row.reads):
            ids.append(row.ids)
            reads.append([number for read in row.reads for number in read])
        return cls(ids.build(), reads.build(), slots, normalised)


def left_to_right(ids: Ids, slot: int, start: int = 1) -> Question:
    """Each piece from `start` on, given those before it."""
    return Question(ids[:-1], [(i - 1, ids[i], slot) for i in range(max(start, 1), len(ids))])


def continuations(good: Ids, bad: Ids, slot: int, *, whole: bool, start: int = 1) -> list[Question]:
    """The two sentences' own pieces add to `slot` and the next; if `whole`, their common prefix's
    from `start` on add to the one after."""
    shared = common_length(good, bad)
    first = left_to_right(good, slot, shared)
    if whole:
        first.reads.extend(left_to_right(good[:shared], slot + 2, start).reads)
    return [first, left_to_right(bad, slot + 1, shared)]


def masked(
    ids: Ids, hidden: Iterable[int], read: Iterable[int], mask_id: int, slot: int
) -> Question:
    given: Any = np.array(ids)
    given[list(hidden)] = mask_id
    return Question(given.tolist(), [(i, ids[i], slot) for i in read])
