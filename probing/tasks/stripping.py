"""Refusing data whose labels depend on the spaces that `strip` drops, as in indented code."""

from collections.abc import Iterable

from probing.data.corpus import Corpus
from probing.data.records import SentenceRecord
from probing.data.textfile import shown
from probing.errors import UserError

_NOTABLE_SHARE = 0.01
"""Fewer clashes than this share of the rows are taken for noise in the labels."""


class Clashes:
    """Counts the rows whose stripped text is an earlier row's, under other labels."""

    def __init__(self) -> None:
        self._firsts: dict[int, tuple[int, int]] = {}
        """By a stripped text's hash: the hashes of its first row's text as written, and labels."""
        self.rows = 0
        self.count = 0
        self.spaced_apart: list[SentenceRecord] = []
        """Those of them that the spaces around their text tell from that row."""

    def add(self, records: Iterable[SentenceRecord]) -> None:
        for record in records:
            self.rows += 1
            if record.messages:  # which are never stripped
                continue
            stripped = hash((record.text.strip(), record.pair and record.pair.strip(), record.span))
            written = hash((record.text, record.pair))
            labels = hash(frozenset(record.labels))
            first_written, first_labels = self._firsts.setdefault(stripped, (written, labels))
            if labels != first_labels:
                self.count += 1
                if written != first_written:
                    self.spaced_apart.append(record)

    def is_notable(self, count: int) -> bool:
        return count >= max(1, _NOTABLE_SHARE * self.rows)


def refuse_merged_texts(corpus: Corpus, split: str, as_read: Clashes) -> None:
    """Readers strip the texts. So if the split has many clashes, it is read again as written."""
    if not as_read.is_notable(as_read.count):
        return
    clashes = Clashes()
    try:
        clashes.add(corpus.unstripped().read(split))
    except UserError:  # The spaces are the file's layout, as in `a, "b"`, and no part of a text.
        return
    merged = clashes.spaced_apart
    if clashes.is_notable(len(merged)):
        raise UserError(
            f"{merged[0].place}: {shown(merged[0].text)} differs from an earlier text only in the "
            f"spaces around it, which are dropped, and it has another label ({len(merged):,} of "
            f"{clashes.rows:,} rows are so); set strip = 0 to keep them"
        )
