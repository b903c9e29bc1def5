"""A split of a labelling task, tokenized, in flat arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from probing.core.ragged import Ragged, RaggedBuilder, ranges
from probing.encoder.inputs import Batch, Texts
from probing.files.hashing import digest
from probing.training.split import Split


@dataclass(frozen=True)
class Examples(Split):
    texts: Texts
    targets: Ragged
    """For each text, its targets' spans in pieces: [targets, spans, 2], ends included. A sentence
    task has one target for each text, with no span."""
    labels: Ragged
    """For each target, places in `label_names`."""
    label_names: tuple[str, ...]
    notes: Mapping[str, int]
    label_values: np.ndarray | None = None
    """If the labels are real values: the number that each of `label_names` spells."""
    split: str = ""
    """The task's split that the texts are from."""
    numbers: np.ndarray | None = None
    """The targets' numbers in that split; None if they are all of it."""
    groups: np.ndarray | None = None
    """With `group_column`: for each target, a hash of its group's name."""
    outputs: int = 1
    """How many real values a target has."""

    @property
    def lengths(self) -> np.ndarray:
        return self.texts.lengths

    def count(self, rows: np.ndarray | None = None) -> int:
        offsets = self.targets.offsets
        return int(offsets[-1] if rows is None else (offsets[rows + 1] - offsets[rows]).sum())

    def take(self, rows: np.ndarray) -> Self:
        return self._part(rows, self.targets.take(rows), self.targets.locate(rows)[0])

    def keeping(self, kept: np.ndarray) -> Self:
        """The targets where `kept` is true, in the texts that have any."""
        counts = np.add.reduceat(kept.astype(np.int64), self.targets.offsets[:-1])
        rows = np.flatnonzero(counts)
        targets = Ragged(self.targets.values[kept], np.concatenate([[0], np.cumsum(counts[rows])]))
        return self._part(rows, targets, np.flatnonzero(kept))

    def _part(self, rows: np.ndarray, targets: Ragged, places: np.ndarray) -> Self:
        return replace(
            self,
            texts=self.texts.take(rows),
            targets=targets,
            labels=self.labels.take(places),
            numbers=self.in_split[places],
            groups=None if self.groups is None else self.groups[places],
        )

    @property
    def in_split(self) -> np.ndarray:
        """`numbers`, even if they are all."""
        return np.arange(self.count()) if self.numbers is None else self.numbers

    def targets_in(self, whole: "Examples") -> np.ndarray | None:
        """Its targets' places among those of `whole`, which has them and perhaps more, in the
        split's order. None if they are all of them."""
        if self.numbers is None or np.array_equal(self.numbers, whole.numbers):  # type: ignore[arg-type]
            return None
        return whole.in_split.searchsorted(self.numbers)

    def to_state(self) -> dict[str, Any]:
        """What an archive can hold, of examples as they were read."""
        parts = self.texts.ids, self.texts.type_ids, self.texts.pooled, self.targets, self.labels
        arrays = [
            [torch.tensor(a) for a in vars(part).values()] if part else None for part in parts
        ]
        groups = None if self.groups is None else torch.tensor(self.groups)
        return {
            "arrays": arrays,
            "groups": groups,
            "names": self.label_names,
            "notes": {**self.notes},
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        ids, types, pooled, targets, labels = (
            pair and Ragged(*(each.numpy() for each in pair)) for pair in state["arrays"]
        )
        groups = None if state["groups"] is None else state["groups"].numpy()
        texts = Texts(ids, types, pooled)
        return cls(texts, targets, labels, state["names"], state["notes"], groups=groups)

    def digest(self) -> str:
        arrays = [a for part in (self.targets, self.labels) for a in (part.values, part.offsets)]
        arrays += [] if self.groups is None else [self.groups]
        return digest(self.texts.keys, self.label_names, *arrays)

    def unit_keys(self) -> np.ndarray:
        """With groups, statistics have a row for each target, as a text may have several groups."""
        return self.text_keys() if self.groups is None else self.groups

    def by_unit(self, terms: np.ndarray) -> np.ndarray:
        """From a row for each target to one for each of `unit_keys`."""
        return np.add.reduceat(terms, self.targets.offsets[:-1]) if self.groups is None else terms

    def gold_rows(self, start: int = 0, stop: int | None = None) -> torch.Tensor:
        """[targets, labels] of 0 and 1, or [targets, outputs] of real values."""
        targets = np.arange(*slice(start, stop).indices(self.count()))
        return self.gold(targets, np.ones(len(targets), bool))["labels"]

    def text_keys(self) -> np.ndarray:
        return self.texts.keys

    def label_counts(self) -> dict[str, int]:
        counts = np.bincount(self.labels.values, minlength=len(self.label_names)).tolist()
        return {name: n for name, n in zip(self.label_names, counts, strict=True) if n}

    def relabel(self, known: Sequence[str]) -> "Examples":
        """Number the labels as in `known`, with any others after them."""
        names = (*known, *sorted(self.label_counts().keys() - set(known)))
        places = {name: i for i, name in enumerate(names)}
        new = np.array([places.get(name, -1) for name in self.label_names], np.int32)
        labels = Ragged(new[self.labels.values], self.labels.offsets)
        return replace(self, labels=labels, label_names=names)

    def unlabelled(self) -> "Examples":
        none = Ragged(self.labels.values[:0], np.zeros_like(self.labels.offsets))
        notes = {**self.notes, "unlabelled": self.count()}
        return replace(self, labels=none, label_names=(), notes=notes)

    def gold(self, targets: np.ndarray, mask: np.ndarray) -> Batch:
        """`labels` and `target_mask`, with the targets laid out where `mask` is true."""
        places, counts = self.labels.locate(targets)
        cells, ids = np.repeat(np.flatnonzero(mask), counts), self.labels.values[places]
        labels: np.ndarray
        if self.label_values is None:
            labels = np.zeros((mask.size, len(self.label_names)), np.float32)
            labels[cells, ids] = 1
        else:
            labels = np.zeros((mask.size, self.outputs))
            labels[cells, ranges(np.zeros_like(counts), counts)] = self.label_values[ids]
        return {
            "labels": torch.from_numpy(labels.reshape(*mask.shape, -1)),
            "target_mask": torch.from_numpy(mask),
        }


class LabelCollector:
    def __init__(self) -> None:
        self._places: dict[str, int] = {}
        self._rows = RaggedBuilder()

    def extend(self, targets: Sequence[Sequence[str]]) -> None:
        places = self._places
        ids = [places.setdefault(label, len(places)) for labels in targets for label in labels]
        self._rows.extend(ids, map(len, targets))

    def build(self) -> tuple[Ragged, tuple[str, ...]]:
        return self._rows.build(), tuple(self._places)
