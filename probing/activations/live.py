"""Vectors that the disk has no room for."""

from functools import cached_property

import numpy as np
import torch

from probing.activations.chunk import Selection
from probing.activations.forward import Forward, Route
from probing.activations.routes import padded_route
from probing.encoder.inputs import Texts


class LiveVectors:
    """They are computed for each batch, once for all the probes that read it."""

    def __init__(self, forward: Forward, texts: Texts, selection: Selection) -> None:
        self.sites = selection.sites
        self.dtype: np.dtype = np.dtype(np.float32)
        self._forward = forward
        self._texts = texts
        self._selection = selection

    @cached_property
    def _route(self) -> Route:
        return padded_route(self._forward, self._texts, self.sites)

    def read(self, texts: np.ndarray, positions: np.ndarray) -> torch.Tensor:
        distinct, places = np.unique(texts, return_inverse=True)
        needed = self._texts.take(distinct)
        selections = [self._selection]
        # Small batches: a training batch's lengths vary, and the encoder pays for padding.
        batches = self._route.batches(needed, max(1, self._forward.batch_pieces // 8), selections)
        vectors = self._forward.run(needed, batches, selections, self._route)[self._selection]
        order = np.concatenate(batches)
        sizes = self._selection.counts(needed)[order]
        first_rows = np.empty_like(order)
        first_rows[order] = np.cumsum(sizes) - sizes
        return vectors[torch.from_numpy(first_rows[places] + positions)]
