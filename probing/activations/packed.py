"""Copies of a frozen fp32 encoder that run faster on a CPU.

Three quarters of a forward pass are its linear layers. Where oneDNN is the faster library, a copy
gives them to that, with each weight packed once into oneDNN's own layout. GPT-2's GELU, which
transformers spells out in eight operations, becomes one.

A copy has modules of its own, so a thread can run it whatever state they keep, and the encoder is
left as it was. The weights are shared. oneDNN's operators are private to torch, so a copy is used
only if its vectors for a trial batch are the encoder's.

Fusing the activation into the product, one product for query, key and value, and attention by
batched products each gained under 3% of a pass, and aren't done.
"""

import logging
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import nn

from probing.core.site import Site
from probing.devices.cpu import onednn_linear, prefers_onednn
from probing.encoder.alterations import process_wide_patches
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Batch

logger = logging.getLogger(__name__)

_TOLERANCE = 1e-5
"""Of the norm of a layer's vectors."""
_FEWEST_WEIGHTS = 2**20
"""In a smaller model's linear layers, the time goes to Python."""
_PACKED_BYTES = 2 * 2**30
"""The most memory for packed weights. oneDNN reads the others where they are, a tenth slower."""
_USUAL_ROWS = 384


def suits(encoder: Encoder) -> bool:
    """Whether copies are faster on this CPU, and safe in threads."""
    linear = sum(layer.weight.numel() for layer in _linear_layers(encoder.backbone))
    modules = (m for m in encoder.backbone.modules() if not isinstance(m, nn.Embedding))
    weights = [weight for module in modules for weight in module.parameters(recurse=False)]
    return (
        torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and all(weight.dtype == torch.float32 for weight in weights)
        # A mixture's experts aren't linear layers, and each sees too few pieces of a small batch.
        and linear >= max(_FEWEST_WEIGHTS, sum(weight.numel() for weight in weights) / 2)
        # Some of the others, such as Reformer, seed and draw from the process's random generator.
        and encoder.batching.together == "all"
        and not _runs_users_code(encoder)
    )


@torch.no_grad()
def copies(encoder: Encoder, count: int, trial: Batch, sites: Sequence[Site]) -> list[Encoder]:
    """That many; or none, if a copy's `layers` for the `trial` aren't the encoder's."""
    expected, mask = encoder(trial, sites), trial["attention_mask"]
    try:
        first = encoder.copy()
        replace_kernels(first.backbone)
        for key, found in first(trial, sites).items():
            own = expected[key][mask]
            if not (found[mask] - own).norm() <= _TOLERANCE * own.norm():
                raise ArithmeticError(f"its {key} differs")
        return [first, *(first.copy() for _ in range(count - 1))]
    except Exception as error:  # another version of a private operator may fail in any way
        logger.info("the encoder runs plainly, as its faster copy failed a trial: %s", error)
        return []


def _runs_users_code(encoder: Encoder) -> bool:
    """Such code may keep state, or reach the encoder's own modules and not a copy's."""
    modules = list(encoder.modules())
    hooks = [h for m in modules for h in (m._forward_pre_hooks | m._forward_hooks).values()]
    homes = (getattr(getattr(hook, "func", hook), "__module__", None) or "" for hook in hooks)
    return bool(
        encoder.alterations.code
        or process_wide_patches(encoder.model)
        or any("forward" in vars(module) for module in modules)
        or not all(home.startswith(("transformers.", "probing.encoder.")) for home in homes)
    )


def _linear_layers(model: nn.Module) -> list[Any]:
    """Without subclasses, which may compute something else, or layers that were left unloaded."""
    import transformers

    layers = (m for m in model.modules() if type(m) in (nn.Linear, transformers.Conv1D))
    return [layer for layer in layers if layer.weight is not None]


def replace_kernels(model: nn.Module) -> None:
    """In place, so only on a copy."""
    import transformers
    from transformers.activations import NewGELUActivation

    for module in model.modules():
        if type(module) is NewGELUActivation:
            module.forward = partial(nn.functional.gelu, approximate="tanh")
    if prefers_onednn():
        room = _PACKED_BYTES
        for layer in _linear_layers(model):
            weight = layer.weight.detach()
            room -= weight.nbytes
            layer.forward = _product(
                weight.T if type(layer) is transformers.Conv1D else weight,
                layer.bias,
                pack=room >= 0,
            )


def _product(
    weight: torch.Tensor, bias: torch.Tensor | None, *, pack: bool
) -> Callable[[torch.Tensor], torch.Tensor]:
    """`F.linear` by oneDNN. It packs when first called, so layers above the last one read don't."""

    @cache
    def prepared() -> torch.Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS) if pack else weight

    def forward(vectors: torch.Tensor) -> torch.Tensor:
        # An expert may be chosen by no piece, and oneDNN's operator has no gradient.
        if not vectors.numel() or vectors.requires_grad:
            return nn.functional.linear(vectors, weight, bias)
        return onednn_linear(vectors, prepared(), bias)

    return forward
