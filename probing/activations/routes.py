"""Choosing how a frozen encoder reads some texts: the fastest way that passes the audit.

The ways are a prefix tree, for a decoder whose texts share enough; padded batches, on a CPU with a
faster copy for each core; batches of one length; and each text alone.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from probing.activations import audit, packed
from probing.activations.chunk import Selection
from probing.activations.forward import Forward, Route
from probing.activations.prefix_tree import prefix_order, repays
from probing.activations.tree_attention import tree_limit
from probing.activations.workers import Workers, workers_for
from probing.core.ragged import Ragged, ranges
from probing.core.site import LEXICAL, RESIDUAL, Site
from probing.devices.placement import HALF_TYPES
from probing.encoder.arithmetic import coarse_products
from probing.encoder.inputs import Texts, concatenate
from probing.encoder.spread import is_spread


@contextmanager
def route_for(forward: Forward, parts: Sequence[Texts], sites: Sequence[Site]) -> Iterator[Route]:
    """For reading those sites of any of these texts."""
    forward.reach(sites)
    _, distinct = np.unique(np.concatenate([part.keys for part in parts]), return_index=True)
    texts = concatenate(list(parts)).take(distinct)
    if tree := tree_route(forward, texts, sites):
        if texts.lengths.max() > tree.tree_limit:
            too_long = texts.take(np.flatnonzero(texts.lengths > tree.tree_limit))
            tree = replace(tree, batching=padded_route(forward, too_long, sites).batching)
        yield tree
        return
    on_cpu = _is_fp32_on_cpu(forward)
    with workers_for(forward.encoder, parts, sites) if on_cpu else nullcontext() as workers:
        yield padded_route(forward, texts, sites, workers)


def padded_route(
    forward: Forward, texts: Texts, sites: Sequence[Site], workers: Workers | None = None
) -> Route:
    forward.reach(sites)
    batching = forward.encoder.batching
    alone = Route(replace(batching, together="none"))
    if batching.together == "none" or (len(texts) == 1 and not workers):
        return alone
    if all(site == LEXICAL for site in sites):  # A word's embedding is looked up by itself.
        return Route(batching)
    candidates = {"faster kernels": Route(batching, workers)} if workers else {}
    candidates["padded batches"] = Route(batching)
    if batching.together == "all":
        candidates["batches"] = Route(replace(batching, together="one length"))
    rows = audit.audited_rows(texts.lengths)
    sample = _Sample(forward, texts.take(rows), sites)
    for name, route in candidates.items():
        # Twice each, so that texts share a pass even where only those of one length may.
        given = texts.take(rows if route.batching.together == "all" else rows.repeat(2))
        if audit.holds(name, partial(sample.agrees, route, given)):
            return route
    return alone


def tree_route(forward: Forward, texts: Texts, sites: Sequence[Site]) -> Route | None:
    """For those of the texts that are short enough, if a tree saves work and is right."""
    encoder = forward.encoder
    limit = tree_limit(encoder)
    short = np.flatnonzero(texts.lengths <= limit)
    if not len(short) or max(site.depth for site in sites) < 1:
        return None
    texts = texts.take(short)
    if "token_type_ids" in encoder.inputs(texts.batch(np.arange(1))):
        return None
    order = prefix_order(texts.ids)
    devices = 1 if is_spread(encoder) else max(1, len(forward.placement.gpus))
    if not repays(texts.ids, order, devices):
        return None
    for site in sites:
        encoder.width(site)  # which makes a site inside a block readable, in copies too
    decoder = encoder.copy()
    if _is_fp32_on_cpu(forward) and packed.suits(encoder):
        packed.replace_kernels(decoder.backbone)
    route = Route(encoder.batching, decoder=decoder, tree_limit=limit)
    return route if _follows_tree(forward, route, texts, order, sites) else None


def _follows_tree(
    forward: Forward, route: Route, texts: Texts, order: np.ndarray, sites: Sequence[Site]
) -> bool:
    """The trial comes first, as it is the cheaper. It runs only the first blocks."""
    pieces = np.unique(texts.ids.values)
    if len(pieces) < 2:
        return False
    trial = Texts(audit.trial_texts(pieces, route.tree_limit))
    rows = audit.audited_rows(texts.lengths)
    branching = texts.take(audit.with_neighbours(rows, order))
    shallow = [Site(min(2, max(site.depth for site in sites)))]
    for compared, given, read in (trial, trial, shallow), (texts.take(rows), branching, sites):
        sample = _Sample(forward, compared, read)
        if not audit.holds("a tree of shared beginnings", partial(sample.agrees, route, given)):
            return False
    return True


def _is_fp32_on_cpu(forward: Forward) -> bool:
    return not forward.placement.gpus and forward.placement.precision == "fp32"


class _Sample:
    """Some texts' vectors, each from a pass of its own, at every piece of a few telling sites."""

    def __init__(self, forward: Forward, texts: Texts, sites: Sequence[Site]) -> None:
        self._forward = forward
        placement = forward.placement
        dtypes = forward.encoder.model.dtype, HALF_TYPES.get(placement.precision, torch.float32)
        self._rounding = audit.rounding_of(dtypes, coarse_products(placement.device))
        # A fault shows in every site above it. It stands out most from rounding in the first block.
        deepest = {site.point: site for site in sorted(sites, key=lambda site: site.depth)}
        first = Site(min(1, max(site.depth for site in sites)), RESIDUAL)
        self._selections = [Selection(None, (site,)) for site in {first, *deepest.values()}]
        alone = Route(replace(forward.encoder.batching, together="none"))
        self._plain = self._vectors(alone, texts)

    def agrees(self, route: Route, given: Texts) -> bool:
        """Whether they are the same by that route, when it is given them among these texts."""
        shortcut = self._vectors(route, given)
        return all(
            audit.vectors_agree(shortcut[key, site], plain, site.depth, self._rounding)
            for (key, site), plain in self._plain.items()
        )

    def _vectors(self, route: Route, texts: Texts) -> dict[tuple[bytes, Site], torch.Tensor]:
        texts = _cut(texts, self._forward.encoder.windows.size)
        # Small batches, so that little is spent on padding, and a tree takes several passes.
        pieces = min(self._forward.batch_pieces, 2 * int(texts.lengths.max()))
        batches = route.batches(texts, pieces, self._selections)
        output = self._forward.run(texts, batches, self._selections, route, unrounded=True)
        order = np.concatenate(batches)
        vectors = {}
        for selection, joined in output.items():
            by_text = joined[:, 0].split(texts.lengths[order].tolist())
            for key, its_vectors in zip(texts.keys[order], by_text, strict=True):
                vectors[key, selection.sites[0]] = its_vectors
        return vectors


def _cut(texts: Texts, size: int) -> Texts:
    """Each text's first window. A longer text is read in such windows."""
    lengths = texts.lengths.clip(max=size)
    places = ranges(texts.ids.offsets[:-1], lengths)
    offsets = np.append(0, np.cumsum(lengths))
    types = texts.type_ids and Ragged(texts.type_ids.values[places], offsets)
    return Texts(Ragged(texts.ids.values[places], offsets), types)
