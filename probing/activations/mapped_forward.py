"""Forward passes whose vectors go through the user's `features` before they are pooled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from probing.activations.chunk import Selection
from probing.activations.forward import Forward, Residence, Route
from probing.devices.placement import Placement
from probing.encoder.encoder import Encoder
from probing.encoder.feature_functions import FeatureFunction, Functions
from probing.encoder.inputs import EACH, Texts

_RAW_BYTES = 128 * 2**20
"""About so many bytes of raw vectors are held at once."""
_FP32_BYTES = 4
_PICKING = ("first", "final")


class MappedForward(Forward):
    """A selection with a site that has a function has no other site. All is in fp32, since a
    function's output may be on any scale."""

    def __init__(
        self, encoder: Encoder, placement: Placement, residence: Residence, functions: Functions
    ) -> None:
        super().__init__(encoder, placement, "fp32", residence)
        self._functions = functions

    def bytes_per_vector(self, selection: Selection) -> int:
        function = self._function_of(selection)
        return _FP32_BYTES * function.width if function else super().bytes_per_vector(selection)

    def run(
        self,
        texts: Texts,
        batches: Sequence[np.ndarray],
        selections: Sequence[Selection],
        route: Route,
        advance: Callable[[int], None] = lambda _: None,
        *,
        unrounded: bool = False,
    ) -> dict[Selection, Tensor]:
        """If `unrounded`, the model's own vectors, as an audit compares them."""
        if unrounded:
            return super().run(texts, batches, selections, route, advance, unrounded=True)
        if texts.lengths[np.concatenate(batches)].max() > route.tree_limit:
            route = replace(route, decoder=None)  # for every step, as they aren't in a tree's order
        raw_of = {selection: self._raw(selection) for selection in selections}
        raw_selections = list(dict.fromkeys(raw_of.values()))
        sizes = np.zeros_like(texts.lengths)
        for selection in raw_selections:
            sizes += super().bytes_per_vector(selection) * selection.counts(texts)
        parts: dict[Selection, list[Tensor]] = {selection: [] for selection in selections}
        for step in _steps(batches, sizes):
            raw = super().run(texts, step, raw_selections, route, advance)
            its_texts = texts.take(np.concatenate(step))
            for selection in selections:
                vectors = raw[raw_of[selection]]
                if function := self._function_of(selection):
                    vectors = _mapped(function, vectors[:, 0], its_texts, selection.pooling)[
                        :, None
                    ]
                parts[selection].append(vectors)
        return {selection: torch.cat(parts.pop(selection)) for selection in selections}

    def _function_of(self, selection: Selection) -> FeatureFunction | None:
        return self._functions.get(selection.sites[0])

    def _raw(self, selection: Selection) -> Selection:
        """A function needs each pooled piece, unless the pooling picks one."""
        needs_each = self._function_of(selection) and selection.pooling not in _PICKING
        return Selection(EACH, selection.sites) if needs_each else selection


def _steps(batches: Sequence[np.ndarray], sizes: np.ndarray) -> Iterator[list[np.ndarray]]:
    """The batches in order, a few at a time. One is cut where it is too large, as that of a tree
    can be: its texts share their beginnings, and each has its own copy of those."""
    rows = np.concatenate(batches)
    batch_of_row = np.repeat(np.arange(len(batches)), list(map(len, batches)))
    step_of_row = np.cumsum(sizes[rows]) // _RAW_BYTES
    for step in np.unique(step_of_row):
        is_in = step_of_row == step
        yield np.split(rows[is_in], np.flatnonzero(np.diff(batch_of_row[is_in])) + 1)


def _mapped(function: FeatureFunction, raw: Tensor, texts: Texts, pooling: str | None) -> Tensor:
    """[pieces or texts, features]. With no `pooling`, a piece that isn't among the pooled ones has
    zeros."""
    if pooling in ("mean", "max"):
        return _pooled(function, raw, texts.pooled_counts, pooling)
    if pooling or texts.pooled is None:
        return function(raw)
    output = torch.zeros(len(texts.pooled.values), function.width)
    output[torch.from_numpy(texts.pooled.values > 0)] = function(raw)
    return output


def _pooled(function: FeatureFunction, raw: Tensor, counts: np.ndarray, pooling: str) -> Tensor:
    """A block of features at a time, which is reduced on the device where the function left it.
    `counts` says how many pieces each text has. They may lie in several blocks."""
    owners = np.repeat(np.arange(len(counts)), counts)
    output = torch.zeros(len(counts), function.width)
    if pooling == "max":
        output[torch.from_numpy(counts > 0)] = -torch.inf
    start = 0
    for block in function.blocks(raw):
        rows, sizes = np.unique(owners[start : start + len(block)], return_counts=True)
        start += len(block)
        by_text = block.split(sizes.tolist())
        if pooling == "max":
            largest = torch.stack([pieces.amax(dim=0) for pieces in by_text])
            output[rows] = output[rows].maximum(largest.cpu())
        else:
            output[rows] += torch.stack([pieces.sum(dim=0) for pieces in by_text]).cpu()
    if pooling == "mean":
        output /= torch.from_numpy(counts.clip(min=1))[:, None]
    return output
