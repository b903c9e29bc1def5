"""Reading vectors: samples that are held in memory, and passes that many fits share."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from probing.core.features import ArrayFeatures
from probing.core.site import Site
from probing.files.hashing import derive_seed

HELD = 2**23
"""The most numbers that a sample of vectors holds."""


class Source(Protocol):
    """One layer's pooled vectors. The solver never writes to the tensors that it is given."""

    @property
    def width(self) -> int: ...

    def __len__(self) -> int: ...

    def read(self, rows: slice | np.ndarray) -> Tensor:
        """A block of rows, or rows in ascending order: in half precision or fp32, on any device."""


class FeatureSource:
    """Some sites' vectors side by side, perhaps passed through a function that gives `width`."""

    def __init__(
        self,
        features: ArrayFeatures,
        sites: Sequence[Site],
        function: Callable[[Tensor], Tensor] | None = None,
        width: int | None = None,
    ) -> None:
        self._features = features
        self._sites = sites
        self._function = function
        self.width = width or sum(map(features.width, sites))

    def __len__(self) -> int:
        return len(self._features)

    def read(self, rows: slice | np.ndarray) -> Tensor:
        by_site = [self._features.read(site, rows) for site in self._sites]
        vectors = self._features.side_by_side(by_site)
        return self._function(vectors) if self._function else vectors


def sample(rows: np.ndarray, size: int) -> np.ndarray:
    """At most `size` of the rows, ascending. A smaller sample is part of a larger one."""
    if len(rows) <= size:
        return rows
    generator = np.random.default_rng(derive_seed("sample", len(rows)))
    return np.sort(generator.permutation(rows)[:size])


def gather(sources: Sequence[Source], rows: np.ndarray, device: torch.device) -> Tensor:
    """[layers, rows, width], a copy in the sources' own precision."""
    return torch.stack([source.read(rows).to(device) for source in sources])


@dataclass
class Visit:
    """A request to be shown some rows, a block at a time."""

    sources: Sequence[Source]
    rows: np.ndarray
    see: Callable[[int, Tensor], None]
    """Takes the block's place in `rows`, and its vectors: [layers, rows, width] in fp32, which
    it may overwrite."""


Fitting = Generator[Visit, None, None]
"""Work that pauses whenever it needs a pass over vectors."""


def side_by_side(work: Sequence[Fitting], device: torch.device) -> None:
    """Run all to their ends, and serve those that wait for the same sources from one read."""
    while waiting := [(job, visit) for job in work if (visit := next(job, None))]:
        work = [job for job, _ in waiting]
        shared: dict[tuple[int, ...], list[Visit]] = {}
        for _, visit in waiting:
            shared.setdefault(tuple(map(id, visit.sources)), []).append(visit)
        for visits in shared.values():
            _read_once(visits, device)


def _read_once(visits: list[Visit], device: torch.device) -> None:
    """The visits advance through the rows together, so a file is read from the disk once."""
    sources = visits[0].sources
    # A CPU wants a block that stays in its cache, and a GPU wants few blocks.
    numbers = HELD // 10 if device.type == "cpu" else 4 * HELD
    size = max(512, numbers // sources[0].width // len(sources))
    blocks = [
        (visit.rows[first : first + size], first, visit)
        for visit in visits
        for first in range(0, len(visit.rows), size)
    ]
    for rows, first, visit in sorted(blocks, key=lambda block: block[0][-1]):
        is_run = rows[-1] - rows[0] == len(rows) - 1
        which = slice(rows[0], rows[-1] + 1) if is_run else rows
        parts = [source.read(which).to(device, torch.float32, copy=True) for source in sources]
        visit.see(first, torch.stack(parts) if len(parts) > 1 else parts[0][None])
