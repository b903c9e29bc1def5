"""A frozen encoder's forward passes, reduced to the vectors that probes read."""

import logging
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np
import torch
from torch import nn

from probing.activations.chunk import Selection, sites_of
from probing.activations.prefix_tree import branches, new_pieces, prefix_order
from probing.activations.tree_walk import TreeWalk
from probing.activations.workers import Workers
from probing.core.ragged import within_budget
from probing.core.site import Site
from probing.core.world import SOLO
from probing.devices.memory import is_out_of_memory
from probing.devices.placement import Placement
from probing.devices.transfers import fetch
from probing.encoder.batching import Batching
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import EACH, Batch, Texts, pooled_pieces, sorted_batches
from probing.encoder.lower_blocks import are_within, lower_blocks, would_gain
from probing.encoder.spread import move_around
from probing.encoder.view import pool
from probing.errors import UserError

_CPU_PIECES, _GPU_PIECES = 2048, 8192
_BATCH_BYTES, _FEWEST_GPU_PIECES = 400 * 2**20, 1024
"""A GPU's batch is made smaller until its vectors take no more, as long as it fills the GPU."""
_DTYPES: dict[str, np.dtype] = {"fp16": np.dtype(np.float16), "fp32": np.dtype(np.float32)}
_Overflow = tuple[Selection, tuple[slice, int], torch.Tensor]
"""Vectors too large for fp16, and their place in the output, which is then made fp32."""
_Finish = Callable[[], list[_Overflow]]
"""Waits until a batch's vectors are in the output."""
_Output = dict[Selection, torch.Tensor]
_Shares = dict[Selection, slice]
"""A batch's rows in the output."""
_Reduced = Iterable[tuple[Selection, int, torch.Tensor]]
"""For each layer of each selection, by its column there: [pieces or texts, width]."""
_Part = tuple[int, int]
"""Where a batch starts and stops among the texts."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Route:
    """The shortcuts that some texts take. `activations/routes.py` chooses and audits them."""

    batching: Batching
    """Which texts share a padded batch."""
    workers: Workers | None = None
    decoder: Encoder | None = None
    """A copy of the encoder that follows a prefix tree."""
    tree_limit: int = 0
    """The longest text that goes in a tree."""

    def batches(
        self, texts: Texts, pieces: int, selections: Sequence[Selection]
    ) -> list[np.ndarray]:
        """Rows in batches of about so many pieces. Those that remain after an interruption are the
        ones that would have come anyway."""
        if texts.lengths.max() > self.tree_limit:
            batches = sorted_batches(texts, pieces)
            return [part for rows in batches for part in self.batching.split(rows, texts.lengths)]
        order = prefix_order(texts.ids)
        costs = new_pieces(texts.ids, order)
        for selection in selections:
            # A shared piece is computed once, but each text's output has its own copy.
            costs = np.maximum(costs, selection.counts(texts)[order] // 2)
        return branches(order, costs, np.full(len(order), pieces))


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
        self._source = encoder
        self._loaded = encoder.giving(()).eval()
        self.encoder = self._loaded
        """What runs. It may lack the blocks above the sites that it is to `reach`."""
        self._reached: set[Site] = set()
        self.placement = replace(placement, world=SOLO)
        self._residence = residence
        self._placed: nn.Module | None = None
        self._dtype = _DTYPES[dtype]
        usual = _GPU_PIECES * len(placement.gpus) or _CPU_PIECES
        self.batch_pieces = placement.encode_tokens or usual
        self._fitting_pieces = np.inf

    def leave(self) -> None:
        self._placed = None
        if self.encoder is self._loaded:
            move_around(self._loaded, torch.device("cpu"))
        self.encoder = self._loaded
        self._reached = set()

    def reach(self, sites: Collection[Site]) -> None:
        """Make the `encoder` one that gives these sites too."""
        with self._residence.lock:
            if are_within(sites, self._reached):
                return
            wanted = self._reached | set(sites)
            loaded = self._source.giving(wanted).eval()
            is_cut = self.placement.gpus and would_gain(loaded)
            encoder = (lower_blocks(loaded, wanted) if is_cut else None) or loaded
            if encoder is not self.encoder:
                self._placed = None
            self._loaded = loaded
            self.encoder = encoder
            self._reached = wanted

    def bytes_per_text(self, texts: Texts, selections: Sequence[Selection]) -> np.ndarray:
        total = np.zeros_like(texts.lengths)
        for selection in selections:
            total += self.bytes_per_vector(selection) * selection.counts(texts)
        return total

    def bytes_per_vector(self, selection: Selection) -> int:
        """At all its sites."""
        sites = selection.sites
        return len(sites) * self._source.get_output_dim(sites) * self._dtype.itemsize

    def pieces_for(self, selections: Sequence[Selection]) -> int:
        """A batch's size. All of a large model's layers would take gigabytes at the usual one."""
        if self.placement.encode_tokens or not self.placement.gpus:
            return self.batch_pieces
        size = sum(self.bytes_per_vector(each) for each in selections if each.is_by_piece)
        fewest = _FEWEST_GPU_PIECES * len(self.placement.gpus)
        return min(self.batch_pieces, max(fewest, _BATCH_BYTES // max(size, 1)))

    def run(
        self,
        texts: Texts,
        batches: Sequence[np.ndarray],
        selections: Sequence[Selection],
        route: Route,
        advance: Callable[[int], None] = lambda _: None,
        *,
        unrounded: bool = False,
    ) -> dict[Selection, torch.Tensor]:
        """[pieces or texts, layers, width] for each selection, in the order of the batches, which
        are the route's. If `unrounded`, in fp32."""
        self.reach(sites_of(selections))
        texts = texts.take(np.concatenate(batches))
        ends = texts.ids.offsets
        firsts = {each: np.append(0, np.cumsum(each.counts(texts))) for each in selections}
        output = {}
        for selection in selections:
            size = firsts[selection][-1]
            shape = size, len(selection.sites), self._source.get_output_dim(selection.sites)
            # numpy asks the system for huge pages, which are much faster to fill.
            empty = np.empty(shape, np.float32 if unrounded else self._dtype)
            output[selection] = torch.from_numpy(empty)
        overflows: list[_Overflow] = []

        def begin(compute: Callable[[], _Reduced], part: _Part) -> _Finish:
            start, stop = part
            shares = {each: slice(rows[start], rows[stop]) for each, rows in firsts.items()}
            encode = self._on_device if self.placement.gpus else self._on_host
            return encode(compute, shares, output)

        def padded(module: nn.Module, part: _Part) -> _Finish:
            batch = texts.batch(np.arange(*part))
            return begin(partial(self._vectors, module, batch, selections), part)

        def settle(part: _Part, finish: _Finish) -> None:
            overflows.extend(finish())
            advance(int(ends[part[1]] - ends[part[0]]))

        if route.decoder is not None and texts.lengths.max() <= route.tree_limit:
            walk = TreeWalk(route.decoder, self.placement, texts)

            def shared(_: nn.Module, part: _Part) -> _Finish:
                return begin(partial(walk.vectors, *part, selections), part)

            self._in_turn(shared, walk.size, _parts(batches), settle, route.decoder)
        elif workers := route.workers:
            budget = min(workers.batch_pieces, self.batch_pieces)
            parts = _parts(within_budget(texts.lengths, np.arange(len(texts)), budget))
            for part, finish in zip(parts, workers.encode(padded, parts), strict=True):
                settle(part, finish)
        else:
            self._in_turn(padded, partial(_padded_size, texts), _parts(batches), settle)
        for selection, place, vectors in overflows:
            output[selection] = output[selection].float()
            output[selection][place] = vectors
        return output

    def _in_turn(
        self,
        begin: Callable[[nn.Module, _Part], _Finish],
        size_of: Callable[[int, int], int],
        parts: list[_Part],
        settle: Callable[[_Part, _Finish], None],
        copy: Encoder | None = None,
    ) -> None:
        """Each batch is waited for only once the next has begun, and the last one once another
        thread may begin its own. So a GPU always has a batch to work on."""
        previous = None
        with self._residence.lock:
            self._residence.give_to(self)
            self._placed = self._placed or self.placement.wrap(self.encoder, frozen=True)
            if copy is not None:
                move_around(copy, self.placement.device)
            for begun in self._within_memory(partial(begin, self._placed), size_of, parts):
                if previous:
                    settle(*previous)
                previous = begun
        if previous:
            settle(*previous)

    def _within_memory(
        self,
        begin: Callable[[_Part], _Finish],
        size_of: Callable[[int, int], int],
        parts: list[_Part],
    ) -> Iterator[tuple[_Part, _Finish]]:
        """A batch that runs out of memory is halved, and so is every later one of its size."""
        waiting = parts[::-1]
        while waiting:
            start, stop = part = waiting.pop()
            size = size_of(start, stop)
            if stop - start == 1 or size <= self._fitting_pieces:
                try:
                    finish = begin(part)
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
    ) -> _Reduced:
        masks = {"unpadded": batch["attention_mask"], "pooled": pooled_pieces(batch)}
        places = {name: mask.flatten().nonzero()[:, 0] for name, mask in masks.items()}
        batch = self.placement.move(batch | places)
        kept: dict[str | None, torch.Tensor] = {
            None: batch.pop("unpadded"),
            EACH: batch.pop("pooled"),
        }
        states = module(batch, sites_of(selections))
        for selection in selections:
            for column, site in enumerate(selection.sites):
                pooling = None if selection.is_by_piece else selection.pooling
                vectors = pool(states[site.name], pooled_pieces(batch), pooling).flatten(0, 1)
                if selection.is_by_piece and len(kept[selection.pooling]) < len(vectors):
                    vectors = vectors.index_select(0, kept[selection.pooling])
                yield selection, column, vectors

    @torch.no_grad()
    def _on_host(
        self, compute: Callable[[], _Reduced], shares: _Shares, output: _Output
    ) -> _Finish:
        overflows = self._store(compute(), shares, output)
        return lambda: overflows

    @torch.no_grad()
    def _on_device(
        self, compute: Callable[[], _Reduced], shares: _Shares, output: _Output
    ) -> _Finish:
        """All is converted there, and comes back in one copy, with a flag for whether it fits."""
        found = list(compute())
        dtype = next(iter(output.values())).dtype
        sizes = [output[selection][share].numel() for selection, share in shares.items()]
        flat = found[0][2].new_empty(sum(sizes) + 1, dtype=dtype)
        for selection, part in zip(shares, flat[:-1].split(sizes), strict=True):
            own = [vectors for each, _, vectors in found if each == selection]
            part.copy_(torch.stack(own, dim=1).flatten())
        flat[-1:].copy_(flat[:-1].isfinite().all())
        wait = fetch(flat)

        def finish() -> list[_Overflow]:
            if not (host := wait())[-1]:
                return self._store(((s, i, each.cpu()) for s, i, each in found), shares, output)
            for (selection, share), part in zip(
                shares.items(), host[:-1].split(sizes), strict=True
            ):
                output[selection][share].view(-1).copy_(part)
            return []

        return finish

    def _store(self, found: _Reduced, shares: _Shares, output: _Output) -> list[_Overflow]:
        overflows = []
        for selection, column, vectors in found:
            largest = float(torch.stack(vectors.aminmax()).abs().max())
            place = shares[selection], column
            if not np.isfinite(largest):
                fp16 = self.placement.precision == "fp16"
                site = selection.sites[column].name
                remedy = "use precision=bf16 or fp32" if fp16 else "check the model's weights"
                raise UserError(f"the encoder's output at {site} holds {largest}; {remedy}")
            if largest > torch.finfo(output[selection].dtype).max:
                overflows.append((selection, place, vectors.clone()))
            else:
                output[selection][place] = vectors
        return overflows


def _parts(batches: Sequence[np.ndarray]) -> list[_Part]:
    return list(pairwise([0, *accumulate(map(len, batches))]))


def _padded_size(texts: Texts, start: int, stop: int) -> int:
    """The texts run from long to short."""
    return (stop - start) * int(texts.lengths[start])
