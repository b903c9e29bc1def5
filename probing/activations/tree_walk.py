"""A decoder's vectors for texts in prefix order, with each shared beginning computed once."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from probing.activations.chunk import Selection, sites_of
from probing.activations.prefix_tree import PrefixTree
from probing.activations.tree_attention import Kept, Nodes, TreePass
from probing.core.ragged import Ragged
from probing.core.site import Site
from probing.devices.placement import Placement
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Texts


class TreeWalk:
    """It takes the texts a few at a time. All that the next ones can share is on the path of the
    last, so between passes it keeps that path's keys, values and vectors."""

    def __init__(self, encoder: Encoder, placement: Placement, texts: Texts) -> None:
        """No other thread may be running the encoder."""
        self._encoder = encoder
        self._placement = placement
        self._texts = texts
        self._tree = PrefixTree.of(texts.ids)
        self._kept = Kept()
        self._kept_vectors: dict[str, Tensor] = {}

    def size(self, start: int, stop: int) -> int:
        """How many pieces those texts' pass computes."""
        return int(self._tree.firsts[stop] - self._tree.firsts[start])

    def vectors(
        self, start: int, stop: int, selections: Iterable[Selection]
    ) -> list[tuple[Selection, int, Tensor]]:
        """Of the next texts, for each layer of each selection, by its column there: [pieces or
        texts, width]. After an error they may be asked for again."""
        tree = self._tree
        first = tree.firsts[start]
        states, at_nodes = self._compute(np.arange(first, tree.firsts[stop]), sites_of(selections))

        def places(nodes: np.ndarray) -> np.ndarray:
            """Among the kept nodes, which are a path from the root, and then the new ones."""
            kept = len(self._kept.nodes)
            return np.where(nodes < first, tree.positions[nodes], kept + nodes - first)

        rows = np.arange(start, stop)
        paths = tree.paths.take(rows)
        paths = Ragged(places(paths.values), paths.offsets)
        pooled = self._texts.pooled and self._texts.pooled.take(rows)
        reduced = []
        for selection in selections:
            read = self._pieces_read(paths, pooled, selection.pooling)
            for column, site in enumerate(selection.sites):
                vectors = _pool(at_nodes[site.name], *read, selection.pooling)
                reduced.append((selection, column, vectors))

        following = tree.paths[stop] if stop < len(self._texts) else tree.paths.values[:0]
        shared = places(following[following < tree.firsts[stop]])
        index = self._send(shared)
        kept_vectors = {name: vectors[index] for name, vectors in at_nodes.items()}
        self._kept = states.take(shared)
        self._kept_vectors = kept_vectors
        return reduced

    def _compute(self, nodes: np.ndarray, sites: Sequence[Site]) -> tuple[Kept, dict[str, Tensor]]:
        """The keys and values, and each site's vectors, of the kept nodes and then of these."""
        if not len(nodes):
            return self._kept, self._kept_vectors
        is_last = nodes[-1] + 1 == len(self._tree) and self._tree.firsts[-2] < len(self._tree)
        run = TreePass(self._tree, Nodes.plain(nodes), self._kept, keeps=not is_last)
        with run.running(self._encoder.model), self._placement.autocast():
            in_rows = self._encoder.one_pass(self._placement.move(run.inputs()), sites)
        run.check_depth(max(site.depth for site in sites))
        at_nodes = {name: vectors.flatten(0, 1)[: len(nodes)] for name, vectors in in_rows.items()}
        if len(self._kept.nodes):
            for name, vectors in at_nodes.items():
                at_nodes[name] = torch.cat([self._kept_vectors[name], vectors])
        return run.states, at_nodes

    def _pieces_read(
        self, paths: Ragged, pooled: Ragged | None, pooling: str | None
    ) -> tuple[Tensor, Tensor]:
        """The places of the pieces that the pooling reads, and where each text's begin among them.
        This agrees with `encoder.view.pool`, also for a text with nothing to pool."""
        read = paths.where(pooled.values > 0) if pooling and pooled else paths
        places, starts = read.values, read.offsets[:-1]
        if pooling in ("first", "final"):
            chosen = starts if pooling == "first" else read.offsets[1:] - 1
            places = paths.values[paths.offsets[:-1]]
            places[read.lengths > 0] = read.values[chosen[read.lengths > 0]]
        return self._send(places), self._send(starts)

    def _send(self, numbers: np.ndarray) -> Tensor:
        return self._placement.send(torch.from_numpy(numbers))


def _pool(vectors: Tensor, places: Tensor, starts: Tensor, pooling: str | None) -> Tensor:
    if pooling in ("mean", "max"):
        return nn.functional.embedding_bag(places, vectors.float(), starts, mode=pooling)
    return vectors.index_select(0, places)
