"""A model that accelerate spreads over devices, or offloads to the host or the disk.

An offloaded weight is a meta tensor, but for the moment in which its module runs. So such a model
is never moved, and its weights are read from accelerate's hooks.
"""

import atexit
import inspect
import shutil
import uuid
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from probing.errors import UserError


@dataclass(frozen=True)
class Spread:
    """How to load a model; see the settings of the same names."""

    device_map: str | dict[str, Any]
    max_memory: dict[Any, Any] | None
    offload_dir: Path

    def arguments(self) -> dict[str, Any]:
        """For `from_pretrained`."""
        options = {"device_map": self.device_map, "max_memory": self.max_memory}
        # A folder of its own, as two models' weights have the same names. It lasts as the model
        # may.
        folder = self.offload_dir / f"offloaded-{uuid.uuid4().hex}"
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return deepcopy(options) | {"offload_folder": str(folder)}


def is_spread(model: nn.Module) -> bool:
    return any("_hf_hook" in vars(module) for module in model.modules())


def move_around(module: nn.Module, device: torch.device) -> None:
    """Move all of it, but for a transformers model within that is spread."""
    if not is_spread(module):
        module.to(device)
    elif not hasattr(module, "base_model_prefix"):
        for child in module.children():
            move_around(child, device)


def hooks_of(module: nn.Module) -> list[Any]:
    hook = vars(module).get("_hf_hook")
    return list(getattr(hook, "hooks", [hook])) if hook else []


def is_accelerates(module: nn.Module, method: str) -> bool:
    """Whether a method that the module has of its own only moves tensors between devices."""
    hooks = hooks_of(module)
    if method != "forward":
        wrapper = getattr(vars(module)[method], "__code__", None)
        return wrapper is not None and "accelerate" in Path(wrapper.co_filename).parts
    plain = inspect.getattr_static(type(module), "forward").__get__(module)
    wrapper = getattr(getattr(module.forward, "func", None), "__module__", "")
    is_ours = all(type(hook).__name__ == "AlignDevicesHook" for hook in hooks)
    return (
        bool(hooks) and is_ours and wrapper == "accelerate.hooks" and module._old_forward == plain
    )


def input_device(model: nn.Module) -> torch.device:
    """Where it takes its ids."""
    for hook in (hook for module in model.modules() for hook in hooks_of(module)):
        if (device := getattr(hook, "execution_device", None)) is not None:
            return torch.device(device)
    return next(model.parameters()).device


def weights_of(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Its `state_dict`, with offloaded weights read one at a time."""
    for name, weight in model.state_dict().items():
        yield name, _offloaded(model, name).to(weight.dtype) if weight.is_meta else weight


def unfetchable(model: nn.Module) -> list[str]:
    """The meta weights that nothing would bring in."""
    meta = (name for name, weight in model.named_parameters() if weight.is_meta)
    return [name for name in meta if _holder(model, name) is None]


def sharing_weights(model: nn.Module, *also: Any, own_parameters: bool = False) -> Any:
    """A copy with modules of its own, which may be hooked or switched to evaluation. With
    `own_parameters` it may be moved too. The weights, and anything in `also`, aren't copied."""
    stores = ("weights_map", "tied_params_map")
    hooks = (hook for module in model.modules() for hook in hooks_of(module))
    kept = [*also, *(getattr(hook, key, None) for hook in hooks for key in stores)]
    shared = {id(each): each for each in kept}
    weights = list(model.parameters())
    shared |= {id(weight): _twin(weight) if own_parameters else weight for weight in weights}
    # bitsandbytes keeps a second name for each 8-bit weight, on the weight and then on its layer.
    for holder in *weights, *(vars(module).get("state") for module in model.modules()):
        if (alias := getattr(holder, "CB", None)) is not None:
            shared[id(alias)] = alias
    copy = deepcopy(model, shared)
    for weight in filter(_is_of_a_quantiser, weights if own_parameters else ()):
        # Its scales, which move with it, and its layer, which is now the copy's.
        vars(shared[id(weight)]).update(deepcopy(vars(weight), shared))
    return copy


def _twin(weight: nn.Parameter) -> Tensor:
    """Another parameter on the same memory."""
    values = weight.detach()
    if weight.is_inference():  # A model that was loaded under `torch.inference_mode`.
        place = weight.untyped_storage(), weight.storage_offset(), weight.shape, weight.stride()
        values = torch.empty(0, dtype=weight.dtype, device=weight.device).set_(*place)
    if _is_of_a_quantiser(weight):
        return Tensor._make_subclass(type(weight), values, False)
    return nn.Parameter(values, requires_grad=values.is_floating_point())


def _is_of_a_quantiser(weight: nn.Parameter) -> bool:
    return nn.Parameter in type(weight).__mro__[1:]


def _holder(model: nn.Module, name: str) -> tuple[Any, str] | None:
    """The map that has the weight, and its name there."""
    parts = name.split(".")
    for cut in reversed(range(len(parts))):
        for hook in hooks_of(model.get_submodule(".".join(parts[:cut]))):
            if getattr(hook, "weights_map", None) is not None and hook.offload:
                return hook.weights_map, ".".join(parts[cut:])
    return None


def _offloaded(model: nn.Module, name: str) -> Tensor:
    if (holder := _holder(model, name)) is None:
        raise UserError(f"the model's weight {name} is neither in memory nor offloaded; load it")
    return holder[0][holder[1]]
