"""A copy of an encoder without the blocks above a layer, which then take no room on a device."""

from collections.abc import Sequence

import torch

from probing.activations import audit
from probing.core.site import Site
from probing.encoder.encoder import Encoder
from probing.encoder.quantisation import is_quantised
from probing.encoder.sites import blocks_of
from probing.encoder.spread import input_device, is_spread, sharing_weights

_TRIAL_PIECES = 4


def lower_blocks(encoder: Encoder, sites: Sequence[Site]) -> Encoder:
    """Enough to give those sites. It may be moved, and the encoder stays whole and where it is.
    Where nothing can be left out, this is the encoder itself."""
    for site in sites:
        encoder.width(site)  # which makes a site inside a block readable, by a pass through all
    # Some models read their first block's weights before they run it.
    depth = max(1, *(site.depth for site in sites))
    if depth >= encoder.depth or not _can_be_cut(encoder):
        return encoder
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

    @torch.no_grad()
    def runs() -> bool:
        ids = torch.arange(min(_TRIAL_PIECES, lower.windows.size))[None] % lower.vocabulary_size
        mask = torch.ones_like(ids, dtype=torch.bool)
        return bool(lower({"input_ids": ids, "attention_mask": mask}, [Site(depth)]))

    return lower if upper and audit.holds("leaving out the upper blocks", runs) else encoder


def _can_be_cut(encoder: Encoder) -> bool:
    """A model that is on its device already has nothing to gain, and a user's hook may reach the
    encoder's own modules."""
    return not (
        is_spread(encoder)
        or is_quantised(encoder.model)
        or encoder.alterations.code
        or input_device(encoder.backbone).type != "cpu"
    )
