"""Refuses labels that would be scored, but are unlikely to be the classes that the user means."""

import re
from collections.abc import Collection, Mapping

from probing.data.corpus import Corpus
from probing.data.formats.values import CELL_ERRORS, look_alikes
from probing.data.records import EdgeRecord
from probing.data.textfile import shown
from probing.errors import UserError

_NOT_AVAILABLE = ("NA", "N/A", "NaN", "NULL", "<NA>", *CELL_ERRORS)
_NO_NUMBER = ("na", "n/a", "nan", "null", "inf", "-inf")
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,308}(?:[.,][0-9]+|\.)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_WHOLE = re.compile(r"[-+]?[0-9]+")
_THOUSANDS = re.compile(r"[-+]?[0-9]{1,3}(?:[.,][0-9]{3})+(?:[.,][0-9]+)?")
_MANY_CLASSES = 20


def check_labels(
    corpus: Corpus,
    labels: Mapping[str, Collection[str]],
    label_type: str | None,
    excluded: Collection[str],
) -> None:
    """`labels` are each split's. `label_type` is None unless the user has set it, and `excluded`
    are the labels that the user has left out of the scores."""
    # A test set's one label is a stand-in for hidden ones, or else another split has it too.
    labels = {
        split: names
        for split, names in labels.items()
        if split != "test" or len(names) > 1 or len(labels) == 1
    }
    every = {label for names in labels.values() for label in names}
    if corpus.is_table and corpus.missing_labels is None:
        marks = _missing_marks(every, is_real=label_type == "real")
        if marks := [mark for mark in marks if mark not in excluded]:
            listed = ", ".join(f'"{mark}"' for mark in marks)
            raise UserError(
                f"{_place(corpus, labels, marks[0])}: the label {marks[0]!r} may stand for a "
                f"missing one; set `missing_labels = [{listed}]` to skip such rows, or "
                "`missing_labels = []` if it is a class"
            )
    if label_type == "real":
        if corpus.is_table:
            _refuse_no_numbers(corpus, labels, every)
        return
    if corpus.folds_case and (alike := look_alikes(every)):
        raise UserError(
            f"{_place(corpus, labels, alike[0][-1])}: the labels {shown(alike[0])} look alike; "
            "spell them in one way, or set `label_case = keep` if they are different classes"
        )
    if label_type is None and corpus.is_table and not corpus.divides_labels:
        _refuse_joined(corpus, labels, every)
    if label_type is None and _are_scores(labels.get("train", ())):
        examples = ", ".join(sorted(labels["train"])[:3])
        raise UserError(
            f"{corpus.describe('train')}: its {len(labels['train']):,} labels look like scores "
            f"({examples}...); set `label_type = real`, or `label_type = class` if each is a class"
        )


def check_shared(place: str, labels: Collection[str], learnt: Collection[str]) -> None:
    """Refuse a scored split, at `place`, in which no probe could get anything right."""
    if labels and learnt and set(labels).isdisjoint(learnt):
        raise UserError(
            f"{place}: it has the labels {shown(sorted(labels))}, and none is among training's, "
            f"{shown(sorted(learnt))}; spell them alike in all files, or set `label_column` if "
            "another column is meant"
        )


def _missing_marks(labels: set[str], *, is_real: bool) -> list[str]:
    marks = [mark for mark in _NOT_AVAILABLE if mark in labels]
    # Among words, `na` and `nan` may be codes of languages.
    words = [label for label in sorted(labels) if not _NUMBER.fullmatch(label)]
    if len(words) == 1 and len(labels) > 2 and not (marks or is_real):
        marks = [word for word in words if word.casefold() in _NO_NUMBER]
    # -1 may be a point of a scale, and `-` the opposite of `+`.
    negative = {label for label in labels if label.startswith("-")}
    if negative == {"-1"} and labels >= {"0", "1", "2"} and not is_real:
        marks.append("-1")
    if "-" in labels and "+" not in labels and len(labels) > 2:
        marks.append("-")
    return marks


def _refuse_no_numbers(
    corpus: Corpus, labels: Mapping[str, Collection[str]], every: set[str]
) -> None:
    """`1,200` is a number only beside one whose comma can't separate thousands, such as `4,7`."""
    with_commas = [label for label in every if "," in label]
    are_commas_decimal = not all(map(_THOUSANDS.fullmatch, with_commas))
    for label in sorted(every):
        if _NUMBER.fullmatch(label) and ("," not in label or are_commas_decimal):
            continue
        remedy = "mend it, list it in `missing_labels`, or set `label_type = class`"
        if _THOUSANDS.fullmatch(label):
            remedy = "to say which mark is the decimal one, set `decimal_mark` to point or comma"
        raise UserError(
            f"{_place(corpus, labels, label)}: the label {shown(label)} is not a finite number "
            f"such as 3.5; {remedy}"
        )


def _refuse_joined(corpus: Corpus, labels: Mapping[str, Collection[str]], every: set[str]) -> None:
    """Cells with several labels: their parts are labels too, or fewer than their combinations."""
    for separator in ",;| ":
        parts = {label: {part.strip() for part in label.split(separator)} for label in every}
        joined = sorted(label for label in every if separator in label and len(parts[label]) > 1)
        doubtful = [label for label in joined if parts[label] <= every]
        if separator != " " and len(set().union(*parts.values())) < len(every):
            doubtful += joined
        if doubtful:
            are_numbers = all(map(_NUMBER.fullmatch, every))
            other = "`label_type = real` if it is a number, or " if are_numbers else ""
            raise UserError(
                f"{_place(corpus, labels, doubtful[0])}: {shown(doubtful[0])} may be several "
                f'labels; if so, set `label_separator = "{separator}"`. Set {other}'
                "`label_type = class` if it is one class"
            )


def _are_scores(labels: Collection[str]) -> bool:
    """Numbers with fractions; or many whole ones that don't count classes from 0 or 1."""
    if len(labels) <= 2 or not all(map(_NUMBER.fullmatch, labels)):
        return False
    if not all(map(_WHOLE.fullmatch, labels)):
        return True
    numbers = sorted(map(int, labels))
    are_counted = numbers[0] in (-1, 0, 1) and numbers[-1] <= 2 * len(numbers)
    return len(numbers) > _MANY_CLASSES and not are_counted


def _place(corpus: Corpus, labels: Mapping[str, Collection[str]], label: str) -> str:
    """Of the first record with the label."""
    split = next(split for split, names in labels.items() if label in names)
    for record in corpus.read_all(split):
        holders = record.targets if isinstance(record, EdgeRecord) else [record]
        if any(label in holder.labels for holder in holders):
            return record.place
    return corpus.describe(split)
