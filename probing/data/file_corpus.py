"""A corpus in files, whose records are read afresh on each pass."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from probing.data.corpus import Corpus
from probing.data.fields import selected, spelt
from probing.data.formats import TWO_FILES
from probing.data.formats.checks import checked
from probing.data.formats.datafile import DataFile, Remarks
from probing.data.formats.readers import READERS
from probing.data.formats.values import NO_LABEL, SKIPPED, label_text, look_alikes
from probing.data.frames import table_name
from probing.data.holdout import Holdout
from probing.data.locate import SPLITS
from probing.data.pinned import PinnedFiles
from probing.data.records import EdgeRecord, Record, SentenceRecord
from probing.data.settings import DataSettings
from probing.data.textfile import TextFile, shown
from probing.errors import UserError, did_you_mean


class Part(NamedTuple):
    paths: list[Path]
    settings: DataSettings
    """With the format and the annotation settled."""


class FileCorpus(Corpus):
    def __init__(self, name: str, parts: Mapping[str, Part]) -> None:
        self.name = name
        self._parts = parts
        self._files = PinnedFiles()
        self._digests: dict[str, str] = {}
        self._reported: set[str] = set()
        self.splits = tuple(split for split in SPLITS if self._stored_in(split) in parts)
        first = parts[self._stored_in(self.splits[0])]
        self.divides_labels = first.settings.label_separator is not None
        if first.settings.format == "edge-json":
            self.declared_labels = _declared_labels(first.paths[0].with_name("labels.txt"))
        self.outputs = len(first.settings.label_columns) or 1
        self.folds = first.settings.folds if "train" in parts else None
        self.group_column, self.strips = first.settings.group_column, first.settings.strip
        self.holds_out = "train" in parts and "val" not in parts and not self.folds
        if self.holds_out:
            self.notify(
                "there is no validation file, so a seeded "
                f"{first.settings.val_fraction * 100:g}% of the training set is held out"
                + (f", by {self.group_column}" if self.group_column else "")
            )

    def read(self, split: str) -> Iterator[Any]:
        stored = self._stored_in(split)
        if self._parts[stored].settings.format == "shards":
            from probing.data.formats.shards import Shard  # with NumPy, which is slow to import

            self._files.digests(self._parts[stored].paths)  # of the bytes that are opened
            return map(Shard.open, self._parts[stored].paths)
        if not self._is_divided(stored):
            return self._stream(stored)
        return self._share(split)

    def digest(self, split: str) -> str:
        if split not in self._digests:
            stored = self._stored_in(split)
            paths, settings = self._parts[stored]
            reading = settings.of_reading(holds_out=self._is_divided(stored))
            # Where one file gives several splits, which of them this is matters too.
            shared = self._is_divided(stored) or settings.format == "senteval"
            content = [reading, split if shared else None, *self._files.digests(paths)]
            self._digests[split] = hashlib.sha256(json.dumps(content).encode()).hexdigest()
        return self._digests[split]

    def describe(self, split: str) -> str:
        stored = self._stored_in(split)
        first, *others = (self._table(path, stored) or path for path in self._parts[stored].paths)
        if len(others) > 2:
            return f"{first} and {len(others)} more files"
        return ", ".join(map(str, [first, *others]))

    def _table(self, path: Path, split: str) -> str | None:
        return table_name(path, self.name, split, self._parts[split].settings)

    def _stored_in(self, split: str) -> str:
        return "train" if split == "val" and split not in self._parts else split

    def _is_divided(self, stored: str) -> bool:
        return stored == "train" and self.holds_out

    @cached_property
    def _holdout(self) -> Holdout:
        return Holdout(
            self._stream("train"), self._parts["train"].settings.val_fraction, self.group_column
        )

    def _share(self, split: str) -> Iterator[Record]:
        usable = False
        for whole in self._stream("train"):
            if record := self._holdout.part_of(whole, split):
                usable = usable or not isinstance(record, EdgeRecord) or bool(record.targets)
                yield record
        if not usable:
            raise UserError(
                f"{self.describe(split)}: too little data to hold out a validation set; "
                f"give `{self.name}.val`, or another `val_fraction`"
            )

    def _stream(self, split: str) -> Iterator[Record]:
        paths, settings = self._parts[split]
        self._files.check(paths)
        remarks = Remarks()
        first: Record | None = None
        answers: set[tuple[str, ...]] = set()
        partner = paths[1] if settings.format in TWO_FILES else None
        own = paths[:1] if partner else paths
        files = [
            DataFile(path, settings, split, remarks, partner, self._table(path, split))
            for path in own
        ]
        records: Iterator[Any] = checked(READERS[settings.format or ""], files)
        matched: set[tuple[str, str]] = set()
        for record in selected(records, settings.where, matched) if settings.where else records:
            first = first or record
            if isinstance(record, EdgeRecord):
                answers.update([target.labels for target in record.targets])
            elif isinstance(record, SentenceRecord) and isinstance(first, SentenceRecord):
                _check_label(record, first, "test" if settings.good_column else split)
                answers.add(record.labels)
            yield record
        self._files.check(paths)
        where = (settings.where or {}).items()
        unmatched = [
            f"{k} = {v}" for k, each in where for v in each if (k, spelt(v)) not in matched
        ]
        if first is None and where:
            lacking = f", as none has {' or '.join(unmatched)}" if unmatched else ""
            raise UserError(f"{self.describe(split)}: `where` keeps no target{lacking}; widen it")
        if first is None:
            why = "".join(f" ({each})" for each in remarks.messages() if each.startswith(SKIPPED))
            raise UserError(
                f"{self.describe(split)}: empty, with no records for the {split} set{why}"
            )
        if isinstance(first, EdgeRecord) and not answers:
            raise UserError(f"{self.describe(split)}: {_no_targets(settings, remarks)}")
        if split not in self._reported:
            self._reported.add(split)
            alike = look_alikes({label for labels in answers for label in labels})
            doubts = [f"these look alike but count as different labels: {shown(alike)}"]
            doubts = doubts if alike and settings.annotation != "lemma" else []
            doubts += [f"no target has {each}, which `where` lists" for each in unmatched]
            for message in remarks.messages() + doubts:
                self.notify(f"in {split}, {message}")


def _check_label(record: SentenceRecord, first: SentenceRecord, split: str) -> None:
    """Only a test set may go without labels, and then as a whole."""
    unlabelled = split == "test" and first.label is None
    if (record.label is None) != unlabelled:
        place = record.place if record.label is None else first.place
        raise UserError(f"{place}: {NO_LABEL}")


def _no_targets(settings: DataSettings, remarks: Remarks) -> str:
    if settings.annotation is None:
        return "no sentence has a target"
    hint = did_you_mean(settings.annotation, remarks.annotations) or "; choose another `annotation`"
    return f"no sentence has a target for the annotation {settings.annotation!r}{hint}"


def _declared_labels(path: Path) -> tuple[str, ...] | None:
    if not path.is_file():
        return None
    labels = dict.fromkeys(label_text(text) for _, text in TextFile(path).lines())
    return tuple(x for x in labels if x not in ("", "@@PADDING@@", "@@UNKNOWN@@")) or None
