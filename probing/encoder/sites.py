"""An encoder's layers, computed no deeper than needed."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn

from probing.encoder.inputs import Batch
from probing.encoder.towers import is_composite, leading, text_model

_RECORDED_DEPTH = "_probing_recorded_depth"
"""An attribute of a backbone whose layers must be recorded by hooks: its number of blocks."""
# Per thread, since DataParallel's replicas share their hooks.
_capture: ContextVar[tuple[list[torch.Tensor], int] | None] = ContextVar("capture", default=None)


class _DeepEnoughError(Exception):
    pass


def library_states(backbone: nn.Module, inputs: Batch) -> list[torch.Tensor]:
    """The embedding output, then each layer's output. Those are transformers' `hidden_states`,
    but for a backbone that `number_from_embeddings` accepted."""
    if (depth := getattr(backbone, _RECORDED_DEPTH, None)) is not None:
        return states_up_to(backbone, inputs, depth)
    output = backbone(**inputs, output_hidden_states=True, return_dict=True)
    return _unpadded(output.hidden_states, inputs)


def states_up_to(backbone: nn.Module, inputs: Batch, last: int) -> list[torch.Tensor]:
    """`library_states(...)[:last + 1]` for a backbone that `install_hooks` accepted."""
    states: list[torch.Tensor] = []
    token = _capture.set((states, last))
    try:
        states.append(backbone(**inputs, return_dict=True).get("last_hidden_state"))
    except _DeepEnoughError:
        pass
    finally:
        _capture.reset(token)
    return _unpadded(states, inputs)


def install_hooks(backbone: nn.Module, inputs: Batch, expected: list[torch.Tensor]) -> bool:
    """Record each block's input, if that gives the `expected` states for this architecture."""
    depth = len(expected) - 1
    hooks = [
        block.register_forward_pre_hook(_record_input, with_kwargs=True)
        for block in blocks_of(backbone, depth)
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


def starts_after_a_block(backbone: nn.Module, inputs: Batch, expected: list[torch.Tensor]) -> bool:
    """Whether the first of the `expected` states is the first block's output, as in Mamba."""
    outputs = []
    for first in blocks_of(backbone, len(expected) - 1)[:1]:
        with first.register_forward_hook(lambda _, __, output: outputs.append(leading(output))):
            library_states(backbone, inputs)
    return any(isinstance(o, torch.Tensor) and torch.equal(o, expected[0]) for o in outputs)


def number_from_embeddings(backbone: nn.Module, inputs: Batch, listed: list[torch.Tensor]) -> bool:
    """For a backbone whose `listed` states are each block's output and then the final norm's: make
    layer l the output of block l, as in any other model. Returns whether that could be done."""
    depth = len(listed) - 1
    first_block = blocks_of(backbone, depth)[0]
    with first_block.register_forward_pre_hook(_record_input, with_kwargs=True):
        (embeddings,) = states_up_to(backbone, inputs, 0)
    if not install_hooks(backbone, inputs, [embeddings, *listed[:-2], listed[-1]]):
        return False
    setattr(backbone, _RECORDED_DEPTH, depth)
    return True


def number_as_transformers(backbone: nn.Module) -> None:
    """Undo `number_from_embeddings`."""
    delattr(backbone, _RECORDED_DEPTH)


def blocks_of(backbone: nn.Module, depth: int) -> list[nn.Module]:
    if hasattr(backbone, "config") and is_composite(backbone.config):
        # A tower for images or sound may have as many.
        backbone = backbone.get_submodule(text_model(backbone))
    lists = (m for m in backbone.modules() if isinstance(m, nn.ModuleList) and len(m) == depth)
    return list(next(lists, ()))


def _unpadded(states: Sequence[Any], inputs: Batch) -> list[torch.Tensor]:
    """Without the padding that some models add on the right, to fill a block of attention."""
    rows, length = inputs["input_ids"].shape
    return [
        each[:, :length] if getattr(each, "ndim", 0) == 3 and len(each) == rows else each
        for each in map(leading, states)
    ]


def _record_input(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if capture := _capture.get():
        states, last = capture
        states.append(args[0] if args else next(iter(kwargs.values())))
        if len(states) > last:
            raise _DeepEnoughError
