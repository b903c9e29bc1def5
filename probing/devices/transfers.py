"""Copying a GPU's results to the host while it computes the next ones."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor


def fetch(tensor: Tensor) -> Callable[[], Tensor]:
    """Begin to copy a GPU's tensor, which nothing may write to afterwards. What this returns waits
    for the copy, and gives it."""
    if tensor.is_mps:  # Apple's GPU has one stream.
        return tensor.cpu
    host = _pinned_like(tensor)
    with torch.cuda.device(tensor.device):
        copying = _copying_stream(tensor.device)
        copying.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(copying):
            host.copy_(tensor, non_blocking=True)
        # Or its memory, once freed, could go to the next batch while it is still being read.
        tensor.record_stream(copying)
        done = copying.record_event()

    def wait() -> Tensor:
        done.synchronize()
        return host

    return wait


def _pinned_like(tensor: Tensor) -> Tensor:
    """A copy into memory that can be paged out would make the host wait."""
    return torch.empty_like(tensor, device="cpu", pin_memory=True)


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    """On the stream that computes, a copy would hold up all that follows it."""
    return torch.cuda.Stream(device)
