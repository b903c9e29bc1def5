"""The run's log file, which also gets what was logged before its folder existed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import MemoryHandler
from pathlib import Path

from probing.errors import ProbingError


class _FileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the next thing that has to be saved."""


class _Upward(logging.Handler):
    """In place of propagation, which would give the caller's handlers what only the file wants."""

    def emit(self, record: logging.LogRecord) -> None:
        if logging.root.handlers:
            logging.root.handle(record)


@contextmanager
def recording() -> Iterator[Callable[[Path], None]]:
    """Yield the function that opens the file."""
    logger = logging.getLogger("probing")
    level, backlog = logger.level, MemoryHandler(capacity=1)
    propagates, upward = logger.propagate, _Upward(logger.getEffectiveLevel())

    def open_file(path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        handler = _FileHandler(path, encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        backlog.setTarget(handler)
        backlog.flush()

    logger.setLevel(logging.DEBUG)
    logger.addHandler(backlog)
    if propagates:
        logger.propagate = False
        logger.addHandler(upward)
    try:
        yield open_file
    except BaseException as error:
        logger.debug("stopped: %r", error, exc_info=not isinstance(error, ProbingError))
        raise
    finally:
        logger.removeHandler(backlog)
        logger.removeHandler(upward)
        logger.setLevel(level)
        logger.propagate = propagates
        if backlog.target is not None:
            with suppress(OSError):
                backlog.target.close()
        backlog.setTarget(None)
