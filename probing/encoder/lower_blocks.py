"""A copy of an encoder without the blocks above a layer, which then take no room on a device."""

import logging
from collections.abc import Collection

import torch

from probing.core.site import RESIDUAL, Site
from probing.encoder.encoder import Encoder
from probing.encoder.library import one_line
from probing.encoder.quantisation import is_quantised
from probing.encoder.sites import blocks_of
from probing.encoder.spread import input_device, is_spread, sharing_weights

logger = logging.getLogger(__name__)

_TRIAL_PIECES = 4


def blocks_needed(sites: Collection[Site]) -> int:
    """At least one, as some models read their first block's weights before they run it."""
    return max(1, *(site.depth for site in sites))


def are_within(sites: Collection[Site], reached: Collection[Site]) -> bool:
    """Whether the `lower_blocks` for the sites that are `reached` give these too."""
    if not reached:
        return False
    points = {RESIDUAL, *(site.point for site in reached)}
    return all(site.point in points and site.depth <= blocks_needed(reached) for site in sites)


def would_gain(encoder: Encoder) -> bool:
    """Whether to send only its `lower_blocks` to a GPU. It may be on its devices already, and a
    user's hook may reach the encoder's own modules."""
    return not (
        is_spread(encoder)
        or is_quantised(encoder.model)
        or encoder.alterations.code
        or input_device(encoder.backbone).type != "cpu"
    )


def lower_blocks(encoder: Encoder, sites: Collection[Site]) -> Encoder | None:
    """Enough to give those sites; or None, if nothing can be left out. It may be moved, and the
    encoder stays as and where it is. It has no fingerprint of its own."""
    for site in sites:
        encoder.width(site)  # which makes a site inside a block readable, by a pass through all
    depth = blocks_needed(sites)
    if not blocks_of(encoder.backbone, encoder.depth)[depth:]:
        return None
    shared = encoder.tokenizer, encoder.pieces, *encoder.origins
    lower = sharing_weights(encoder, *shared, own_parameters=True)
    upper = blocks_of(lower.backbone, lower.depth)[depth:]
    names = {module: name for name, module in lower.named_modules()}
    prefixes = tuple(f"{names[block]}." for block in upper)
    # A block may share a module with those below it.
    everywhere = lower.named_modules(remove_duplicate=False)
    needed = {module for name, module in everywhere if not f"{name}.".startswith(prefixes)}
    for module in set(names) - needed:
        module._parameters = dict.fromkeys(module._parameters)
    return lower if _runs(lower, Site(depth)) else None


@torch.no_grad()
def _runs(lower: Encoder, site: Site) -> bool:
    ids = torch.arange(min(_TRIAL_PIECES, lower.windows.size))[None] % lower.vocabulary_size
    try:
        lower({"input_ids": ids, "attention_mask": torch.ones_like(ids, dtype=torch.bool)}, [site])
    except Exception as error:  # A model that can't stop early fails on a weight that is gone.
        logger.debug("the upper blocks are kept, as without them: %s", one_line(error))
        return False
    return True
