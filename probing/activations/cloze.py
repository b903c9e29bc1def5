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
    branches: Ids = ()
    """If it holds two endings of one prefix: 0 at each piece of the prefix, then 1 and 2."""


@dataclass(frozen=True)
class Cloze:
    ids: Ragged
    reads: Ragged
    """Three numbers for each of `Question.reads`."""
    branches: Ragged
    slots: int

    @classmethod
    def of(cls, rows: Iterable[Question], slots: int) -> "Cloze":
        ids, reads, branches = RaggedBuilder(), RaggedBuilder(), RaggedBuilder()
        for row in (row for row in rows if row.reads):
            ids.append(row.ids)
            reads.append([number for read in row.reads for number in read])
            branches.append(row.branches)
        return cls(ids.build(), reads.build(), branches.build(), slots)


def left_to_right(ids: Ids, slot: int, start: int = 1) -> Question:
    """Each piece from `start` on, given those before it."""
    return Question(ids[:-1], [(i - 1, ids[i], slot) for i in range(max(start, 1), len(ids))])


def continuations(
    good: Ids, bad: Ids, slot: int, *, joined: bool, whole: bool, start: int = 1
) -> list[Question]:
    """The two sentences' own pieces add to `slot` and the next; if `whole`, their common prefix's
    from `start` on add to the one after. If `joined`, one row has that prefix once, and both
    endings."""
    shared = common_length(good, bad)
    first, second = left_to_right(good, slot, shared), left_to_right(bad, slot + 1, shared)
    first.reads.extend(left_to_right(good[:shared], slot + 2, start).reads if whole else ())
    if not joined:
        return [first, second]
    endings = good[shared:-1], bad[shared:-1]
    moved = [(i + len(endings[0]) * (i >= shared), piece, to) for i, piece, to in second.reads]
    branches = [0] * shared + [1] * len(endings[0]) + [2] * len(endings[1])
    return [Question([*good[:shared], *endings[0], *endings[1]], first.reads + moved, branches)]


def masked(
    ids: Ids, hidden: Iterable[int], read: Iterable[int], mask_id: int, slot: int
) -> Question:
    given: Any = np.array(ids)
    given[list(hidden)] = mask_id
    return Question(given.tolist(), [(i, ids[i], slot) for i in read])
