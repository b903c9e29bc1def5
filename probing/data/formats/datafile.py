"""What a reader is given: one file, for one pass."""

from collections import Counter
from pathlib import Path

from probing.data.settings import DataSettings
from probing.data.textfile import TextFile
from probing.notice_table import Notice


class Remarks:
    """What readers learn on their way through a split, for the corpus to tell the user."""

    def __init__(self) -> None:
        self.annotations: set[str] = set()
        """Annotations seen besides the one asked for: suggestions, should that give no targets."""
        self.numbers: dict[str, str] = {}
        """A table's labels that are numbers, as they are written, each with its first place."""
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, what: str, place: str, count: int) -> None:
        self._counts[what] += count
        self._first.setdefault(what, place)

    def messages(self) -> list[str]:
        return [
            Notice.COUNTED(what=what, count=count, place=self._first[what])
            for what, count in self._counts.items()
        ]


class DataFile(TextFile):
    def __init__(
        self,
        path: Path,
        settings: DataSettings,
        split: str,
        remarks: Remarks,
        partner: Path | None = None,
        table: str | None = None,
        label: str | None = None,
    ) -> None:
        super().__init__(path, settings.encoding, table)
        self.settings = settings
        self.split = split
        self.remarks = remarks
        self.partner = TextFile(partner, settings.encoding) if partner else None
        """The file whose lines go with this one's, in a format that has two."""
        self.label = label
        """That of all its rows, where each class has its own files."""

    @property
    def has_label_column(self) -> bool:
        """False if a text's label is its file, its column, or whether it has spans."""
        settings = self.settings
        return self.label is None and not (settings.class_columns or settings.spans_column)

    def remark(self, line: int, what: str, count: int = 1) -> None:
        """Count something that could not be used. `what` is a `Notice`'s plural noun phrase."""
        self.remarks.add(what, self.place(line), count)
