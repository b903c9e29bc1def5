"""Universal PropBank 1.0: CoNLL-U's columns, the roleset, then the roles of each predicate.

In every language but English, `Y` and the roleset take the place of CoNLL-U's last two columns.
"""

from collections.abc import Iterator

from probing.data.formats import conllu
from probing.data.formats.blocks import Row, check_width
from probing.data.formats.datafile import DataFile
from probing.data.records import EdgeRecord, Target
from probing.notice_table import Notice

_NOTHING = ("_", "")


def read(file: DataFile) -> Iterator[EdgeRecord]:
    has_flags = any(text.split("\t")[conllu.DEPS :][:1] == ["Y"] for _, text in file.head(10_000))
    roleset = conllu.MISC if has_flags else conllu.WIDTH
    for sentence in conllu.sentences(file):
        yield sentence.record(_roles(sentence.rows, roleset, file), file)


def _roles(rows: list[Row], roleset: int, file: DataFile) -> tuple[Target, ...]:
    """`span1` is the predicate, and `span2` the head word of its argument."""
    first = rows[0][0]
    rows = [(line, "\t".join(cells).rstrip().split("\t")) for line, cells in rows]
    width = check_width(rows, file)
    if width <= roleset:
        file.remark(first, Notice.NOT_ANNOTATED())
        return ()
    predicates = [i for i, (_, cells) in enumerate(rows) if cells[roleset] not in _NOTHING]
    columns = [[cells[column] for _, cells in rows] for column in range(roleset + 1, width)]
    unowned = (role for column in columns[len(predicates) :] for role in column)
    if len(columns) < len(predicates) or any(role not in _NOTHING for role in unowned):
        raise file.error(
            first,
            f"the sentence has {len(predicates)} rolesets in column {roleset + 1} but "
            f"{len(columns)} columns of roles; give each predicate one",
        )
    return tuple(
        Target(((predicate, predicate + 1), (i, i + 1)), (role,))
        for predicate, column in zip(predicates, columns, strict=False)
        for i, role in enumerate(column)
        if role not in (*_NOTHING, "V")
    )
