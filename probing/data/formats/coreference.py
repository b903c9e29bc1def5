"""Coreference as edge probing poses it: do two mentions in one sentence name the same thing?"""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations

from probing.data.formats.datafile import DataFile
from probing.data.limits import MAX_MENTIONS
from probing.data.records import Span, Target
from probing.data.textfile import shown
from probing.notice_table import Notice

# `(7` opens a mention of entity 7, `7)` closes it, and `(7)` does both. In CoNLL-U, attributes may
# follow the entity (`(e7-person-1`), and `[1/2]` marks a part of a discontinuous mention.
_BRACKET = re.compile(r"\(([^()|]+)(\)?)|([^()|]+)\)|\|")


def mention_pairs(marks: Iterable[tuple[int, int, int, str]], file: DataFile) -> tuple[Target, ...]:
    """A target for every pair of a sentence's mentions: `1` if they corefer, else `0`.

    A mark is a line, the range of words that it holds (empty for an empty node) and its brackets.
    """
    entities: dict[Span, set[str]] = defaultdict(set)
    opened: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for line, start, end, brackets in marks:
        for opens, entity, closes in _parse(brackets, file, line):
            if opens:
                opened[entity].append((line, start))
            if not closes:
                continue
            if not opened[entity]:
                file.remark(line, Notice.UNOPENED_MENTIONS())
                continue
            _, first = opened[entity].pop()
            if first == end or "[" in entity:
                file.remark(line, Notice.BROKEN_MENTIONS())
                continue
            entities[first, end].add(entity)
            if len(entities) > MAX_MENTIONS:
                raise file.error(
                    line,
                    f"the sentence is over the limit of {MAX_MENTIONS:,} mentions; "
                    "put a blank line between sentences",
                )
    for line, _ in sorted(start for starts in opened.values() for start in starts):
        file.remark(line, Notice.UNCLOSED_MENTIONS())
    return tuple(
        Target((a, b), ("1" if entities[a] & entities[b] else "0",))
        for a, b in combinations(sorted(entities), 2)
    )


def _parse(brackets: str, file: DataFile, line: int) -> list[tuple[bool, str, bool]]:
    """Each bracket as: whether it opens, its entity, whether it closes."""
    parsed, position = [], 0
    while position < len(brackets):
        match = _BRACKET.match(brackets, position)
        if not match:
            raise file.error(line, f"coreference {shown(brackets)} is not like (7, 7) or (7)")
        position = match.end()
        if content := match[1] or match[3]:
            parsed.append((bool(match[1]), content.partition("-")[0], bool(match[2] or match[3])))
    return parsed
