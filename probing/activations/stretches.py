"""Running only some of a model's blocks, through the model's own `forward`.

The model still prepares each block's masks and positions, so nothing here knows an architecture.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor, nn

from probing.encoder.towers import leading


class _StopError(Exception):
    pass


@dataclass
class Stretch:
    """Which blocks a pass runs, counted from 0."""

    first: int = 0
    given: Tensor | None = None
    """What the block before the first gives."""
    stop: int | None = None
    """The pass ends before this block. With None it goes on to the logits."""
    reached: Tensor | None = None
    """After such a pass: what the last block that ran gave, before any hook on it."""
    kept: dict[int, Any] = field(default_factory=dict)
    """The blocks' outputs in the untouched pass."""
    keeps: bool = False
    """Whether this is that pass."""


class Blocks:
    def __init__(self, blocks: Sequence[nn.Module]) -> None:
        """They are changed in place, so they must be a copy's."""
        self.count = len(blocks)
        self._stretch = Stretch()
        for number, block in enumerate(blocks):
            block.forward = partial(self._forward, number, block.forward)

    @contextmanager
    def running(self, stretch: Stretch) -> Iterator[None]:
        """For one pass."""
        self._stretch = stretch
        try:
            yield
        except _StopError:
            pass
        finally:
            self._stretch = Stretch()

    def _forward(self, number: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        stretch = self._stretch
        if number < stretch.first:
            own_input = args[0] if args else next(iter(kwargs.values()))
            is_last_skipped = number + 1 == stretch.first
            return _with_leading(
                stretch.kept[number], stretch.given if is_last_skipped else own_input
            )
        output = forward(*args, **kwargs)
        if stretch.keeps:  # a copy, as the next block may add to its input in place
            stretch.kept[number] = _with_leading(output, leading(output).clone())
        if number + 1 == stretch.stop:
            stretch.reached = leading(output)
            raise _StopError
        return output


def _with_leading(output: Any, vectors: Any) -> Any:
    return type(output)([vectors, *output[1:]]) if isinstance(output, tuple | list) else vectors
