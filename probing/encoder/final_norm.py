"""The norm that many models apply after their last block, found by watching one pass."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from probing.encoder.inputs import Batch
from probing.encoder.sites import library_states
from probing.encoder.towers import Tap


@torch.no_grad()
def final_norm_tap(backbone: nn.Module, inputs: Batch) -> Tap | None:
    """Where the last block's vectors enter that norm. None if there is no such norm, as in BERT,
    whose norms are inside its blocks; or if the last layer is listed before it anyway."""
    rows, length = inputs["input_ids"].shape
    after_the_blocks: list[tuple[str, Tensor]] = []

    def note(name: str, module: nn.Module, args: tuple[Any, ...], _: Any) -> None:
        if any(part.isdigit() for part in name.split(".")):  # It is in a list of blocks.
            after_the_blocks.clear()
        elif "norm" in type(module).__name__.lower() and args:
            vectors = args[0]
            # Some models pad their rows, to fill a block of attention.
            if vectors.ndim == 3 and len(vectors) == rows and vectors.shape[1] >= length:
                after_the_blocks.append((name, vectors[:, :length].clone()))

    with ExitStack() as hooks:
        for name, module in backbone.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(note, name)))
        last_layer = library_states(backbone, inputs)[-1]
    if not after_the_blocks:
        return None
    name, vectors = after_the_blocks[0]
    if torch.equal(vectors.to(last_layer.device), last_layer):
        return None
    return Tap(name, True, vectors.shape[-1])
