"""A text task's `Features`: its targets' vectors, pooled from an encoder's stored pieces."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from probing.activations.chunk import Selection
from probing.activations.frozen import Activations, EncoderChange, VectorRequest
from probing.core.bags import Bags
from probing.core.features import ArrayFeatures, Block
from probing.core.site import Site, whole_sites
from probing.core.targets import Targets
from probing.encoder.feature_functions import functions_key
from probing.encoder.inputs import Batch
from probing.encoder.view import lexical_pooling_for
from probing.files.hashing import digest
from probing.probes.head_features import HeadFeatures, Need
from probing.tasks.examples import Examples
from probing.tasks.feed import VectorFeed
from probing.tasks.labelling import LabellingTask

_IN_MEMORY = 64 * 2**20
"""More bytes than these go to files beside the store, so that memory doesn't grow with the data."""


class Pooling(NamedTuple):
    """How a target's pieces give its vector."""

    name: str
    parts: int
    """How many vectors of the site's width it gives, side by side."""
    function: Callable[[Tensor, Batch], Tensor]
    """From [batch, pieces, width] to [batch, targets, parts x width]."""


@dataclass(frozen=True, eq=False)
class PooledFeatures(HeadFeatures):
    task: LabellingTask[Any]
    examples: Examples
    pooling: Pooling
    unchanged: Activations
    """Of the run's encoder."""
    change: EncoderChange | None = None
    """What makes the encoder that is read of the run's, if anything."""
    bags: Bags | None = None

    @property
    def activations(self) -> Activations:
        return self.unchanged.under(self.change)

    @property
    def parts(self) -> int:  # type: ignore[override]
        return self.pooling.parts

    @cached_property
    def key(self) -> str:  # type: ignore[override]
        run = self.unchanged
        encoder: tuple[str, ...] = run.fingerprint, repr(self.change), run.arithmetic, run.dtype
        encoder += tuple(functions_key(run.functions))
        examples = self.examples
        targets = examples.texts.keys, examples.spans, examples.targets.offsets
        return digest(encoder, self.task.pooling, self.pooling.name, *targets)

    @property
    def encoder(self) -> Any:
        return self.activations.encoder

    @property
    def fingerprint(self) -> str:
        return self.activations.fingerprint

    def width(self, site: Site) -> int:
        return self.parts * self.unchanged.width(site)

    @classmethod
    def prepare(cls, needs: Iterable[Need]) -> None:
        """Store all the vectors at once, so that a text is encoded once however many read it."""
        requests: dict[Activations, list[VectorRequest]] = {}
        for features, sites, rows in needs:
            assert isinstance(features, PooledFeatures)
            request = features._request(features.examples.select(rows), sites)
            requests.setdefault(features.activations, []).append(request)
        for activations, its_requests in requests.items():
            activations.prepare(its_requests)

    def feed(self, sites: Sequence[Site], targets: Targets, rows: np.ndarray) -> VectorFeed:
        """Where the store lacks the vectors, the encoder runs for every batch."""
        activations = self.activations
        examples = self.examples.with_targets(targets).select(rows)
        request = self._request(examples, sites)
        width = sum(map(activations.width, request.selection.sites))
        vectors = activations.vectors(request)
        return VectorFeed(self.task, examples, vectors, width, activations.placement)

    def blocks(self, sites: Sequence[Site], rows: np.ndarray) -> Iterator[Block]:
        return self._pool(self.feed(sites, self.examples.targets, rows), sites)

    def hold(self, sites: Sequence[Site], rows: np.ndarray) -> ArrayFeatures:
        """In the store's precision: on the device if they fit there, or else in memory or files."""
        feed = self.feed(sites, self.examples.targets, rows)
        placement = feed.placement
        size = len(rows) * sum(map(self.width, sites)) * feed.dtype.itemsize
        fits = size <= (placement.spare_bytes() if placement.gpus else _IN_MEMORY)
        with ExitStack() as stack:
            files: dict[Site, IO[bytes]] = {}
            if not fits and (folder := self.activations.scratch(size)):
                with suppress(OSError):  # a filled store may be read-only
                    files = {
                        site: stack.enter_context(tempfile.TemporaryFile(dir=folder))
                        for site in sites
                    }
            kept: dict[Site, list[Tensor]] = {site: [] for site in sites}
            for block in self._pool(feed, sites):
                for site, pooled in block.items():
                    vectors = pooled.to(feed.dtype)
                    if files:
                        files[site].write(vectors.cpu().contiguous().numpy().data)
                    else:
                        kept[site].append(vectors if fits else vectors.cpu())
            if files:
                arrays = {site: _mapped(files[site], feed.dtype, len(rows)) for site in sites}
            else:
                arrays = {site: torch.cat(kept.pop(site)) for site in sites}
        return ArrayFeatures(arrays, parts=self.parts)

    def _request(self, examples: Examples, sites: Sequence[Site]) -> VectorRequest:
        selection = Selection(self.task.pooling, whole_sites(sites))
        return VectorRequest(examples.texts, selection, lexical_pooling_for(self.task.pooling))

    def _pool(self, feed: VectorFeed, sites: Sequence[Site]) -> Iterator[Block]:
        columns = {site: site.columns(self.width(site) // self.parts) for site in sites}
        for texts in feed.scoring_batches():
            batch = feed.batch(texts)
            mask = batch["target_mask"]
            is_padded = mask.numel() > feed.examples.count(texts)
            block = {}
            for site in sites:
                pieces = batch[site.whole.name][..., columns[site]].float()
                pooled = self.pooling.function(pieces, batch)
                block[site] = pooled[mask] if is_padded else pooled.flatten(0, 1)
            yield block


def _mapped(file: IO[bytes], dtype: torch.dtype, rows: int) -> Tensor:
    file.flush()
    numpy_type = torch.empty(0, dtype=dtype).numpy().dtype
    return torch.from_numpy(np.memmap(file, numpy_type, "r+").reshape(rows, -1))
