"""A language model's untouched pass over a batch of questions, and edits that start from it.

An edit changes nothing below its block and, in a decoder, nothing before its first piece. So only
the rest is run again. Small edits share a batch: it starts with those at the lowest block, and the
others join it as it rises. Gradients flow from the answers back to an edit's own parameters.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probing.activations.cloze import Cloze
from probing.activations.layouts import Layout, Padded, Rerun, Tree
from probing.activations.output_layer import OutputLayer
from probing.activations.placed_edits import Everywhere, PlacedEdit
from probing.activations.stretches import Blocks, Stretch
from probing.activations.tree_attention import Nodes
from probing.core.site import RESIDUAL, Site
from probing.devices.placement import Placement
from probing.encoder.batching import Batching
from probing.encoder.editing import hook
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Batch
from probing.encoder.towers import Tap, leading
from probing.errors import UserError


class Way(NamedTuple):
    """The shortcuts that some questions take. `activations/ways.py` chooses and audits them."""

    batching: Batching
    """Which questions share a padded batch."""
    is_tree: bool = False
    skips: bool = False
    """Whether an edit skips the blocks below it, and a logit the rest of the vocabulary."""


@dataclass(frozen=True)
class Machinery:
    """A language model, opened up so that parts of it can be run."""

    encoder: Encoder
    """The model's own body."""
    blocks: Blocks
    output: OutputLayer
    placement: Placement
    tap: Callable[[Site], Tap]
    width: Callable[[Site], int]


class _Edited(NamedTuple):
    """One edit within a batch."""

    number: int
    """Its place among the edits that were asked for."""
    site: Site
    first_block: int
    rerun: Rerun
    places: np.ndarray
    """Among the rerun's cells, those that it changes."""
    change: Callable[[Tensor], Tensor]
    is_total: bool
    """Whether it treats every cell alike."""


