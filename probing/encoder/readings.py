"""Which sites of an encoder a task's plain probes read."""

from typing import Any

from probing.core.site import HEADS, LEXICAL, POINTS, RESIDUAL, Reading, Site
from probing.encoder.settings import ViewSettings
from probing.errors import UserError


def layer_stack(view: ViewSettings, encoder: Any) -> list[Site]:
    """What a mix is made of: the lexical layer, then each block's output up to the last that may be
    read."""
    depth = encoder.depth
    top = depth if view.transformers_max_layer < 0 else view.transformers_max_layer
    if top > depth:
        raise UserError(f"transformers_max_layer is {top}, but the model's last layer is {depth}")
    return [LEXICAL, *map(Site, range(1, top + 1))]


def plan_readings(view: ViewSettings, encoder: Any) -> list[Reading]:
    """By point in the block, then layer, then head."""
    stack = layer_stack(view, encoder)
    top = len(stack) - 1
    if view.layers is None and view.sites == (RESIDUAL,):
        mode = view.transformers_output_mode
        sources = {"top": [Site(top)], "only": [LEXICAL], "cat": [LEXICAL, Site(top)], "mix": stack}
        return [Reading(Site(mode), tuple(sources[mode]), mixes=mode == "mix")]
    asked = range(top + 1) if view.layers == "all" else view.layers or [top]
    if beyond := [layer for layer in asked if not -top - 1 <= layer <= top]:
        limit = "the model's last layer" if top == encoder.depth else "transformers_max_layer"
        raise UserError(f"layers has {max(beyond)}, but {limit} is {top}")
    layers = sorted({layer % (top + 1) for layer in asked})
    sites = []
    for point in sorted(view.sites, key=POINTS.index):
        its_layers = [layer for layer in layers if layer or point == RESIDUAL]
        if not its_layers:
            raise UserError(f"the site {point} is in the blocks, from 1, and layers has only 0")
        for layer in its_layers:
            encoder.width(Site(layer, point))  # which refuses a site that the model lacks
            heads = range(encoder.head_count(layer)) if point == HEADS else [None]
            sites += [Site(layer, point, head) for head in heads]
    return [Reading.at(site) for site in sites]
