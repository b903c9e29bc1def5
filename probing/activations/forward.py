"""A frozen encoder's forward passes, reduced to the vectors that probes read."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import accumulate, islice, pairwise
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from probing.activations.chunk import Selection
from probing.activations.workers import Workers, workers_for
from probing.core.ragged import within_budget
from probing.core.site import Site, whole_sites
from probing.core.world import SOLO
from probing.devices.memory import is_out_of_memory
from probing.devices.placement import Placement
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Batch, Texts, pooled_pieces, sorted_batches
from probing.encoder.spread import move_around
from probing.encoder.view import pool
from probing.errors import UserError

_CPU_PIECES, _GPU_PIECES = 2048, 8192
_DTYPES: dict[str, np.dtype] = {"fp16": np.dtype(np.float16), "fp32": np.dtype(np.float32)}
_Overflow = tuple[Selection, tuple[slice, int], torch.Tensor]
"""Vectors too large for fp16, and their place in the output, which is then made fp32."""
_Finish = Callable[[], list[_Overflow]]
"""Waits until a batch's vectors are in the output."""
_Output = dict[Selection, torch.Tensor]
_Shares = dict[Selection, slice]
"""A batch's rows in the output."""

logger = logging.getLogger(__name__)


def sites_of(selections: Iterable[Selection]) -> tuple[Site, ...]:
    return whole_sites(site for selection in selections for site in selection.sites)


class _Guest(Protocol):
    def leave(self) -> None:
        """Take the model off the device, until it next runs."""


