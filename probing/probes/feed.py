"""Batches of a frozen encoder's vectors, laid out as a task's head reads them."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from probing.activations.chunk import Selection
from probing.activations.frozen import Activations, VectorRequest
from probing.encoder.inputs import Batch, pooled_pieces
from probing.encoder.sites import layer_key
from probing.encoder.view import Moments, lexical_pooling_for
from probing.probes.examples import Examples
from probing.probes.labelling import LabellingTask
from probing.probes.specs import ProbeSpec
from probing.training.feeds import Feed
from probing.training.settings import TrainingSettings

_SCORING_VECTORS = 1024
_GPU_NUMBERS = 2**28
_MOMENT_VECTORS = 16_000


def request_for(
    task: LabellingTask, examples: Examples, specs: Iterable[ProbeSpec]
) -> VectorRequest:
    """The vectors that these probes read between them."""
    layers = tuple(sorted({layer for spec in specs for layer in spec.layers}))
    selection = Selection(task.pooling, layers)
    return VectorRequest(examples.texts, selection, lexical_pooling_for(task.pooling))


class VectorFeed(Feed):
    pads = False
    task: LabellingTask
    examples: Examples

    def __init__(
        self,
        task: LabellingTask,
        examples: Examples,
        activations: Activations,
        request: VectorRequest,
    ) -> None:
        """Unless `activations` has prepared the request, the encoder runs for every batch."""
        super().__init__(task, examples, activations.placement.for_probes())
        self._vectors = activations.vectors(request)
        is_half = all(part.dtype == np.float16 for part in self._vectors)
        self.dtype = torch.float16 if is_half else torch.float32
        """One that holds all its vectors."""
        self._scoring_vectors = _SCORING_VECTORS
        if self.placement.gpus:  # which wants few, large batches
            width = sum(map(activations.encoder.width, request.selection.layers))
            self._scoring_vectors = min(max(_SCORING_VECTORS, _GPU_NUMBERS // width), 2**15)

    def batch(self, rows: np.ndarray) -> Batch:
        texts, positions, batch = self.task.lay_out(self.examples, rows)
        batch = self.placement.move(batch)
        for part in self._vectors:
            vectors = part.read(texts.ravel(), positions.ravel())
            layers = vectors.to(self.placement.device, non_blocking=True).unflatten(0, texts.shape)
            batch.update(zip(map(layer_key, part.layers), layers.unbind(dim=2), strict=True))
        return batch

    def scoring_batches(self, settings: TrainingSettings, limit: int = -1) -> Sequence[np.ndarray]:
        return self._cut(self._sample(limit))

    def moments(self) -> Moments:
        """Of the vectors that the head reads, over a sample of the split's texts."""
        each = 1 if self.task.pooling else self.examples.lengths.mean()
        layers = (layer for part in self._vectors for layer in part.layers)
        count, sums = 0, dict.fromkeys(layers, torch.zeros((), dtype=torch.float64))
        for rows in self._cut(self._sample(math.ceil(_MOMENT_VECTORS / each))):
            batch = self.batch(rows)
            mask = pooled_pieces(batch)
            count += int(mask.sum())
            for layer in sums:
                vectors = batch[layer_key(layer)][mask].double()
                both = torch.stack([vectors.sum(dim=0), vectors.square_().sum(dim=0)])
                sums[layer] = sums[layer] + both
        means = {layer: total.cpu() / count for layer, total in sums.items()}
        if not self.task.centres:
            return {k: (0 * mean, square.sqrt()) for k, (mean, square) in means.items()}
        return {
            k: (mean, (square - mean**2).clamp(min=0).sqrt()) for k, (mean, square) in means.items()
        }

    def _cut(self, rows: np.ndarray) -> list[np.ndarray]:
        lengths = np.ones_like(rows) if self.task.pooling else self.examples.lengths[rows]
        block = np.cumsum(lengths) // self._scoring_vectors
        return np.split(rows, np.flatnonzero(np.diff(block)) + 1)
