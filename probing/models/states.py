"""A Hugging Face model's hidden states, computed no deeper than needed."""

from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

from probing.models.inputs import Batch

# Per thread, since DataParallel's replicas share their hooks.
_capture: ContextVar[tuple[list[torch.Tensor], int] | None] = ContextVar("capture", default=None)


class _DeepEnoughError(Exception):
    pass


def library_states(backbone: nn.Module, inputs: Batch) -> list[torch.Tensor]:
    """transformers' `hidden_states`: the embedding output, then each layer's output."""
    return list(backbone(**inputs, output_hidden_states=True, return_dict=True).hidden_states)


def states_up_to(backbone: nn.Module, inputs: Batch, last: int) -> list[torch.Tensor]:
    """`library_states(...)[:last + 1]` for a backbone that `install_hooks` accepted."""
    states: list[torch.Tensor] = []
    token = _capture.set((states, last))
    try:
        top = backbone(**inputs, return_dict=True).last_hidden_state
        states.append(top)
    except _DeepEnoughError:
        pass
    finally:
        _capture.reset(token)
    return states


def install_hooks(backbone: nn.Module, inputs: Batch, expected: list[torch.Tensor]) -> bool:
    """Record each block's input, if that gives the `expected` states for this architecture."""
    depth = len(expected) - 1
    lists = (m for m in backbone.modules() if isinstance(m, nn.ModuleList) and len(m) == depth)
    hooks = [
        block.register_forward_pre_hook(_record_input, with_kwargs=True)
        for block in next(lists, ())
    ]
    states = states_up_to(backbone, inputs, depth)
    if len(states) == len(expected) and all(
        isinstance(ours, torch.Tensor) and torch.equal(ours, theirs)
        for ours, theirs in zip(states, expected, strict=True)
    ):
        return True
    for hook in hooks:
        hook.remove()
    return False


def _record_input(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if capture := _capture.get():
        states, last = capture
        states.append(args[0] if args else next(iter(kwargs.values())))
        if len(states) > last:
            raise _DeepEnoughError
