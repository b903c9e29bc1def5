"""Stored vectors that stay on a GPU while they fit, so that each is sent there once."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from probing.activations.chunk import Selection
from probing.activations.store import StoredVectors, Vectors


class _Table:
    """Chunks that hold one selection, end to end."""

    def __init__(self) -> None:
        self.starts: dict[Path, int] = {}
        self.vectors = torch.empty(0)


class Resident:
    def __init__(self, device: torch.device, spare_bytes: Callable[[], int]) -> None:
        self._device, self._spare_bytes = device, spare_bytes
        self._tables: dict[tuple[Selection, np.dtype], _Table] = {}

    def holding(self, stored: StoredVectors) -> Vectors:
        """The same vectors, read on the device; or as they are, if they don't fit there."""
        if len(kinds := set(stored.held)) != 1:
            return stored
        held = kinds.pop()
        table = self._tables.setdefault((held, stored.dtype), _Table())
        new = {c.path: c.vectors[held] for c in stored.chunks if c.path not in table.starts}
        if new:
            old, first = table.vectors, next(iter(new.values()))
            rows = len(old) + sum(map(len, new.values()))
            if rows * first[0].numel() * stored.dtype.itemsize > self._spare_bytes():
                return stored
            dtype = torch.float16 if stored.dtype == np.float16 else torch.float32
            table.vectors = torch.empty(rows, *first.shape[1:], dtype=dtype, device=self._device)
            if start := len(old):
                table.vectors[:start] = old
            for path, vectors in new.items():
                table.vectors[start : start + len(vectors)].copy_(vectors)
                table.starts[path], start = start, start + len(vectors)
        return _OnDevice(stored, table, [held.sites.index(site) for site in stored.sites])


class _OnDevice:
    def __init__(self, stored: StoredVectors, table: _Table, columns: list[int]) -> None:
        self.sites, self.dtype, self._table = stored.sites, stored.dtype, table
        starts = np.array([table.starts[chunk.path] for chunk in stored.chunks])
        self._first_rows, self._columns = starts[stored.chunk_of] + stored.row_of, np.array(columns)

    def read(self, texts: np.ndarray, positions: np.ndarray) -> torch.Tensor:
        vectors, rows = self._table.vectors, self._first_rows[texts] + positions
        if len(self._columns) < vectors.shape[1]:
            rows = (rows[:, None] * vectors.shape[1] + self._columns).ravel()
            vectors = vectors.flatten(0, 1)
        found = vectors.index_select(
            0, torch.from_numpy(rows).to(vectors.device, non_blocking=True)
        )
        return found.view(len(texts), len(self.sites), -1)
