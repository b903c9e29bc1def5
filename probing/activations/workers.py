"""Encoding on a CPU with a small batch for each core.

Cores that share one batch wait for each other at every operation, and a large batch's tensors fit
in no cache. So each thread here runs a copy of the encoder on batches of its own. A batch's vectors
don't depend on which thread takes it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from queue import SimpleQueue
from typing import TypeVar

import numpy as np
import torch

from probing.activations import packed
from probing.core.site import Site
from probing.devices.cpu import thread_pool
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Texts

Item = TypeVar("Item")
Result = TypeVar("Result")

_CORE_PIECES, _BATCH_PIECES = 384, 2048
"""A batch's size for each core that works on it, and at most."""
_PIECES_AT_ONCE = 8192
"""In all the threads' batches. It bounds memory: with long texts, fewer threads share the cores."""
_FEWEST_PIECES = 1000
"""Fewer don't repay the copies."""


class Workers:
    def __init__(
        self, encoders: Sequence[Encoder], cores_each: int, pool: ThreadPoolExecutor
    ) -> None:
        self.batch_pieces = min(_CORE_PIECES * cores_each, _BATCH_PIECES)
        self._idle: SimpleQueue[Encoder] = SimpleQueue()
        for encoder in encoders:
            self._idle.put(encoder)
        self._encoding = pool
        self._feeding = ThreadPoolExecutor(2 + len(encoders) // 4)

    def encode(
        self, work: Callable[[Encoder, Item], Result], batches: Iterable[Item]
    ) -> Iterator[Result]:
        """Like `map`, with an encoder for each call."""

        def lend(batch: Item) -> Result:
            encoder = self._idle.get()
            try:
                return work(encoder, batch)
            finally:
                self._idle.put(encoder)

        return self._encoding.map(lend, batches)

    def overlap(self, make: Callable[[Item], Result], chunks: Iterable[Item]) -> Iterator[Result]:
        """Like `map`, for a `make` that calls `encode`. A few run at once, so that no core waits
        for a chunk's last batch, or while it is written."""
        return self._feeding.map(make, chunks)

    def close(self) -> None:
        """Waits only for the batches that have begun."""
        self._feeding.shutdown(wait=False, cancel_futures=True)
        self._encoding.shutdown(cancel_futures=True)
        self._feeding.shutdown()


@contextmanager
def workers_for(
    encoder: Encoder, texts: Sequence[Texts], sites: Sequence[Site]
) -> Iterator[Workers | None]:
    """For encoding some of these texts; or None, where the encoder itself is to be used."""
    lengths = np.concatenate([each.lengths for each in texts])
    if lengths.sum() < _FEWEST_PIECES or not packed.suits(encoder):
        yield None
        return
    cores = torch.get_num_threads()
    most = max(1, min(lengths.sum(), _PIECES_AT_ONCE) // max(_CORE_PIECES, lengths.max()))
    count = max(n for n in range(1, cores + 1) if cores % n == 0 and n <= most)
    sample = max(texts, key=len)
    trial = {key: rows[:, :12] for key, rows in sample.batch(np.arange(len(sample))[:2]).items()}
    if encoders := packed.copies(encoder, count, trial, sites):
        each = cores // count
        with thread_pool(count, each) as pool, closing(Workers(encoders, each, pool)) as workers:
            yield workers
    else:
        yield None
