"""The sites inside a block, found by watching one pass, so no list of models is needed.

A block qualifies if it has one attention module, whose last linear map is its output map; and,
beside that, a feed-forward of two or three linear maps. Anything else is refused.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from probing.core.site import HEADS, Site
from probing.encoder.inputs import Batch
from probing.encoder.sites import blocks_of, library_states
from probing.encoder.towers import Tap

# Per thread, since DataParallel's replicas share their hooks.
_recorded: ContextVar[dict[str, Any] | None] = ContextVar("recorded", default=None)


class _Call(NamedTuple):
    module: nn.Module
    given: Tensor
    output: Tensor


class _UnclearError(Exception):
    pass


@torch.no_grad()
def find_taps(backbone: nn.Module, inputs: Batch, widths: list[int]) -> dict[str, Tap | str]:
    """By each site's name: its tap, or why it has none. `widths` are the layers', from 0."""
    blocks = blocks_of(backbone, len(widths) - 1)
    names = {module: name for name, module in backbone.named_modules()}
    calls: dict[nn.Module, list[_Call]] = {block: [] for block in blocks}

    def note(block: nn.Module, module: nn.Module, args: Any, output: Tensor) -> None:
        calls[block].append(_Call(module, args[0], output))

    with ExitStack() as hooks:
        for block in calls:
            for linear in _linear_maps(block):
                hooks.enter_context(linear.register_forward_hook(partial(note, block)))
        library_states(backbone, inputs)
    found: dict[str, Tap | str] = {}
    for layer, width in enumerate(widths[1:], 1):
        for find, (inner, outer) in (
            (_output_map, (HEADS, "attention")),
            (_last_map, ("mlp_hidden", "mlp")),
        ):
            try:
                if len(calls) != len(widths) - 1:
                    raise _UnclearError("its blocks aren't a list of separate modules")
                call = find(blocks[layer - 1], calls[blocks[layer - 1]])
                _check(call, calls[blocks[layer - 1]], inputs, width)
                taps: list[Tap | str] = [
                    Tap(names[call.module], True, call.given.shape[-1]),
                    Tap(names[call.module], False, width),
                ]
            except _UnclearError as error:
                taps = [str(error)] * 2
            found[Site(layer, inner).name], found[Site(layer, outer).name] = taps
    return found


def install(backbone: nn.Module, taps: dict[str, Tap | str]) -> None:
    for name, tap in taps.items():
        if isinstance(tap, Tap):
            hook = partial(_record, name, tap.is_input)
            backbone.get_submodule(tap.module).register_forward_hook(hook)


@contextmanager
def recording(sites: Iterable[Site], inputs: Batch) -> Iterator[dict[str, Tensor]]:
    """After a pass within this, what it yields has [batch, pieces, width] for each of those sites,
    by its name. Their taps must have been given to `install`."""
    recorded: dict[str, Any] = {site.name: None for site in sites}
    token = _recorded.set(recorded)
    try:
        yield recorded
    finally:
        _recorded.reset(token)
    rows, length = inputs["input_ids"].shape
    for name, vectors in recorded.items():  # some models flatten the pieces, or pad them
        recorded[name] = vectors.reshape(rows, -1, vectors.shape[-1])[:, :length]


def _record(name: str, is_input: bool, _: nn.Module, args: Any, output: Tensor) -> None:
    if (recorded := _recorded.get()) and name in recorded:
        if recorded[name] is not None:
            raise RuntimeError("a sublayer ran twice in one pass, as with a chunked feed-forward")
        recorded[name] = (args[0] if is_input else output).clone()  # the model may add in place


def _linear_maps(module: nn.Module) -> Iterator[nn.Module]:
    """An adapter's wrapper counts as one map, with all that it holds."""
    import transformers

    if isinstance(module, nn.Linear | transformers.Conv1D) or hasattr(module, "base_layer"):
        yield module
    else:
        yield from (each for child in module.children() for each in _linear_maps(child))


def _attentions(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        name = type(child).__name__.lower()
        if ("attention" in name or "attn" in name) and any(_linear_maps(child)):
            yield child
        else:
            yield from _attentions(child)


def _attention(block: nn.Module, calls: list[_Call]) -> set[nn.Module]:
    """All the modules of the one that ran."""
    ran = {call.module for call in calls}
    found = [parts for each in _attentions(block) if ran & (parts := set(each.modules()))]
    if len(found) != 1:
        raise _UnclearError(f"a block has {len(found)} attention modules with linear maps")
    return found[0]


def _output_map(block: nn.Module, calls: list[_Call]) -> _Call:
    import transformers

    inside = _attention(block, calls)
    if any("Conv" in type(m).__name__ and type(m) is not transformers.Conv1D for m in inside):
        raise _UnclearError("its attention is mixed with a convolution")
    own = [call for call in calls if call.module in inside]
    if len(own) < 2 or any(torch.equal(own[-1].given, call.given) for call in own[:-1]):
        raise _UnclearError("its attention ends in no linear map")
    return own[-1]


def _last_map(block: nn.Module, calls: list[_Call]) -> _Call:
    inside = _attention(block, calls)
    maps = {part for each in _linear_maps(block) for part in each.modules()}
    others = (m for m in block.modules() if m not in inside and m not in maps)
    own = [call for call in calls if call.module not in inside]
    if any(weight.ndim > 1 for m in others for weight in m.parameters(recurse=False)):
        raise _UnclearError("its feed-forward is more than linear maps, as a mixture of experts is")
    if len(own) not in (2, 3) or any("expert" in name for name, _ in block.named_modules()):
        raise _UnclearError(f"a block has {len(own)} linear maps beside attention, or experts")
    hidden = own[-1].given.shape[-1]
    if any(call.output.shape[-1] not in (hidden, 2 * hidden) for call in own[:-1]):
        raise _UnclearError("the linear maps beside attention don't make one feed-forward")
    return own[-1]


def _check(call: _Call, calls: list[_Call], inputs: Batch, width: int) -> None:
    rows, length = inputs["input_ids"].shape
    *leading, last = call.output.shape
    is_padded = len(leading) == 2 and leading[0] == rows and leading[1] >= length
    if last != width or not (is_padded or leading == [rows * length]):
        raise _UnclearError(f"a sublayer's last linear map gives the shape {[*call.output.shape]}")
    if sum(each.module is call.module for each in calls) > 1:
        raise _UnclearError("a sublayer's last linear map runs more than once")
