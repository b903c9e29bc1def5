"""The vectors that probes read: one for each row of a split's `Targets`, at each site."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from probing.core.bags import Bags
from probing.core.site import Site

Block = dict[Site, Tensor]
"""Some rows' vectors: [rows, width] for each site."""
_BLOCK_NUMBERS = 2**21


class Features(ABC):
    key: str
    """A digest of all that decides the vectors."""
    parts: int = 1
    """How many of a site's vectors stand side by side in a row: two for a pair of spans."""
    bags: Bags | None = None
    """If a row of the split has a vector for each of its pieces. Those are then its own rows."""

    @abstractmethod
    def width(self, site: Site) -> int:
        """Of a row, with all its `parts`."""

    @abstractmethod
    def blocks(self, sites: Sequence[Site], rows: np.ndarray) -> Iterator[Block]:
        """One pass over the rows, in their order and in fp32."""

    @abstractmethod
    def hold(self, sites: Sequence[Site], rows: np.ndarray) -> "ArrayFeatures":
        """Those rows, numbered from 0, for an estimator that will read them many times."""

    def side_by_side(self, vectors: Sequence[Tensor]) -> Tensor:
        """Join several sites' rows as a probe's head does: part by part."""
        if len(vectors) == 1:
            return vectors[0]
        by_part = [each.unflatten(1, (self.parts, -1)) for each in vectors]
        return torch.cat(by_part, dim=2).flatten(1)


@dataclass(frozen=True, eq=False)
class ArrayFeatures(Features):
    """Vectors in arrays or tensors, which may be memory-mapped. None is ever written to."""

    arrays: Mapping[Site, np.ndarray | Tensor]
    key: str = ""
    parts: int = 1
    rows: np.ndarray | None = None
    """The arrays' rows that it stands for, if not all."""

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())) if self.rows is None else self.rows)

    def width(self, site: Site) -> int:
        return self.arrays[site].shape[1]

    def read(self, site: Site, rows: slice | np.ndarray) -> Tensor:
        """The rows in their own precision, or in fp32 if theirs is neither that nor half."""
        array = self.arrays[site]
        if self.rows is not None:
            rows = self.rows[rows]
        if isinstance(array, np.ndarray):
            dtype = np.float16 if array.dtype == np.float16 else np.float32
            return torch.from_numpy(np.array(array[rows], dtype, order="C"))
        if isinstance(rows, slice):
            vectors = array[rows]
        else:
            vectors = array.index_select(0, torch.from_numpy(rows).to(array.device))
        return vectors if vectors.dtype in (torch.float16, torch.bfloat16) else vectors.float()

    def blocks(self, sites: Sequence[Site], rows: np.ndarray) -> Iterator[Block]:
        size = max(256, _BLOCK_NUMBERS // sum(map(self.width, sites)))
        for start in range(0, len(rows), size):
            yield {site: self.read(site, rows[start : start + size]).float() for site in sites}

    def hold(self, sites: Sequence[Site], rows: np.ndarray) -> "ArrayFeatures":
        return self.take(rows)

    def take(self, rows: np.ndarray) -> "ArrayFeatures":
        """Those rows, without copying them."""
        rows = rows if self.rows is None else self.rows[rows]
        count = len(next(iter(self.arrays.values())))
        is_all = np.array_equal(rows, np.arange(count))
        return replace(self, rows=None if is_all else rows)
