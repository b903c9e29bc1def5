"""A masked language model's splits: shards with fixed masks, or text that is masked afresh."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from probing.core.ragged import Ragged, RaggedBuilder
from probing.data.formats.shards import Example, Shard
from probing.files.hashing import digest
from probing.shaping.mlm.instances import Instance
from probing.shaping.mlm.masking import Vocabulary, mask
from probing.shaping.mlm.settings import MaskingSettings
from probing.training.split import Split


class MaskedTexts(Split):
    @abstractmethod
    def __getitem__(self, row: int) -> Example: ...

    def text_keys(self) -> np.ndarray:
        """Of the texts before masking, since shards may hold one text under several masks."""
        keys = []
        for row in range(len(self)):
            masked, positions, gold = self[row].masked
            ids = masked.copy()
            ids[positions] = gold
            keys.append(digest(ids))
        return np.array(keys)


@dataclass(frozen=True)
class Sharded(MaskedTexts):
    shards: Sequence[Shard]
    index: np.ndarray
    """[rows, 4]: the shard, the row in it, the length, and the number of predictions."""
    content: str
    notes: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, shards: Sequence[Shard], content: str) -> "Sharded":
        """`content` is a digest of their files."""
        parts = [
            np.stack(
                [np.full_like(s.lengths, i), np.arange(len(s.lengths)), s.lengths, s.predictions],
                axis=1,
                dtype=np.int32,
            )
            for i, s in enumerate(shards)
        ]
        return cls(shards, np.concatenate(parts), content)

    @property
    def lengths(self) -> np.ndarray:
        return self.index[:, 2]

    def __getitem__(self, row: int) -> Example:
        shard, place = self.index[row, :2].tolist()
        return self.shards[shard][place]

    def count(self, rows: np.ndarray | None = None) -> int:
        return int(self.index[slice(None) if rows is None else rows, 3].sum())

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, index=self.index[rows])

    def sample(self, count: int) -> Self:
        """A seeded sample of so many rows, in their order."""
        if count >= len(self):
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), count, replace=False)))

    @property
    def places(self) -> np.ndarray:
        """For each row, its place among all the shards' instances."""
        starts = np.cumsum([0, *(len(shard.lengths) for shard in self.shards)])
        return starts[self.index[:, 0]] + self.index[:, 1]

    def digest(self) -> str:
        return digest(self.content, self.index)


@dataclass(frozen=True)
class FreshlyMasked(MaskedTexts):
    """A row's masks depend on `draw` alone, so every process and every restart finds the same."""

    ids: Ragged
    first_lengths: np.ndarray
    """How many of each row's pieces are in its first segment."""
    is_random: np.ndarray
    vocabulary: Vocabulary
    settings: MaskingSettings
    notes: Mapping[str, int]
    draw: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, instances: Iterable[Instance], vocabulary: Vocabulary, settings: MaskingSettings
    ) -> "FreshlyMasked":
        ids, facts, unknown = RaggedBuilder(), RaggedBuilder(), 0
        for instance in instances:
            if vocabulary.is_ordinary[instance.ids].any():
                ids.append(instance.ids.tolist())
                facts.append([int((instance.segments == 0).sum()), instance.is_random])
            else:
                unknown += 1
        first_lengths, is_random = facts.build().values.reshape(-1, 2).T
        notes = {"only_unknown_pieces": unknown}
        return cls(ids.build(), first_lengths, is_random, vocabulary, settings, notes)

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.ids.lengths

    def __getitem__(self, row: int) -> Example:
        ids, random = self.ids[row], np.random.default_rng([row, *self.draw])
        segments = (np.arange(len(ids)) >= self.first_lengths[row]).astype(np.int8)
        masked = mask(ids, self.vocabulary, self.settings, random)
        return Example(masked, segments, bool(self.is_random[row]))

    def count(self, rows: np.ndarray | None = None) -> int:
        if rows is None:
            return self._total
        return sum(len(self[row].masked.gold) for row in rows)

    def take(self, rows: np.ndarray) -> Self:
        facts = {"first_lengths": self.first_lengths[rows], "is_random": self.is_random[rows]}
        return replace(self, ids=self.ids.take(rows), **facts)

    def digest(self) -> str:
        return digest(self.ids.values, self.ids.offsets, self.first_lengths, self.is_random)

    def in_epoch(self, seed: int, epoch: int) -> Self:
        return replace(self, draw=(seed, epoch + 1))

    @cached_property
    def _total(self) -> int:
        return self.count(np.arange(len(self)))
