"""The records that `max_examples` keeps of a split. They are few, and so are held in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from probing.data.fields import groups_of
from probing.data.records import EdgeRecord, Passage, Record, SentenceRecord, text_of
from probing.data.sample import Candidate, Sample

_LONGEST_RUN = 8
"""Raw text is sampled in runs of so many neighbouring sentences."""


@dataclass(frozen=True)
class SampledRecords:
    records: list[Any]
    numbers: list[int]
    """Each one's place among its file's records, from 0."""
    all_labels: set[str]

    @classmethod
    def of(cls, items: Iterator[Any], sample: Sample) -> "SampledRecords":
        """`items` are those that the sample was drawn from."""
        places = set(sample.places)
        records = []
        numbers = []
        for place, record in enumerate(items):
            if place in places:
                records.append(record)
                numbers.append(number_of(record, place))
        return cls(records, numbers, sample.all_labels)


def number_of(record: Record, place: int) -> int:
    """Its place in its file, if its reader has noted that, or else `place`, that in its split."""
    number = getattr(record, "number", -1)
    return place if number < 0 else number


def divided(records: Iterator[Record], limit: int) -> Iterator[Record]:
    """With raw text in runs of sentences, each a document of its own. Two runs fit the limit."""
    length = min(_LONGEST_RUN, limit // 2)
    for number, record in enumerate(records):
        if not isinstance(record, Passage):
            yield record
            continue
        for start in range(0, len(record.sentences), length):
            place = f"{record.place}, part {number + 1}.{start // length + 1}"
            yield Passage(record.sentences[start : start + length], place)


def candidate(
    record: Record, column: str | None, *, has_labels: bool, folds_case: bool
) -> Candidate:
    """`column` names the groups. A sentence whose words are in several goes by its text."""
    labels: list[str] = []
    size = 1
    has_own_group = False
    match record:
        case Passage():
            size = len(record.sentences)
        case EdgeRecord():
            labels = [label for target in record.targets for label in target.labels]
            size = min(1, len(record.targets))
        case SentenceRecord():
            labels = list(record.labels)
            if has_labels and record.label is None:  # An unlabelled test set needs no groups.
                column = None
            has_own_group = record.group is not None
    if not has_labels:
        labels = []
    if (column or has_own_group) and isinstance(record, EdgeRecord | SentenceRecord):
        groups = {name.casefold() if folds_case else name for name in groups_of(record, column)}
        if len(groups) == 1:
            return Candidate(groups.pop(), True, labels, size)
    return Candidate(text_of(record), False, labels, size)
