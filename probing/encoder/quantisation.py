"""Quantised checkpoints. Those that only a kernel from the Hub can run are expanded as they load,
and the others stay as they are."""

from copy import deepcopy
from typing import Any

import torch
from torch import nn

from probing.errors import UserError

_EXPANDED = {
    "fp8": "FineGrainedFP8Config",
    "mxfp8": "FineGrainedFP8Config",
    "mxfp4": "Mxfp4Config",
    "metal": "MetalConfig",
}
"""Those methods, each with transformers' class for its settings."""


def is_quantised(model: Any) -> bool:
    return _settings(model.config) is not None


def expand_on_loading(config: Any) -> bool:
    """Change a checkpoint's config to load as plain weights, if need be. Returns whether it did."""
    settings = _settings(config)
    needs_kernel = isinstance(settings, dict) and settings.get("quant_method") in _EXPANDED
    if needs_kernel:
        settings["dequantize"] = True
    return needs_kernel


def quantised_as(stored: Any, config: Any) -> Any:
    """`config`, for reading again the checkpoint whose own is `stored`. A loaded model's
    has its quantisation in a form that can't be loaded, or not at all if it was expanded."""
    expand_on_loading(stored)
    if _settings(stored) is not None:
        config = deepcopy(config)
        config.quantization_config = _settings(stored)
    return config


def retype_expanded(model: Any, dtype: torch.dtype) -> None:
    """transformers 5.17 expands MXFP4 to bf16, whatever type the model was loaded in."""
    for weight in model.parameters():
        if weight.dtype == torch.bfloat16:
            weight.data = weight.data.to(dtype)


def check_runs_without_kernels(model: Any) -> None:
    """For a model in memory, which it is too late to expand."""
    method = getattr(_settings(model.config), "quant_method", None)
    if (name := getattr(method, "value", method)) in _EXPANDED:
        raise UserError(
            f"`model` has {name} weights, which only a kernel from the Hub can run; give its name "
            f"as `model`, or load it with quantization_config={_EXPANDED[name]}(dequantize=True)"
        )


def keep_unpacked(model: nn.Module) -> None:
    """On some CPUs, bitsandbytes would rearrange its weights for a kernel from the Hub, and round
    their scales."""
    for module in model.modules():
        if vars(module).get("support_avx512bf16_for_cpu"):
            vars(module)["support_avx512bf16_for_cpu"] = False


def is_as_configured(layer: Any, config: Any) -> bool:
    """Whether it is a layer of bitsandbytes' that the config and the weights describe in full."""
    settings = _settings(config)
    kind = type(layer)
    if not (kind.__module__.startswith("bitsandbytes.") and hasattr(settings, "load_in_4bit")):
        return False
    if kind.__name__ == "Linear4bit":
        return layer.compute_dtype == settings.bnb_4bit_compute_dtype
    return kind.__name__ == "Linear8bitLt" and layer.state.threshold == settings.llm_int8_threshold


def _settings(config: Any) -> Any:
    """A dict in a config that was just read, and an object in a loaded model's."""
    stated = getattr(config, "quantization_config", None)
    return stated or getattr(config.get_text_config(decoder=True), "quantization_config", None)
