"""Which vectors of a running model an edit changes, whatever the padding and the cache.

By default a decoder's first position is spared. It parks attention there, and that vector's norm is
tens to hundreds of times the others'. An edit that was fitted on ordinary vectors does it
out-of-scale harm, whatever the edit is about.
"""

import inspect
import threading
from collections.abc import Iterable, Mapping
from operator import index
from typing import Any, Literal

import torch
from torch import Tensor, nn

from probing.encoder.towers import Tap, takes
from probing.errors import UserError

Positions = Literal["all", "last"] | tuple[int, ...]
"""`last` is each text's last piece in a pass. Numbers count from a text's first piece, or if they
are negative from the end of its prompt."""

_CACHES = ("past_key_values", "cache", "cache_params", "state", "past_buckets_states")
"""What transformers' decoders call the argument that holds the pieces before these."""


def checked_positions(given: Any) -> Positions:
    """From a caller's argument."""
    if isinstance(given, str) and given in ("all", "last"):
        return "all" if given == "all" else "last"
    try:
        numbers = tuple(map(index, given if isinstance(given, Iterable) else [given]))
    except TypeError:
        numbers = ()
    if not numbers:
        raise UserError(f"`positions` is {given!r}; give 'all', 'last', or a list such as [3, -1]")
    return numbers


class EditedPositions:
    """A pre-hook for the module that is given the ids. It notes which pieces of a pass to edit."""

    def __init__(self, positions: Positions, *, spares_first: bool) -> None:
        """A first position that is asked for by its number is never spared."""
        self._positions = positions
        self._spares_first = spares_first
        # DataParallel's replicas share their hooks, and each runs in a thread of its own.
        self._by_thread: dict[int, Tensor] = {}
        self._latest: Tensor | None = None
        self._lengths: Tensor | None = None
        """Of the texts, after the latest pass. A recurrent model's cache doesn't count them."""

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
        self._latest = self._chosen(dict(zip(names, args, strict=False)) | kwargs)
        self._by_thread[threading.get_ident()] = self._latest

    def merged(self, original: Tensor, edited: Tensor) -> Tensor:
        """The edited vectors at the chosen positions, and the original ones elsewhere."""
        # A backward pass may repeat a block in a thread that has seen no ids.
        is_edited = self._by_thread.get(threading.get_ident(), self._latest)
        if is_edited is not None and original.ndim == 3 and len(original) == len(is_edited):
            # Some models fill a block of attention.
            is_edited = nn.functional.pad(is_edited, (0, original.shape[1] - is_edited.shape[1]))
        if is_edited is None or is_edited.numel() != original.shape[:-1].numel():
            raise UserError(
                f"among this model's vectors of shape {[*original.shape]}, one position can't be "
                "told from the others; to edit them all, set positions = all and "
                "edit_first_position"
            )
        is_edited = is_edited.to(original.device).reshape(*original.shape[:-1], 1)
        return torch.where(is_edited, edited, original)

    def _chosen(self, arguments: Mapping[str, Any]) -> Tensor:
        """[batch, pieces] of booleans, from the arguments of a model's pass."""
        numbers, is_real = self._numbered(arguments)
        from_end = -is_real.flip(1).cumsum(dim=1).flip(1)
        if isinstance(self._positions, tuple):
            listed = numbers.new_tensor(self._positions)
            # A lone piece after a cache is newly generated, and no part of the prompt.
            is_prompt = (numbers == 0) | (numbers.shape[1] > 1)
            from_prompts_end = torch.isin(from_end, listed) & is_prompt
            return is_real & (torch.isin(numbers, listed) | from_prompts_end)
        is_chosen = torch.ones_like(is_real)
        if self._positions == "last":
            is_chosen = is_real & (from_end == -1)
        return is_chosen & (numbers != 0) if self._spares_first else is_chosen

    def _numbered(self, arguments: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        """Each piece's place in its text, and whether it is no padding. That may be on either
        side, and a cache may hold the texts' earlier pieces."""
        pieces = arguments.get("input_ids")
        if pieces is None:
            pieces = arguments["inputs_embeds"]
        rows, length = pieces.shape[:2]
        mask: Any = arguments.get("attention_mask")
        if not _is_matrix(mask):
            mask = torch.ones(rows, length, dtype=torch.bool, device=pieces.device)
        is_real = mask.to(pieces.device) != 0
        numbers = (is_real.cumsum(dim=1) - 1)[:, -length:]
        mask_omits_the_past = is_real.shape[1] == length
        for cache in map(arguments.get, _CACHES) if mask_omits_the_past else ():
            if _holds_pieces(cache):
                numbers = numbers + self._pieces_in(cache, rows)
        # Positions tell where a mask can't: under a static cache, or with several texts in a row.
        positions: Any = arguments.get("position_ids")
        if _is_matrix(positions):
            positions = positions[:, -length:].to(pieces.device).expand_as(numbers)
            has_own_mask = _is_matrix(arguments.get("attention_mask"))
            numbers = positions.minimum(numbers) if has_own_mask else positions
        self._lengths = numbers[:, -1:] + 1
        return numbers, is_real[:, -length:]

    def _pieces_in(self, cache: Any, rows: int) -> Tensor | int:
        """For a cache that holds some."""
        if counted := _counted_pieces(cache):
            return counted
        return self._lengths if self._lengths is not None and len(self._lengths) == rows else 1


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
    return bool(length > 0) or _counted_pieces(cache) > 0


def _counted_pieces(cache: Any) -> int:
    """0 if none of its layers counts them. RecurrentGemma's first keeps its state elsewhere."""
    counting = (each for each in getattr(cache, "layers", ()) if hasattr(each, "get_seq_length"))
    return max((int(layer.get_seq_length()) for layer in counting), default=0)
