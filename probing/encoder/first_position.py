"""Which vectors of a running decoder are at a text's first position.

A decoder parks attention there, and that vector's norm is tens to hundreds of times the others'.
An edit that was fitted on ordinary vectors does it out-of-scale harm, whatever the edit is about.
"""

import inspect
import threading
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from probing.encoder.towers import Tap, takes
from probing.errors import UserError

_CACHES = ("past_key_values", "cache", "cache_params", "state", "past_buckets_states")
"""What transformers' decoders call the argument that holds the pieces before these."""


class FirstPositions:
    """A pre-hook for the module that is given the ids. It notes where the texts of a pass begin."""

    def __init__(self) -> None:
        # DataParallel's replicas share their hooks, and each runs in a thread of its own.
        self._by_thread: dict[int, Tensor] = {}
        self._latest: Tensor | None = None

    def watch(self, body: nn.Module, tap: Tap) -> Any:
        """Hook the innermost model around the tap, since a head may call that one directly, as
        OPT's does. Returns the hook's handle."""
        names = tap.module.split(".")
        around = [body.get_submodule(".".join(names[:depth])) for depth in range(len(names))]
        models = [module for module in around if hasattr(module, "base_model_prefix")]
        readers = [model for model in models if takes(model, "input_ids")] or [body]
        return readers[-1].register_forward_pre_hook(self, with_kwargs=True)

    def __call__(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        names = inspect.signature(module.forward).parameters if args else ()
        self._latest = _first_positions(dict(zip(names, args, strict=False)) | kwargs)
        self._by_thread[threading.get_ident()] = self._latest

    def kept(self, original: Tensor, edited: Tensor) -> Tensor:
        """The edited vectors, with the original ones at the first positions."""
        # A backward pass may repeat a block in a thread that has seen no ids.
        is_first = self._by_thread.get(threading.get_ident(), self._latest)
        if is_first is not None and original.ndim == 3 and len(original) == len(is_first):
            padding = (
                original.shape[1] - is_first.shape[1]
            )  # Some models fill a block of attention.
            is_first = nn.functional.pad(is_first, (0, padding))
        if is_first is None or is_first.numel() != original.shape[:-1].numel():
            raise UserError(
                f"among this model's vectors of shape {[*original.shape]}, a text's first position "
                "can't be told from the others; to edit it too, set edit_first_position"
            )
        is_first = is_first.to(original.device).reshape(*original.shape[:-1], 1)
        return torch.where(is_first, original, edited)


def _first_positions(arguments: Mapping[str, Any]) -> Tensor:
    """[batch, pieces] of booleans, from the arguments of a model's pass. Padding may be on either
    side, and a cache may hold the texts' earlier pieces."""
    pieces = arguments.get("input_ids")
    if pieces is None:
        pieces = arguments["inputs_embeds"]
    rows, length = pieces.shape[:2]
    mask: Any = arguments.get("attention_mask")
    if not _is_matrix(mask):
        mask = torch.ones(rows, length, dtype=torch.bool, device=pieces.device)
    is_real = mask.to(pieces.device) != 0
    is_first = (is_real & (is_real.cumsum(dim=1) == 1))[:, -length:]
    mask_omits_the_past = is_real.shape[1] == length
    if mask_omits_the_past and any(_holds_pieces(arguments.get(name)) for name in _CACHES):
        is_first = torch.zeros_like(is_first)
    # Positions tell where a mask can't: under a static cache, or with several texts in a row.
    positions: Any = arguments.get("position_ids")
    if _is_matrix(positions):
        is_first = is_first | (positions[:, -length:].to(pieces.device) == 0)
    return is_first


def _is_matrix(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 2


def _holds_pieces(cache: Any) -> bool:
    """`generate` gives the first pass an empty cache, or none."""
    if not hasattr(cache, "get_seq_length"):
        return cache is not None
    try:
        length = cache.get_seq_length()
    except ValueError:  # In earlier transformers, a recurrent model's cache has no length.
        return bool(cache.has_previous_state())
    if length is None:  # Reformer's counts no pieces, and has no layers until it holds some.
        return len(cache) > 0
    # That length is the first layer's. RecurrentGemma's keeps its state outside the cache.
    counting = (each for each in getattr(cache, "layers", ()) if hasattr(each, "get_seq_length"))
    return bool(length > 0) or any(layer.get_seq_length() > 0 for layer in counting)
