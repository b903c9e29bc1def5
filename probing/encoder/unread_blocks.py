"""Loading a large decoder without the blocks that a run won't read.

Weights that keep their stored type are mapped from their file, and take no memory unless they run.
Weights that change it, as from bf16 to fp32, are all copied. So then the upper blocks are left in
the file, and accelerate reads them one at a time while the whole model is examined and hashed.
"""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from probing.core.site import Site
from probing.encoder.checkpoint import empty_body
from probing.encoder.encoder import Encoder
from probing.encoder.library import explained, quiet
from probing.encoder.loading import is_large, load_encoder, weight_dtype
from probing.encoder.lower_blocks import blocks_needed, lower_blocks
from probing.encoder.settings import EncoderSettings
from probing.encoder.sites import blocks_of
from probing.encoder.spread import Spread, hooks_of
from probing.encoder.towers import is_composite
from probing.errors import UserError

logger = logging.getLogger(__name__)

_SAFETENSORS = "model.safetensors", "model.safetensors.index.json"


def load_offloaded(
    settings: EncoderSettings,
    precision: str,
    device: torch.device,
    sites: Collection[Site],
    folder: Path,
) -> Encoder | None:
    """The whole encoder, with its blocks above those sites left in their file; or None, if that
    would save nothing. `folder` gets any weights that transformers has to rearrange."""
    import transformers

    name, revision = settings.input_module, settings.revision
    try:
        with quiet(), explained("input_module", name):
            config = transformers.AutoConfig.from_pretrained(
                name, revision=revision, trust_remote_code=False
            )
            device_map = _device_map(config, precision, device, blocks_needed(sites))
            has_file = transformers.utils.has_file
            if not device_map or not any(has_file(name, f, revision) for f in _SAFETENSORS):
                return None
        with _without_accelerates_warning():
            return load_encoder(settings, precision, device, 0, Spread(device_map, None, folder))
    except UserError as error:  # The usual way loads it, or says what is wrong.
        logger.debug("the upper blocks can't be left in their file: %s", error)
        return None


def without_offloaded(offloaded: Encoder, sites: Collection[Site]) -> Encoder | None:
    """Its `lower_blocks`, as a plain encoder that can be moved."""
    from accelerate.hooks import remove_hook_from_module

    for site in sites:
        offloaded.width(site)  # while all its blocks can run
    plain = offloaded.copy()
    for module in filter(hooks_of, plain.modules()):
        remove_hook_from_module(module)
        del module.forward  # which accelerate leaves bound to this copy
    vars(plain.model).pop("hf_device_map", None)
    return lower_blocks(plain, sites)


def _device_map(config: Any, precision: str, device: torch.device, kept: int) -> dict[str, str]:
    """Empty, unless the model is a large, plain decoder whose weights change their type."""
    is_decoder = any(name.endswith("ForCausalLM") for name in config.architectures or ())
    if not is_decoder or is_composite(config) or hasattr(config, "quantization_config"):
        return {}
    body = empty_body(config)
    upper = blocks_of(body, config.num_hidden_layers)[kept:]
    if not upper or not is_large(body.num_parameters()):
        return {}
    dtype = weight_dtype(config, precision, device)
    if dtype == config.dtype or not _is_plainly_stored(body, dtype):
        return {}
    return dict(_places(body, "", set(upper)))


def _is_plainly_stored(body: Any, dtype: torch.dtype) -> bool:
    """Whether each weight is just the file's, in that type."""
    # transformers joins a mixture's experts as it loads them, and would write them all to the disk.
    has_experts = any("expert" in name for name, _ in body.named_parameters())
    is_rescaled = hasattr(body, "layers_are_rescaled")  # RWKV divides its weights as it runs
    keeps_some_wide = body._keep_in_fp32_modules or body._keep_in_fp32_modules_strict
    return not (has_experts or is_rescaled or (keeps_some_wide and dtype != torch.float32))


def _places(module: nn.Module, prefix: str, upper: set[nn.Module]) -> Iterator[tuple[str, str]]:
    for name, _ in *module.named_parameters(recurse=False), *module.named_buffers(recurse=False):
        yield prefix + name, "cpu"
    for name, child in module.named_children():
        if child in upper:
            yield prefix + name, "disk"
        elif upper.isdisjoint(child.modules()):
            yield prefix + name, "cpu"
        else:
            yield from _places(child, f"{prefix}{name}.", upper)


@contextmanager
def _without_accelerates_warning() -> Iterator[None]:
    """It tells of offloaded weights, which the user didn't ask for and won't wait for."""
    its_logger = logging.getLogger("accelerate.big_modeling")
    level = its_logger.level
    its_logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        its_logger.setLevel(level)
