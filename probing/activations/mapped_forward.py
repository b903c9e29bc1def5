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
from probing.encoder.inputs import Texts

_RAW_BYTES = 128 * 2**20
"""About so many bytes of raw vectors are held at once."""
_FP32_BYTES = 4


class MappedForward(Forward):
    """A selection with a site that has a function has no other site. All is in fp32, since a
    function's output may be on any scale."""

    def __init__(
        self, encoder: Encoder, placement: Placement, residence: Residence, functions: Functions
    ) -> None:
        super().__init__(encoder, placement, "fp32", residence)
        self._functions = functions

    def bytes_per_text(self, lengths: np.ndarray, selections: Sequence[Selection]) -> np.ndarray:
        plain = [each for each in selections if not self._function_of(each)]
        total = super().bytes_per_text(lengths, plain)
        for selection in selections:
            if function := self._function_of(selection):
                total += _FP32_BYTES * function.width * (1 if selection.pooling else lengths)
        return total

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
        sizes = super().bytes_per_text(texts.lengths, raw_selections)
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
        """A function needs every piece, unless the pooling picks one."""
        needs_all = self._function_of(selection) and selection.pooling in ("mean", "max")
        return Selection(None, selection.sites) if needs_all else selection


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
    """[pieces or texts, features]. A piece that isn't among the pooled ones gets zeros."""
    if pooling in ("first", "final"):
        return function(raw)
    is_read = np.ones(len(raw), bool) if texts.pooled is None else texts.pooled.values > 0
    places = np.flatnonzero(is_read)
    owners = np.repeat(np.arange(len(texts)), texts.lengths)[places]
    output = torch.zeros(len(texts) if pooling else len(raw), function.width)
    if pooling == "max":
        output[np.unique(owners)] = -torch.inf
    start = 0
    for block in function.blocks(raw[torch.from_numpy(places)]):
        its_pieces = slice(start, start + len(block))
        start += len(block)
        if pooling is None:
            output[places[its_pieces]] = block.cpu()
            continue
        # A text's pieces may lie in several blocks. They are reduced where the function left them.
        rows, counts = np.unique(owners[its_pieces], return_counts=True)
        by_text = block.split(counts.tolist())
        if pooling == "max":
            largest = torch.stack([pieces.amax(dim=0) for pieces in by_text])
            output[rows] = output[rows].maximum(largest.cpu())
        else:
            output[rows] += torch.stack([pieces.sum(dim=0) for pieces in by_text]).cpu()
    if pooling == "mean":
        output /= torch.from_numpy(np.bincount(owners, minlength=len(texts)).clip(min=1))[:, None]
    return output
