"""How a model differs from the one that transformers builds from its config and its weights.

Adapters, replaced modules and edited attributes are described, and become part of the encoder's
fingerprint. Hooks and patches are code, and no description or trial tells what code computes.
"""

import inspect
import sys
import sysconfig
import uuid
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as torch_modules

from probing.encoder.hub_kernels import kernel_functions
from probing.encoder.quantisation import is_as_configured
from probing.encoder.spread import is_accelerates
from probing.files.hashing import digest

_SPECS = find_spec("torch"), find_spec("transformers")
_LIBRARIES = {"torch", "transformers", "peft", "builtins"}
"""Packages whose modules compute only what their class, attributes and weights say."""
INSTALLED = (
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
    *(str(Path(spec.origin or "").parents[1]) for spec in _SPECS if spec),
    "<frozen",
)
_BOOKKEEPING = {
    *vars(nn.Module()),
    *("name_or_path", "gradient_checkpointing", "all_tied_weights_keys", "warnings_issued"),
    *("layers_are_rescaled", "recurrent_states", "conv1d_state"),  # set as RWKV and Griffin run
    "rope_deltas",  # which Qwen's multimodal models keep for the next step of `generate`
    *("_hf_hook", "_old_forward", "hf_device_map"),  # accelerate's
}


@dataclass
class Alterations:
    described: list[Any] = field(default_factory=list)
    """JSON values that determine the differences fully."""
    code: list[str] = field(default_factory=list)
    """Where code of the user's runs, in words."""
    mark: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Unique. It stands for that code in a fingerprint, which then equals no other."""


class _ForeignCodeError(Exception):
    pass


def find_alterations(model: Any) -> Alterations:
    """Of a model that has been in the user's hands."""
    found = Alterations(code=process_wide_patches(model))
    try:
        stock = dict(_built_from_config(model).named_modules(remove_duplicate=False))
    except Exception:  # a constructor that needs more than a config may raise anything
        return Alterations(code=[f"the class {type(model).__name__}"])
    own = dict(model.named_modules(remove_duplicate=False))
    # No layer depends on a pooler, and a model with another head is built without one.
    for name in (name for name in stock | own if "pooler" not in name):
        try:
            if differences := _differences(own.get(name), stock.get(name), model.config):
                found.described.append([name, differences])
        except _ForeignCodeError as what:
            found.code.append(f"{what} on {name or 'the model'}")
    return found


def skipped_code(model: nn.Module, part: nn.Module) -> list[str]:
    """Code of the user's on the modules around `part`. It may change what `part` is given, and it
    doesn't run when that is called by itself."""
    path = next(name for name, module in model.named_modules() if module is part)
    steps = path.split(".") if path else []
    skipped = []
    for depth in range(len(steps)):
        module = model.get_submodule(".".join(steps[:depth]))
        kind = type(module).__name__
        hooks = module._forward_pre_hooks.values()
        if any(_package(hook) not in ("transformers", "peft") for hook in hooks):
            skipped.append(f"a pre-hook on its {kind}")
        if _has_patched_forward(module):
            skipped.append(f"a patched forward on its {kind}")
    return skipped


def _has_patched_forward(module: nn.Module) -> bool:
    if "forward" not in vars(module) or is_accelerates(module, "forward"):
        return False
    uncompiled = getattr(module.forward, "_torchdynamo_orig_callable", module.forward)
    return uncompiled != inspect.getattr_static(type(module), "forward").__get__(module)


def process_wide_patches(model: Any) -> list[str]:
    """Code of the user's that every model of this architecture runs, however it was loaded."""
    kinds = dict.fromkeys(type(module) for module in model.modules())
    return patches_of(kinds, model.config._attn_implementation)


def patches_of(kinds: Iterable[Any], attention: str) -> list[str]:
    """The same, from the classes of a model's modules and the name of its attention."""
    hooks = torch_modules._global_forward_hooks | torch_modules._global_forward_pre_hooks
    found = ["a hook on all modules" for hook in hooks.values() if _package(hook) != "torch"]
    functions = dict(_architecture_functions(kinds, attention))
    return found + [
        f"a patch of {name}"
        for name, function in functions.items()
        if inspect.isfunction(function)
        and not function.__code__.co_filename.startswith(INSTALLED)
        and _package(function) != "bitsandbytes"
    ]


