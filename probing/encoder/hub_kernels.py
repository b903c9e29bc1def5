"""Keeping out the kernels that transformers would fetch from the Hub and run."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from torch import nn

from probing.errors import UserError

NO_REMOTE_CODE = {"trust_remote_code": False, "use_kernels": False}
"""For `from_pretrained`, which on CUDA would otherwise put kernels in place of torch's layers."""


@contextmanager
def fetching_no_kernel() -> Iterator[None]:
    """For building a model. RWKV and bitsandbytes, among others, ask for a kernel whatever
    `use_kernels` says, and do without if they get none. A model that can't is refused."""
    from transformers.integrations import hub_kernels  # slow, and a warm run can do without

    def refuse(name: str, *_: Any, **__: Any) -> NoReturn:
        raise UserError(
            f"this model needs the kernel {name}, and no code is fetched from the Hub; name a "
            "checkpoint whose config.json asks for no such quantisation or attention"
        )

    # Neither exists without the package `kernels`.
    gates = [(hub_kernels, "get_kernel_hub"), (sys.modules.get("kernels"), "get_kernel")]
    fetchers = {gate: getattr(*gate) for gate in gates if hasattr(*gate)}
    for module, name in fetchers:
        setattr(module, name, refuse)
    try:
        yield
    finally:
        for (module, name), fetch in fetchers.items():
            setattr(module, name, fetch)


def has_default_kernels(model: nn.Module) -> bool:
    return any(map(_runs_default_kernel, _replaceable(model)))


def without_kernels(model: Any) -> Any:
    """For our copy of a user's model: torch's own layers are back where transformers put its
    default kernels, and moving it to a GPU fetches none. A kernel of the user's choice stays."""
    for module in _replaceable(model):
        state = vars(module)
        if state.get("_use_kernels"):
            state["_use_kernels"] = False
        if _runs_default_kernel(module):
            del state["_kernel_repo"]
            if "_old_forward" in state:
                state["_old_forward"] = type(module).forward.__get__(module)
            else:
                del state["forward"]
    return model


def kernel_functions(module: nn.Module) -> list[nn.Module]:
    """Functions that a kernel can replace, such as the rotary embedding's. Each is wrapped in a
    module that `modules()` doesn't list."""
    return list(vars(module).get("_kernel_funcs", {}).values())


def _replaceable(model: nn.Module) -> Iterator[nn.Module]:
    for module in model.modules():
        yield module
        yield from kernel_functions(module)


def _runs_default_kernel(module: nn.Module) -> bool:
    """Not if the user has since patched the module, or chose the kernel."""
    state = vars(module)
    if (repository := state.get("_kernel_repo")) is None:
        return False
    from transformers.integrations.hub_kernels import get_kernel_mapping_transformers

    if repository not in _leaves(get_kernel_mapping_transformers()):
        return False
    # Asking the repository for its layer might fetch it again.
    loaded = getattr(sys.modules[type(repository).__module__], "_CACHED_LAYER", {})
    # accelerate's hook, if there is one, takes the place of `forward` and calls the old one.
    forward = state.get("_old_forward", state.get("forward"))
    return repository in loaded and getattr(forward, "__func__", None) is loaded[repository].forward


def _leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, Mapping):
        return [tree]
    return [leaf for branch in tree.values() for leaf in _leaves(branch)]
