"""Batches of vectors that no longer change, laid out as a task's head reads them."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch

from probing.core.moments import Moments
from probing.core.site import Site
from probing.devices.placement import Placement
from probing.encoder.inputs import Batch, pooled_pieces
from probing.encoder.view import Scales
from probing.probes.head_features import HeadFeed
from probing.tasks.examples import LabelledSplit
from probing.tasks.labelling import LabellingTask

_SCORING_VECTORS = 1024
_GPU_NUMBERS = 2**28
_MOMENT_VECTORS = 16_000


class PieceVectors(Protocol):
    """The vectors of some texts' pieces, at sites of one width."""

    @property
    def sites(self) -> tuple[Site, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def read(self, texts: np.ndarray, positions: np.ndarray) -> torch.Tensor:
        """[n, sites, width]: for each pair, that text's vectors at that position."""


class VectorFeed(HeadFeed):
    pads = False
    task: LabellingTask[Any]
    examples: LabelledSplit

    def __init__(
        self,
        task: LabellingTask[Any],
        examples: LabelledSplit,
        vectors: Sequence[PieceVectors],
        width: int,
        placement: Placement,
    ) -> None:
        """`width` is that of all the sites together."""
        super().__init__(task, examples, placement.for_probes())
        self._vectors = vectors
        is_half = all(part.dtype == np.float16 for part in vectors)
        self.dtype = torch.float16 if is_half else torch.float32
        """One that holds all its vectors."""
        self._scoring_vectors = _SCORING_VECTORS
        if self.placement.gpus:  # which wants few, large batches
            self._scoring_vectors = min(max(_SCORING_VECTORS, _GPU_NUMBERS // width), 2**15)

    def batch(self, rows: np.ndarray) -> Batch:
        texts, positions, batch = self.task.lay_out(self.examples, rows)
        batch = self.placement.move(batch)
        for part in self._vectors:
            vectors = part.read(texts.ravel(), positions.ravel())
            vectors = self.placement.send(vectors).unflatten(0, texts.shape)
            for site, its_vectors in zip(part.sites, vectors.unbind(dim=2), strict=True):
                batch[site.name] = its_vectors
        return batch

    def scoring_batches(self, settings: Any = None, limit: int = -1) -> Sequence[np.ndarray]:
        rows = self.sample(limit)
        examples = self.examples
        lengths = examples.targets.count_in(rows) if self.task.pooling else examples.lengths[rows]
        batch_numbers = np.cumsum(lengths) // self._scoring_vectors
        return np.split(rows, np.flatnonzero(np.diff(batch_numbers)) + 1)

    def scales(self) -> Scales:
        vectors_a_text = 1 if self.task.pooling else self.examples.lengths.mean()
        by_site = {site: Moments() for part in self._vectors for site in part.sites}
        for rows in self.scoring_batches(limit=math.ceil(_MOMENT_VECTORS / vectors_a_text)):
            batch = self.batch(rows)
            mask = pooled_pieces(batch)
            for site, moments in by_site.items():
                moments.add(batch[site.name][mask].double())
        scales = {}
        for site, moments in by_site.items():
            mean = moments.mean.cpu()
            variance = moments.variance.cpu()
            if self.task.centres:
                scales[site] = mean, variance.sqrt(), moments.varies(self.dtype).cpu()
            else:
                size = (variance + mean**2).sqrt()
                scales[site] = torch.zeros_like(mean), size, size > 1e-8
        return scales
