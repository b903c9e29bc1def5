"""Hooks that edit a site's vectors as a model runs, and finding the module to hook for a layer."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from probing.core.edit import AffineEdit
from probing.core.site import Site
from probing.encoder.inputs import Batch
from probing.encoder.positions import EditedPositions, Positions
from probing.encoder.recorders import recording_last
from probing.encoder.sites import blocks_of, library_states
from probing.encoder.towers import Tap, leading
from probing.errors import UserError

Change = Callable[[Tensor], Tensor]


@contextmanager
def hook(
    body: nn.Module,
    tap: Tap,
    change: Change,
    *,
    spares_first: bool = False,
    positions: Positions = "all",
) -> Iterator[None]:
    """While in use, change the vectors that pass the tap: at those positions, perhaps but for each
    text's first. The change follows any that are there, and the recorded layers show it."""
    module = body.get_submodule(tap.module)
    change = partial(_change_if_it_fits, tap, change)
    with ExitStack() as stack:
        if spares_first or positions != "all":
            edited = EditedPositions(positions, spares_first=spares_first)
            stack.enter_context(edited.watch(body, tap))
            change = partial(_change_at, edited, change)
        if tap.is_input:
            edit = partial(_edit_input, change)
            stack.enter_context(module.register_forward_pre_hook(edit, with_kwargs=True))
        else:
            stack.enter_context(module.register_forward_hook(partial(_edit_output, change)))
        stack.enter_context(recording_last(module))
        yield


def _change_at(positions: EditedPositions, change: Change, vectors: Tensor) -> Tensor:
    return positions.merged(vectors, change(vectors))


def _change_if_it_fits(tap: Tap, change: Change, vectors: Tensor) -> Tensor:
    if vectors.shape[-1] != tap.width:
        raise UserError(
            f"this was fitted on vectors of width {tap.width}, and the model's have "
            f"{vectors.shape[-1]}; give the run's model"
        )
    return change(vectors)


def _edit_input(change: Change, _: nn.Module, args: Any, kwargs: Any) -> Any:
    if args:
        return (change(args[0]), *args[1:]), kwargs
    name = _input_name(kwargs)
    return args, kwargs | {name: change(kwargs[name])}


def _input_name(kwargs: Any) -> str:
    """Reformer's blocks are given another stream before the layer's vectors."""
    return "hidden_states" if "hidden_states" in kwargs else next(iter(kwargs))


def _edit_output(change: Change, _: nn.Module, __: Any, output: Any) -> Any:
    edited = change(leading(output))
    if not isinstance(output, tuple | list):
        return edited
    make = getattr(output, "_make", type(output))  # A named tuple has a maker of its own.
    return make([edited, *output[1:]])


@torch.no_grad()
def residual_tap(backbone: nn.Module, inputs: Batch, layer: int) -> Tap | None:
    """Where an edit moves that layer's vectors, and all above, by exactly what it adds. For the
    last layer that is after any final norm. None if a trial shows no such place."""
    outputs: dict[nn.Module, list[Any]] = {}

    def note(module: nn.Module, _: Any, output: Any) -> None:
        outputs.setdefault(module, []).append(leading(output))

    with ExitStack() as hooks:
        for module in backbone.modules():
            hooks.enter_context(module.register_forward_hook(note))
        states = library_states(backbone, inputs)
    state = states[layer].float()
    width = state.shape[-1]
    blocks = blocks_of(backbone, len(states) - 1)
    names = {module: name for name, module in backbone.named_modules()}
    # The outermost first: a block, and not the norm or the dropout that it ends with.
    giving = [m for m, each in outputs.items() if len(each) == 1 and _is(each[0], states[layer])]
    # A block's output may be several streams side by side, which a last step mixes into one.
    below = [m for m in blocks[max(layer - 1, 0) :][:1] if _has_width(outputs.get(m, []), width)]
    taps = [Tap(names[m], False, width) for m in [*below, *giving[::-1]]]
    # XLM has no blocks. Its list is of attention modules, and the layer also passes beside those.
    if layer == 0 and blocks and _gives_layer_1(outputs.get(blocks[0], []), states):
        taps.insert(0, Tap(names[blocks[0]], True, width))
    shift = torch.linspace(-1, 1, width) * float(state.std())
    for tap in taps:
        with hook(backbone, tap, AffineEdit.steering(Site(layer), shift)):
            moved = [each.float() for each in library_states(backbone, inputs)]
        error = (moved[layer] - state).cpu() - shift
        is_exact = bool(error.norm(dim=-1).max() < 0.05 * shift.norm())
        # A model that lists its layers by itself has listed layer 0 before its first block runs.
        is_unlisted = tap.is_input and torch.equal(moved[0], state)
        goes_on = layer == len(states) - 1 or not torch.equal(moved[-1], states[-1].float())
        if goes_on and (is_exact or (is_unlisted and _is_input(blocks[0], backbone, inputs))):
            return tap
    return None


def _is(output: Any, state: Tensor) -> bool:
    return isinstance(output, Tensor) and torch.equal(output.to(state.device), state)


def _has_width(outputs: list[Any], width: int) -> bool:
    return any(isinstance(each, Tensor) and each.shape[-1] == width for each in outputs)


def _gives_layer_1(outputs: list[Any], states: list[Tensor]) -> bool:
    """Of a model's only block this can't be told, as a final norm may follow it."""
    if len(states) == 2:
        return True
    length = states[1].shape[1]
    rows = (each for each in outputs if isinstance(each, Tensor) and each.ndim == 3)
    return any(_is(e[:, :length], states[1]) or _is(e.transpose(0, 1), states[1]) for e in rows)


def _is_input(block: nn.Module, backbone: nn.Module, inputs: Batch) -> bool:
    given = []

    def note(_: nn.Module, args: Any, kwargs: Any) -> None:
        given.append(args[0] if args else kwargs[_input_name(kwargs)])

    with block.register_forward_pre_hook(note, with_kwargs=True):
        first = library_states(backbone, inputs)[0]
    return _is(given[0], first) or _is(given[0].transpose(0, 1), first)
