"""The hooks that record a model's layers must run after any that edit them.

torch runs a module's hooks in the order in which they were added, and transformers adds its
recorders when a model is first asked for its hidden states. An edit that was added later would
reach the layers above, and be missing from its own.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, cast

from torch import Tensor, nn

from probing.encoder.towers import leading

_RECORDERS = (
    "transformers.",
    "probing.encoder.sites.",
    "probing.encoder.sublayers.",
    f"{__name__}.",
)
"""The hooks that are defined in these modules only record."""


def observing(
    module: nn.Module, see: Callable[[Tensor], object], *, is_input: bool
) -> AbstractContextManager[Any]:
    """While in use, `see` is given the vectors that enter or leave the module, after any edit."""

    def see_input(_: nn.Module, args: Any, kwargs: Any) -> None:
        see(args[0] if args else kwargs.get("hidden_states", next(iter(kwargs.values()))))

    def see_output(_: nn.Module, __: Any, output: Any) -> None:
        see(leading(output))

    if is_input:
        return module.register_forward_pre_hook(see_input, with_kwargs=True)
    return module.register_forward_hook(see_output)


def record_last(module: nn.Module) -> None:
    """Move the module's recorders after its other hooks."""
    for hooks in _hooks_of(module):
        for key in [key for key, hook in hooks.items() if _is_recorder(hook)]:
            hooks.move_to_end(key)


@contextmanager
def recording_last(module: nn.Module) -> Iterator[None]:
    """`record_last`, and afterwards the former order again."""
    orders = [(hooks, list(hooks)) for hooks in _hooks_of(module)]
    record_last(module)
    try:
        yield
    finally:
        for hooks, order in orders:
            for key in reversed(order):
                if key in hooks:
                    hooks.move_to_end(key, last=False)


def _hooks_of(module: nn.Module) -> list[OrderedDict[int, Any]]:
    return cast(list[OrderedDict[int, Any]], [module._forward_pre_hooks, module._forward_hooks])


def _is_recorder(hook: Any) -> bool:
    function = getattr(hook, "func", hook)  # It may be a partial.
    return f"{getattr(function, '__module__', '')}.".startswith(_RECORDERS)
