"""Where the pieces of a batch of texts lie in a model's pass: in padded rows, or in a prefix tree.

A pass is a grid, whose cells are numbered row by row. After the untouched pass, a layout can lay
out passes that compute copies of some of its cells again.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probing.activations.prefix_tree import PrefixTree
from probing.activations.tree_attention import ROW, Kept, Nodes, TreePass
from probing.core.ragged import Ragged, ranges
from probing.devices.placement import Placement
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Batch, Texts


class Rerun(NamedTuple):
    """The cells that one edit can change."""

    cells: Nodes
    """Of the untouched pass."""
    places: np.ndarray
    """For each piece of the texts, end to end, its place among those; or -1."""


class Layout(ABC):
    cells: np.ndarray
    """For each piece of the texts, end to end, its cell in the untouched pass."""
    width: int
    """Of a pass's rows."""
    size: int
    """How many cells the untouched pass computes."""

    def __init__(self, encoder: Encoder, placement: Placement, texts: Ragged) -> None:
        self._encoder = encoder
        self._placement = placement
        self.texts = texts
        self.positions = ranges(np.zeros_like(texts.lengths), texts.lengths)
        """Of each piece of the texts, end to end."""

    @abstractmethod
    def untouched(self, *, keeps: bool) -> AbstractContextManager[Batch]:
        """The model's arguments. With `keeps`, passes can be run `again` afterwards."""

    @abstractmethod
    def again(self, cells: Nodes) -> AbstractContextManager[Batch]:
        """The model's arguments for a pass of those cells, one after another."""

    @abstractmethod
    def after(self, texts: np.ndarray, starts: np.ndarray) -> Rerun:
        """For an edit that begins at that position in each of those texts."""

    def after_all(self, start: int) -> Rerun:
        """For an edit that treats all the texts alike."""
        texts = np.flatnonzero(self.texts.lengths > start)
        return self.after(texts, np.full_like(texts, start))

    @abstractmethod
    def joined(self, reached: Tensor | None, count: int, kept: Tensor, cells: np.ndarray) -> Tensor:
        """A block's output for a pass `again`: the first `count` cells are those that an earlier
        pass has `reached`, and the rest are those `cells` of its untouched output."""

    def _index(self, numbers: np.ndarray, like: Tensor) -> Tensor:
        return self._placement.send(torch.from_numpy(numbers)).to(like.device)


class Padded(Layout):
    """A row for each text. It suits any model, and a rerun is of whole rows."""

    def __init__(self, encoder: Encoder, placement: Placement, texts: Ragged) -> None:
        super().__init__(encoder, placement, texts)
        self.width = int(texts.lengths.max())
        self.size = len(texts) * self.width
        self.cells = ranges(np.arange(len(texts)) * self.width, texts.lengths)
        self._inputs = encoder.inputs(Texts(texts).batch(np.arange(len(texts))))

    @contextmanager
    def untouched(self, *, keeps: bool) -> Iterator[Batch]:
        yield self._placement.move(self._inputs)

    @contextmanager
    def again(self, cells: Nodes) -> Iterator[Batch]:
        rows = torch.from_numpy(self._rows(cells.nodes))
        yield self._placement.move({name: each[rows] for name, each in self._inputs.items()})

    def after(self, texts: np.ndarray, starts: np.ndarray) -> Rerun:
        pieces, lengths = self.texts.locate(texts)
        places = np.full_like(self.cells, -1)
        places[pieces] = ranges(np.arange(len(texts)) * self.width, lengths)
        cells = ranges(texts * self.width, np.full_like(texts, self.width))
        return Rerun(Nodes.plain(cells), places)

    def joined(self, reached: Tensor | None, count: int, kept: Tensor, cells: np.ndarray) -> Tensor:
        joining = kept.index_select(0, self._index(self._rows(cells), kept))
        return joining if reached is None else torch.cat([reached, joining])

    def _rows(self, cells: np.ndarray) -> np.ndarray:
        return cells[:: self.width] // self.width


class Tree(Layout):
    """A cell for each node. A rerun is of only the pieces from the edit on, which attend to the
    untouched keys and values before it."""

    width = ROW

    def __init__(self, encoder: Encoder, placement: Placement, texts: Ragged) -> None:
        """The texts are in prefix order."""
        super().__init__(encoder, placement, texts)
        self._tree = PrefixTree.of(texts)
        self.cells = self._tree.paths.values
        self.size = len(self._tree)
        self._kept = Kept()

    @contextmanager
    def untouched(self, *, keeps: bool) -> Iterator[Batch]:
        run = TreePass(self._tree, Nodes.plain(np.arange(self.size)), Kept(), keeps=keeps)
        with run.running(self._encoder.model):
            yield self._placement.move(run.inputs())
        run.check_depth(self._encoder.depth)
        self._kept = run.states

    @contextmanager
    def again(self, cells: Nodes) -> Iterator[Batch]:
        run = TreePass(self._tree, cells, self._kept, keeps=False)
        with run.running(self._encoder.model):
            yield self._placement.move(run.inputs())

    def after(self, texts: np.ndarray, starts: np.ndarray) -> Rerun:
        """Each text has a copy of its own."""
        counts = self.texts.lengths[texts] - starts
        pieces = ranges(self.texts.offsets[texts] + starts, counts)
        places = np.full_like(self.cells, -1)
        places[pieces] = np.arange(len(pieces))
        copies = np.repeat(np.arange(len(texts)), counts)
        return Rerun(Nodes(self.cells[pieces], copies, np.repeat(starts, counts)), places)

    def after_all(self, start: int) -> Rerun:
        """The texts go on sharing their beginnings."""
        nodes = np.flatnonzero(self._tree.positions >= start)
        places = np.full(self.size, -1)
        places[nodes] = np.arange(len(nodes))
        cells = Nodes(nodes, np.zeros_like(nodes), np.full_like(nodes, start))
        return Rerun(cells, places[self.cells])

    def joined(self, reached: Tensor | None, count: int, kept: Tensor, cells: np.ndarray) -> Tensor:
        parts = [] if reached is None else [reached.flatten(0, 1)[:count]]
        parts.append(kept.flatten(0, 1).index_select(0, self._index(cells, kept)))
        parts.append(kept.new_zeros(-(count + len(cells)) % ROW, *kept.shape[2:]))
        return torch.cat(parts).unflatten(0, (-1, ROW))