class Untouched:
    def __init__(
        self,
        model: Machinery,
        cloze: Cloze,
        questions: np.ndarray,
        way: Way,
        budget: int,
        *,
        keeps: bool = True,
        sites: Sequence[Site] = (),
    ) -> None:
        """Runs one of the language model's `batches`. With `keeps` it can be run again `under`
        edits, `budget` pieces at a time. The vectors at `sites` can be read with `at`."""
        self._model = model
        self._questions = questions
        self._way = way
        self._budget = 0 if way.batching.together == "none" else budget
        self._normalised = cloze.normalised
        kind = Tree if way.is_tree else Padded
        self._layout: Layout = kind(model.encoder, model.placement, cloze.ids.take(questions))
        places, counts = cloze.reads.locate(questions)
        positions, self._gold, self.slots = cloze.reads.values[places].reshape(-1, 3).T
        self._read_pieces = np.repeat(self._layout.texts.offsets[:-1], counts // 3) + positions
        self._recorded: dict[Site, Tensor] = {}
        stretch = Stretch(keeps=keeps and way.skips)
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            for site in {site.whole for site in sites}:
                record = partial(self._record, site)
                stack.enter_context(hook(model.encoder.model, model.tap(site), record))
            stack.enter_context(model.encoder.batching.guarding(model.encoder.model))
            stack.enter_context(model.blocks.running(stretch))
            inputs = stack.enter_context(self._layout.untouched(keeps=keeps))
            self.values = self._read(inputs, self._layout.cells[self._read_pieces], self._gold)
            """For each piece that is read, question by question. Each adds to one of `slots`."""
        self._kept = stretch.kept

    def at(self, site: Site, questions: np.ndarray, positions: np.ndarray) -> Tensor:
        """[pieces, width]: the untouched vectors at those positions of those questions."""
        layout = self._layout
        cells = layout.cells[layout.texts.offsets[self._texts_of(questions)] + positions]
        vectors = self._recorded[site.whole]
        places = self._flat_places(vectors, layout.size, cells)
        return vectors.flatten(0, -2)[places][:, site.columns(self._model.width(site))]

    def under(self, edits: Sequence[PlacedEdit]) -> Tensor:
        """[edits, pieces that are read]: the `values` under each edit alone."""
        edited = (self._placed(number, edit) for number, edit in enumerate(edits))
        effective = [each for each in edited if len(each.places) and len(self._reads_in(each))]
        values = self.values.repeat(len(edits), 1)
        for together in self._groups(sorted(effective, key=lambda each: each.first_block)):
            numbers = [np.full_like(self._reads_in(each), each.number) for each in together]
            reads = [self._reads_in(each) for each in together]
            places = (self._send(np.concatenate(each)) for each in (numbers, reads))
            values = values.index_put(tuple(places), self._rise(together))
        return values

    def _record(self, site: Site, vectors: Tensor) -> Tensor:
        self._recorded[site] = vectors.clone()
        return vectors

    def _texts_of(self, questions: np.ndarray) -> np.ndarray:
        """Their places in this batch."""
        order = np.argsort(self._questions)
        return order[np.searchsorted(self._questions, questions, sorter=order)]

    def _placed(self, number: int, edit: PlacedEdit) -> _Edited:
        layout = self._layout
        site = edit.site
        below = site.depth if site.point == RESIDUAL else site.depth - 1
        first_block = below if self._way.skips and self._model.blocks.count else 0
        if isinstance(edit, Everywhere):
            rerun = layout.after_all(edit.first)
            places = np.unique(rerun.places[layout.positions >= edit.first])
            return _Edited(number, site, first_block, rerun, places, edit.edit, not edit.first)
        present = np.flatnonzero(np.isin(edit.questions, self._questions))
        texts = self._texts_of(edit.questions[present])
        positions = edit.positions[present]
        starts = layout.texts.lengths
        np.minimum.at(starts, texts, positions)
        touched = np.unique(texts)
        rerun = layout.after(touched, starts[touched])
        places = rerun.places[layout.texts.offsets[texts] + positions]

        def change(vectors: Tensor) -> Tensor:
            return edit.change(vectors, self._send(present).to(vectors.device))

        return _Edited(number, site, first_block, rerun, places, change, False)

    def _reads_in(self, edited: _Edited) -> np.ndarray:
        """Which of the reads its rerun computes."""
        return np.flatnonzero(edited.rerun.places[self._read_pieces] >= 0)

    def _groups(self, edits: Sequence[_Edited]) -> Iterator[list[_Edited]]:
        """Those that share a batch."""
        together: list[_Edited] = []
        size = 0
        for edited in edits:
            if together and size + _size(edited) > self._budget:
                yield together
                together = []
                size = 0
            together.append(edited)
            size += _size(edited)
        if together:
            yield together

    def _rise(self, edits: Sequence[_Edited]) -> Tensor:
        """The values of their reads, edit after edit. They are sorted by their first blocks. Each
        pass runs the blocks from one edit's first up to the next's."""
        model = self._model
        cells = _side_by_side([edited.rerun.cells for edited in edits])
        offsets = np.cumsum([0, *map(_size, edits)])
        tiers = [
            list(tier) for _, tier in groupby(range(len(edits)), lambda i: edits[i].first_block)
        ]
        reached = None
        for tier, following in zip(tiers, [*tiers[1:], None], strict=True):
            start = offsets[tier[0]]
            stop = offsets[tier[-1] + 1]
            stretch = Stretch(edits[tier[0]].first_block, kept=self._kept)
            if stretch.first:
                below = leading(self._kept[stretch.first - 1])
                stretch.given = self._layout.joined(reached, start, below, cells.nodes[start:stop])
            with ExitStack() as stack:
                for site in {edits[i].site.whole for i in tier}:
                    there = [(edits[i], offsets[i]) for i in tier if edits[i].site.whole == site]
                    change = partial(self._change, there, stop)
                    stack.enter_context(hook(model.encoder.model, model.tap(site), change))
                stack.enter_context(model.encoder.batching.guarding(model.encoder.model))
                so_far = Nodes(*(each[:stop] for each in cells))
                inputs = stack.enter_context(self._layout.again(so_far))
                stack.enter_context(model.blocks.running(stretch))
                if following is None:
                    return self._read_edited(inputs, edits, offsets)
                stretch.stop = edits[following[0]].first_block
                model.output.run(inputs)
            reached = stretch.reached
        raise AssertionError("the last pass returns")

    def _read_edited(self, inputs: Batch, edits: Sequence[_Edited], offsets: np.ndarray) -> Tensor:
        cells = []
        gold = []
        for edited, offset in zip(edits, offsets, strict=False):
            reads = self._reads_in(edited)
            cells.append(offset + edited.rerun.places[self._read_pieces[reads]])
            gold.append(self._gold[reads])
        return self._read(inputs, np.concatenate(cells), np.concatenate(gold))

    def _read(self, inputs: Batch, cells: np.ndarray, gold: np.ndarray) -> Tensor:
        options = {"normalised": self._normalised, "narrows": self._way.skips}
        return self._model.output.read(inputs, cells, gold, **options)

    def _change(self, edits: Sequence[tuple[_Edited, int]], size: int, vectors: Tensor) -> Tensor:
        """The vectors of a pass of so many cells at one whole site, after its edits. Each comes
        with the first of its own cells."""
        alone, _ = edits[0]
        if alone.is_total and _size(alone) == size:  # which needs no knowledge of their shape
            return self._at_its_columns(alone, vectors)
        cells = np.concatenate([offset + edited.places for edited, offset in edits])
        places = self._flat_places(vectors, size, cells)
        flat = vectors.flatten(0, -2)
        parts = flat.index_select(0, places).split([len(edited.places) for edited, _ in edits])
        changed = [
            self._at_its_columns(edited, part)
            for (edited, _), part in zip(edits, parts, strict=True)
        ]
        return flat.index_copy(0, places, torch.cat(changed)).view_as(vectors)

    def _at_its_columns(self, edited: _Edited, vectors: Tensor) -> Tensor:
        """One head's vectors are some columns of those of all the heads."""
        if edited.site.head is None:
            return edited.change(vectors).to(vectors.dtype)
        columns = edited.site.columns(self._model.width(edited.site))
        changed = vectors.clone()
        changed[..., columns] = edited.change(vectors[..., columns])
        return changed

    def _flat_places(self, vectors: Tensor, size: int, cells: np.ndarray) -> Tensor:
        """Where those cells of a pass of `size` are among its vectors, taken row after row."""
        width = self._layout.width
        rows = -(-size // width)
        if vectors.ndim == 3 and len(vectors) == rows and vectors.shape[1] > width:
            # Some models pad their rows further, to fill a block of attention.
            cells = cells // width * vectors.shape[1] + cells % width
        elif vectors.shape[:-1].numel() != rows * width:
            raise UserError(
                f"among this model's vectors of shape {[*vectors.shape]}, one position can't be "
                "told from the others; to edit them all, set edit_first_position"
            )
        return self._send(cells).to(vectors.device)

    def _send(self, numbers: np.ndarray) -> Tensor:
        return self._model.placement.send(torch.from_numpy(numbers))


def _size(edited: _Edited) -> int:
    return len(edited.rerun.cells.nodes)


def _side_by_side(parts: Sequence[Nodes]) -> Nodes:
    """With their copies of the tree numbered apart."""
    firsts = np.cumsum([0, *(part.copies.max() + 1 for part in parts)])
    copies = [part.copies + first for part, first in zip(parts, firsts, strict=False)]
    nodes = np.concatenate([part.nodes for part in parts])
    return Nodes(nodes, np.concatenate(copies), np.concatenate([part.starts for part in parts]))
