"""Progress bars. There are none unless the caller, such as the command line, asks for them."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger(__name__)

Advance = Callable[[int], None]
_wanted = ContextVar("wanted", default=False)


def is_first_process() -> bool:
    """Under torchrun, the others stay silent."""
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def bars() -> Iterator[None]:
    """Show the work that is done within, in a notebook or if stderr is a terminal."""
    token = _wanted.set(is_first_process() and sys.stderr is not None)
    try:
        yield
    finally:
        _wanted.reset(token)


def are_wanted() -> bool:
    return _wanted.get()


@contextmanager
def bar(description: str, total: int | None, done: int = 0) -> Iterator[Advance]:
    """Yield a function that advances the bar. Work may end early; the bar then ends there. Without
    a `total`, it is a count."""
    from tqdm.auto import tqdm  # slow to import, for the commands that show no bar

    start = time.perf_counter()
    with tqdm(
        desc=description,
        total=total,
        initial=done,
        bar_format=None if total is None else "{l_bar}{bar}| {elapsed}<{remaining}",
        dynamic_ncols=True,
        disable=None if _wanted.get() else True,  # None: unless there is somewhere to draw it
    ) as display:
        yield display.update
        display.total = display.n
    logger.debug("%s took %.1f s", description, time.perf_counter() - start)
