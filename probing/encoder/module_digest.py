"""A digest of all that decides what a user's torch module computes.

That is its weights, buffers and attributes, and its code. An installed library's code is known by
its name and version. The user's own is read, with the globals and the closures that it refers to.
"""

import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from probing.encoder.alterations import INSTALLED
from probing.files.hashing import digest_of

_OF_EVERY_MODULE = vars(nn.Module()).keys() - {"_parameters", "_buffers", "_modules"}
_OF_EVERY_CLASS = {"__dict__", "__weakref__", "__module__", "__doc__", "_abc_impl"}
_OF_EVERY_CLASS |= {"__annotations__", "__firstlineno__", "__static_attributes__", "__slotnames__"}
_OF_EVERY_CLASS |= {"__dataclass_fields__", "__dataclass_params__", "__repr__"}
_CONSTRUCTORS = {"__init__", "__post_init__"}
"""All that they did is in the instance's attributes."""


class _OpaqueError(Exception):
    """Something takes part whose effect no description tells."""


def module_digest(module: nn.Module, function: Any) -> str | None:
    """For the module or one of its bound methods. None if the module has hooks, or holds something
    that can't be looked into."""
    try:
        return digest_of(_Walk().parts([module, function]))
    except (_OpaqueError, RecursionError):
        return None


class _Walk:
    """Takes values apart, into tensors and JSON values."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, Any]] = {}
        """By id: each object's number, and the object, so that its id isn't used again."""

    def parts(self, value: Any) -> Iterator[Any]:
        match value:
            case torch.Tensor():
                if value.is_meta or type(value) not in (torch.Tensor, nn.Parameter):
                    raise _OpaqueError
                yield value.detach().to_dense()
            case np.ndarray() if value.dtype != object:
                yield value
            case None | bool() | int() | float() | complex() | str() | bytes() | torch.dtype():
                yield repr(value)
            case torch.device():
                yield "a device"
            case _ if type(value) in (set, frozenset):
                yield sorted(digest_of(_Walk().parts(item)) for item in value)
            case _ if type(value) in (list, tuple):
                yield len(value)
                for item in value:
                    yield from self.parts(item)
            case _ if type(value) is dict:
                yield from self.parts(list(value.items()))
            case _ if id(value) in self._seen:
                yield {"seen": self._seen[id(value)][0]}
            case _:
                self._seen[id(value)] = len(self._seen), value
                yield from self.parts(_contents(value))


def _contents(value: Any) -> Any:
    """What an object is made of."""
    match value:
        case nn.Module():
            if value._forward_hooks or value._forward_pre_hooks:
                raise _OpaqueError
            return type(value), _without(_OF_EVERY_MODULE, vars(value))
        case type() if _is_installed(value.__module__):
            return value.__qualname__, _release(value.__module__)
        case type():
            members = _without(_OF_EVERY_CLASS | _CONSTRUCTORS, vars(value))
            return value.__qualname__, value.__bases__, members
        case FunctionType():
            return _function_contents(value)
        case CodeType():
            return value.co_code, value.co_consts, value.co_names
        case MethodType():
            return value.__self__, value.__func__
        case staticmethod() | classmethod():
            return value.__func__
        case property():
            return value.fget
        case cached_property():
            return value.func
        case ModuleType() if _is_installed(value.__name__):
            return _release(value.__name__)
        case ModuleType():
            return _without([name for name in vars(value) if name.startswith("__")], vars(value))
    return _as_pickled(value)


def _function_contents(function: FunctionType) -> Any:
    code = function.__code__
    try:
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # a variable that isn't set yet
        raise _OpaqueError from None
    arguments = function.__defaults__, function.__kwdefaults__
    if code.co_filename.startswith(INSTALLED):
        # A library's decorator, such as `torch.no_grad`, has the user's function in its closure.
        return code.co_qualname, _release(function.__globals__["__name__"]), closure, arguments
    names = sorted(set(_names_in(code)) & function.__globals__.keys())
    return code, closure, arguments, {name: function.__globals__[name] for name in names}


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def _as_pickled(value: Any) -> Any:
    """Python's own way to ask an object for its whole state."""
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # Such a method may raise anything.
        raise _OpaqueError from None
    if not isinstance(reduced, str):
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]
    home = getattr(value, "__module__", None) or type(value).__module__
    if not _is_installed(home):  # Only its name is known.
        raise _OpaqueError
    return home, reduced


def _without(names: Iterable[str], members: Mapping[str, Any]) -> dict[str, Any]:
    return {name: members[name] for name in sorted(members.keys() - set(names))}


def _is_installed(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_library = file.startswith(INSTALLED) and package != "__main__"
    return is_library or package in sys.builtin_module_names


def _release(module_name: str) -> tuple[str, str]:
    """The name, and its package's version. A new torch computes what the old one did."""
    package = module_name.partition(".")[0]
    version = "" if package == "torch" else getattr(sys.modules.get(package), "__version__", "")
    return module_name, str(version)
