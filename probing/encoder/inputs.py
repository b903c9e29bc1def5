"""Tokenized texts, and the batches that an encoder takes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import xxhash

from probing.core.objectives import Batch
from probing.core.ragged import Ragged, length_mask, within_budget

EACH = "each"
"""In place of a pooling's name: each of the pieces that would be pooled keeps its own vector."""


@dataclass(frozen=True)
class Texts:
    ids: Ragged
    type_ids: Ragged | None = None
    pooled: Ragged | None = None
    """1 for each piece that a sentence's vector is pooled over; None if all are."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.ids.lengths

    @cached_property
    def pooled_counts(self) -> np.ndarray:
        """How many of each text's pieces are pooled."""
        if self.pooled is None:
            return self.lengths
        return np.diff(np.append(0, np.cumsum(self.pooled.values))[self.pooled.offsets])

    @cached_property
    def keys(self) -> np.ndarray:
        """A 16-byte digest of each text, by which the store knows it."""
        keys = np.empty(len(self), "S16")
        for i in range(len(self)):
            content = self.ids[i].tobytes()
            if self.type_ids is not None and self.type_ids[i].any():
                content += b"types" + self.type_ids[i].tobytes()
            if self.pooled is not None and not self.pooled[i].all():
                content += b"pooled" + self.pooled[i].tobytes()
            keys[i] = xxhash.xxh3_128_digest(content)
        return keys

    def take(self, rows: np.ndarray) -> "Texts":
        types, pooled = (each and each.take(rows) for each in (self.type_ids, self.pooled))
        taken = Texts(self.ids.take(rows), types, pooled)
        if "keys" in vars(self):
            vars(taken)["keys"] = self.keys[rows]
        return taken

    def batch(self, rows: np.ndarray) -> Batch:
        """Padded on the right, whatever the tokenizer prefers, so that positions never shift."""
        places, lengths = self.ids.locate(rows)
        mask = length_mask(lengths)
        batch = {"attention_mask": torch.from_numpy(mask)}
        for name, source in ("input_ids", self.ids), ("token_type_ids", self.type_ids):
            if source is not None:
                padded = np.zeros(mask.shape, np.int64)
                padded[mask] = source.values[places]
                batch[name] = torch.from_numpy(padded)
        return batch | self.pool_mask(rows)

    def pool_mask(self, rows: np.ndarray) -> Batch:
        if self.pooled is None:
            return {}
        places, lengths = self.pooled.locate(rows)
        mask = length_mask(lengths)
        mask[mask] = self.pooled.values[places]
        return {"pool_mask": torch.from_numpy(mask)}


def pooled_pieces(batch: Batch) -> torch.Tensor:
    return batch.get("pool_mask", batch["attention_mask"])


def concatenate(parts: list[Texts]) -> Texts:
    offsets = np.concatenate([[0], np.cumsum(np.concatenate([p.lengths for p in parts]))])
    ids = Ragged(np.concatenate([p.ids.values for p in parts]), offsets)

    def joined(name: str, usual: int) -> Ragged | None:
        if all(getattr(p, name) is None for p in parts):
            return None
        own = ((getattr(p, name), p.ids.values) for p in parts)
        values = [each.values if each else np.full_like(like, usual) for each, like in own]
        return Ragged(np.concatenate(values), offsets)

    return Texts(ids, joined("type_ids", 0), joined("pooled", 1))


def sorted_batches(texts: Texts, pieces: int) -> list[np.ndarray]:
    """Rows in batches of at most `pieces` padded pieces, the longest texts first. The batches that
    remain after an interruption are the ones that would have come anyway."""
    return within_budget(texts.lengths, np.lexsort((texts.keys, -texts.lengths)), pieces)