def _architecture_functions(kinds: Iterable[Any], attention: str) -> Iterator[tuple[str, Any]]:
    for kind in kinds:
        yield f"{kind.__name__}.forward", kind.forward
        if kind.__module__.startswith("transformers.models."):
            yield from ((f"{kind.__name__}.{key}", each) for key, each in vars(kind).items())
            yield from vars(sys.modules[kind.__module__]).items()
    if "transformers.modeling_utils" in sys.modules:  # which takes seconds to import
        import transformers

        yield f"{attention} attention", transformers.AttentionInterface().get(attention)


def _built_from_config(model: Any) -> nn.Module:
    """With real buffers, such as rotary frequencies, and with parameters that take no memory."""

    def to_meta(_: nn.Module, __: str, parameter: nn.Parameter) -> Any:
        return None if parameter.is_meta else nn.Parameter(parameter.to("meta"), False)

    handle = torch_modules.register_module_parameter_registration_hook(to_meta)
    try:
        with torch.random.fork_rng(devices=[]):
            return type(model)(deepcopy(model.config))
    finally:
        handle.remove()


def _differences(own: nn.Module | None, stock: nn.Module | None, config: Any) -> dict[str, Any]:
    if own is None:
        return {"class": None}
    hooks = (*own._forward_pre_hooks.values(), *own._forward_hooks.values())
    if any(_package(hook) != "transformers" for hook in hooks):  # its own only record outputs
        raise _ForeignCodeError("a hook")
    for key, value in vars(own).items():
        method = inspect.getattr_static(type(own), key, None)
        if (
            inspect.isfunction(method)
            and value != method.__get__(own)
            and not is_accelerates(own, key)
        ):
            raise _ForeignCodeError(f"a patched {key}")
    if any("forward" in vars(function) for function in kernel_functions(own)):
        raise _ForeignCodeError("a kernel")
    if is_as_configured(own, config):
        return {}
    state, kind = _state(own), _describe(type(own))
    # By name, since weight normalisation makes a class for each module.
    if stock is None or repr(type(own)) != repr(type(stock)):
        return {"class": kind} | {key: _describe(value) for key, value in state.items()}
    # Attributes that the constructor didn't set are read by nothing, and private ones are caches.
    compared = {
        key: (_describe(state.get(key)), _describe(value))
        for key, value in _state(stock).items()
        if not (key.startswith(("_", "cached_")) or "dropout" in key or isinstance(own, nn.Dropout))
    }
    return {key: ours for key, (ours, theirs) in compared.items() if ours not in (theirs, "meta")}


def _state(module: nn.Module) -> dict[str, Any]:
    """What a module holds beside its submodules and its `state_dict`."""
    unsaved = {key: module._buffers.get(key) for key in module._non_persistent_buffers_set}
    own = {k: v for k, v in vars(module).items() if not hasattr(type(module), k) or not callable(v)}
    return {key: value for key, value in own.items() if key not in _BOOKKEEPING} | unsaved


def _describe(value: Any) -> Any:
    match value:
        case None | bool() | int() | float() | str() | torch.dtype():
            return str(value)
        case torch.Tensor():
            return "meta" if value.is_meta else digest(value.contiguous())
        case Mapping():
            return {str(key): _describe(item) for key, item in value.items()}
        case set() | frozenset():
            return sorted(map(str, value))
        case list() | tuple():
            return [_describe(item) for item in value]
        case partial():
            return _describe([value.func, value.args, value.keywords])
    if _package(value) not in _LIBRARIES:
        if not callable(value):
            return repr(value)
        raise _ForeignCodeError(f"the code of {getattr(value, '__name__', type(value).__name__)}")
    return getattr(value, "__qualname__", type(value).__qualname__)


def _package(code: Any) -> str:
    """Where it was defined. A function's `__module__` may be that of another, which it wraps."""
    function = getattr(code, "__func__", code)
    if inspect.isfunction(function):
        return function.__globals__.get("__name__", "").partition(".")[0]
    return (getattr(code, "__module__", None) or type(code).__module__).partition(".")[0]
