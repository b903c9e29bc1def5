"""What decides a model's vectors beside its weights: its attention, and how products are taken."""

from typing import Any

import torch

EQUAL_ATTENTION = ("sdpa", "eager")
"""These give the same vectors to within rounding, but for a soft cap."""


def has_soft_cap(model: Any) -> bool:
    """Whether it bounds its attention's logits, as Gemma 2 does."""
    return any(getattr(module, "attn_logit_softcapping", None) for module in model.modules())


def keep_soft_cap(model: Any) -> None:
    """SDPA, transformers' default, leaves the cap out, so such a model gets eager attention."""
    if has_soft_cap(model) and model.config._attn_implementation == "sdpa":
        model.set_attn_implementation("eager")


def coarse_products(device: torch.device) -> str | None:
    """`tf32` or `bf16`, if the process lets torch multiply fp32 matrices so on that device, as
    `torch.set_float32_matmul_precision` does."""
    libraries: dict[str, Any] = {"cuda": torch.backends.cuda, "cpu": torch.backends.mkldnn}
    if device.type not in libraries:
        return None
    allowed = libraries[device.type].matmul.fp32_precision
    return allowed if allowed in ("tf32", "bf16") else None


def rotary_switches(config: Any) -> tuple[int, ...]:
    """The lengths beyond which a pass takes other rotary frequencies for all of its texts, as in
    Phi-3.5. Dynamic scaling has none, as it starts beyond the length of a window."""
    stated = getattr(config, "rope_parameters", None) or {}
    by_layer_type = [each for each in stated.values() if isinstance(each, dict)]
    lengths = {
        rope["original_max_position_embeddings"]
        for rope in by_layer_type or [stated]
        if rope.get("rope_type") == "longrope" or "long_mscale" in rope
    }
    return tuple(sorted(lengths))
