"""Progress reports. They go nowhere unless the caller, such as the command line, asks for them."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

logger = logging.getLogger(__name__)

_display: ContextVar["Progress | None"] = ContextVar("display", default=None)


@contextmanager
def shown_on(display: "Progress") -> Iterator[None]:
    token = _display.set(display)
    try:
        with display:
            yield
    finally:
        _display.reset(token)


@contextmanager
def bar(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. Work may end early; the bar then ends there."""
    display, start = _display.get(), time.perf_counter()
    if display is None:
        yield lambda _: None
    else:
        row = display.add_task(description, total=total, completed=done)
        yield lambda amount: display.advance(row, amount)
        display.update(row, total=next(t.completed for t in display.tasks if t.id == row))
    logger.debug("%s took %.1f s", description, time.perf_counter() - start)