class Residence:
    """Which of a run's encoders is on the device. There needn't be room for two."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._holder: _Guest | None = None

    def give_to(self, holder: _Guest | None) -> None:
        if self._holder is not None and self._holder is not holder:
            self._holder.leave()
        self._holder = holder


class Forward:
    def __init__(
        self, encoder: Encoder, placement: Placement, dtype: str, residence: Residence
    ) -> None:
        self._encoder = encoder.eval()
        self._placement = replace(placement, world=SOLO)
        self._residence = residence
        self._placed: nn.Module | None = None
        self._dtype = _DTYPES[dtype]
        usual = _GPU_PIECES * len(placement.gpus) or _CPU_PIECES
        self.batch_pieces = self._fitting_pieces = placement.encode_tokens or usual

    def leave(self) -> None:
        self._placed = None
        move_around(self._encoder, torch.device("cpu"))

    def bytes_per_text(self, lengths: np.ndarray, selections: Sequence[Selection]) -> np.ndarray:
        total = np.zeros_like(lengths)
        for pooling, sites in selections:
            row = len(sites) * self._encoder.get_output_dim(sites) * self._dtype.itemsize
            total += row if pooling else row * lengths
        return total

    def workers(
        self, texts: Sequence[Texts], sites: Sequence[Site]
    ) -> AbstractContextManager[Workers | None]:
        """What makes `run` faster on these texts, if anything does."""
        if self._placement.gpus or self._placement.precision != "fp32":
            return nullcontext()
        return workers_for(self._encoder, texts, sites)

    def run(
        self,
        texts: Texts,
        batches: Sequence[np.ndarray],
        selections: Sequence[Selection],
        advance: Callable[[int], None] = lambda _: None,
        workers: Workers | None = None,
    ) -> dict[Selection, torch.Tensor]:
        """[pieces or texts, layers, width] for each selection, in the order of the batches, which
        run from long texts to short."""
        order = np.concatenate(batches)
        ends = np.concatenate([[0], np.cumsum(texts.lengths[order])])
        output = {}
        for selection in selections:
            size = len(order) if selection.pooling else ends[-1]
            shape = size, len(selection.sites), self._encoder.get_output_dim(selection.sites)
            # numpy asks the system for huge pages, which are much faster to fill.
            output[selection] = torch.from_numpy(np.empty(shape, self._dtype))

        def shares(start: int, stop: int) -> _Shares:
            return {
                each: slice(start, stop) if each.pooling else slice(ends[start], ends[stop])
                for each in selections
            }

        def fill(module: nn.Module, part: tuple[int, int]) -> _Finish:
            encode = self._on_device if self._placement.gpus else self._on_host
            return encode(module, texts.batch(order[slice(*part)]), shares(*part), output)

        if workers:
            budget = min(workers.batch_pieces, self.batch_pieces)
            batches = within_budget(texts.lengths, order, budget)
        parts = list(pairwise([0, *accumulate(map(len, batches))]))
        overflows: list[_Overflow] = []
        with nullcontext() if workers else self._residence.lock:
            if workers:
                started: Iterable[Any] = zip(parts, workers.encode(fill, parts), strict=True)
            else:
                started = _one_ahead(self._within_memory(fill, parts, texts.lengths[order]))
            for (start, stop), finish in started:
                overflows += finish()
                advance(int(ends[stop] - ends[start]))
        for selection, place, vectors in overflows:
            output[selection] = output[selection].float()
            output[selection][place] = vectors
        return output

    def _within_memory(
        self,
        fill: Callable[[nn.Module, tuple[int, int]], _Finish],
        parts: list[tuple[int, int]],
        lengths: np.ndarray,
    ) -> Iterator[tuple[tuple[int, int], _Finish]]:
        """A batch that runs out of memory is halved, and so is every later one of its size."""
        self._residence.give_to(self)
        self._placed = self._placed or self._placement.wrap(self._encoder, frozen=True)
        waiting = parts[::-1]
        while waiting:
            start, stop = part = waiting.pop()
            size = (stop - start) * int(lengths[start])
            if stop - start == 1 or size <= self._fitting_pieces:
                try:
                    finish = fill(self._placed, part)
                except (RuntimeError, MemoryError) as error:
                    if stop - start == 1 or not is_out_of_memory(error):
                        raise
                    self._fitting_pieces = size // 2
                    logger.info("out of memory: going on with batches of %d pieces", size // 2)
                else:
                    yield part, finish
                    continue
            waiting += [((start + stop) // 2, stop), (start, (start + stop) // 2)]

    def _vectors(
        self, module: nn.Module, batch: Batch, selections: Iterable[Selection]
    ) -> Iterator[tuple[Selection, int, torch.Tensor]]:
        """For each layer of each selection, by its column there: [pieces or texts, width]."""
        real = batch["attention_mask"].flatten()
        batch = self._placement.move(batch | {"unpadded": real.nonzero()[:, 0]})
        unpadded = batch.pop("unpadded")
        states = module(batch, sites_of(selections))
        for selection in selections:
            for column, site in enumerate(selection.sites):
                vectors = pool(states[site.name], pooled_pieces(batch), selection.pooling)
                vectors = vectors.flatten(0, 1)
                is_padded = not selection.pooling and len(unpadded) < len(real)
                yield selection, column, vectors.index_select(0, unpadded) if is_padded else vectors

    @torch.no_grad()
    def _on_host(
        self, module: nn.Module, batch: Batch, shares: _Shares, output: _Output
    ) -> _Finish:
        overflows = self._store(self._vectors(module, batch, shares), shares, output)
        return lambda: overflows

    @torch.no_grad()
    def _on_device(
        self, module: nn.Module, batch: Batch, shares: _Shares, output: _Output
    ) -> _Finish:
        """All is converted there, and comes back in one copy, with a flag for whether it fits."""
        found, dtype = list(self._vectors(module, batch, shares)), next(iter(output.values())).dtype
        sizes = [output[selection][share].numel() for selection, share in shares.items()]
        flat = found[0][2].new_empty(sum(sizes) + 1, dtype=dtype)
        for selection, part in zip(shares, flat[:-1].split(sizes), strict=True):
            own = [vectors for each, _, vectors in found if each == selection]
            part.copy_(torch.stack(own, dim=1).flatten())
        flat[-1:].copy_(flat[:-1].isfinite().all())
        wait = self._placement.fetch(flat)

        def finish() -> list[_Overflow]:
            if not (host := wait())[-1]:
                return self._store(((s, i, each.cpu()) for s, i, each in found), shares, output)
            for (selection, share), part in zip(
                shares.items(), host[:-1].split(sizes), strict=True
            ):
                output[selection][share].view(-1).copy_(part)
            return []

        return finish

    def _store(
        self, found: Iterable[tuple[Selection, int, torch.Tensor]], shares: _Shares, output: _Output
    ) -> list[_Overflow]:
        overflows = []
        for selection, column, vectors in found:
            largest = float(torch.stack(vectors.aminmax()).abs().max())
            place = shares[selection], column
            if not np.isfinite(largest):
                fp16 = self._placement.precision == "fp16"
                site = selection.sites[column].name
                remedy = "use precision=bf16 or fp32" if fp16 else "check the model's weights"
                raise UserError(f"the encoder's output at {site} holds {largest}; {remedy}")
            if largest > torch.finfo(output[selection].dtype).max:
                overflows.append((selection, place, vectors.clone()))
            else:
                output[selection][place] = vectors
        return overflows


def _one_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Each item once the next has been made, so that a GPU always has a batch to work on."""
    held = list(islice(items, 1))
    for item in items:
        yield held.pop()
        held.append(item)
    yield from held


class LiveVectors:
    """Vectors computed for each batch, once for all the probes that read it."""

    def __init__(self, forward: Forward, texts: Texts, selection: Selection) -> None:
        self.sites = selection.sites
        self.dtype: np.dtype = np.dtype(np.float32)
        self._forward = forward
        self._texts = texts
        self._selection = selection

    def read(self, texts: np.ndarray, positions: np.ndarray) -> torch.Tensor:
        distinct, places = np.unique(texts, return_inverse=True)
        needed = self._texts.take(distinct)
        # Small batches: a training batch's lengths vary, and the encoder pays for padding.
        batches = sorted_batches(needed, max(1, self._forward.batch_pieces // 8))
        vectors = self._forward.run(needed, batches, [self._selection])[self._selection]
        order = np.concatenate(batches)
        sizes = np.ones_like(order) if self._selection.pooling else needed.lengths[order]
        first_rows = np.empty_like(order)
        first_rows[order] = np.cumsum(sizes) - sizes
        return vectors[torch.from_numpy(first_rows[places] + positions)]
