"""torch's switches for a whole process or thread, as our work needs them, whatever a caller set."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from probing.devices.memory import explaining_memory


@contextmanager
def own_modes() -> Iterator[None]:
    """For all that runs a model or trains a probe. The caller's switches are put back after it."""
    with ExitStack() as stack:
        # A notebook may have turned gradients off, or be inside `torch.autocast`.
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        stack.enter_context(_exact_convolutions())
        stack.enter_context(_fused_attention())
        stack.enter_context(explaining_memory())
        yield


@contextmanager
def _exact_convolutions() -> Iterator[None]:
    """Unlike its matrix products, torch's fp32 convolutions on CUDA are in TF32 by default."""
    cudnn: Any = torch.backends.cudnn
    operations = (cudnn.conv, cudnn.rnn)
    before = [operation.fp32_precision for operation in operations]
    # The older switch is set too, since reading it raises if it disagrees with the newer ones.
    cudnn.allow_tf32 = False
    for operation in operations:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = before[0] == "tf32"
        for operation, precision in zip(operations, before, strict=True):
            operation.fp32_precision = precision


@contextmanager
def _fused_attention() -> Iterator[None]:
    """Give each query head its own keys and values, where sharing them would unfuse attention.

    For a batch without padding, transformers leaves grouped queries to torch. On CUDA only flash
    attention takes those. Without it, torch holds a score for every pair of pieces: 32 heads and
    16,384 pieces take 32 GiB.
    """
    functional: Any = torch.nn.functional
    attend = functional.scaled_dot_product_attention

    @wraps(attend)
    def attend_fused(query: Tensor, key: Tensor, value: Tensor, *args: Any, **options: Any) -> Any:
        if options.get("enable_gqa") and _lacks_flash(query):
            key = key.repeat_interleave(query.shape[-3] // key.shape[-3], dim=-3)
            value = value.repeat_interleave(query.shape[-3] // value.shape[-3], dim=-3)
            options["enable_gqa"] = False
        return attend(query, key, value, *args, **options)

    functional.scaled_dot_product_attention = attend_fused
    try:
        yield
    finally:
        functional.scaled_dot_product_attention = attend


def _lacks_flash(query: Tensor) -> bool:
    """CUDA's flash attention needs half precision, and a card no older than the A100."""
    if not query.is_cuda:
        return False
    is_half = query.dtype.itemsize == 2 or torch.is_autocast_enabled("cuda")
    return not is_half or torch.cuda.get_device_capability(query.device) < (8, 0)
