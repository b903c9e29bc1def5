"""The run's log file, which also gets what was logged before its folder existed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from logging.handlers import MemoryHandler
from pathlib import Path

from probing.errors import ProbingError


class _FileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the next thing that has to be saved."""

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def recording() -> Iterator[Callable[[Path], None]]:
    """Yield the function that opens the file."""
    logger = logging.getLogger("probing")
    backlog = MemoryHandler(capacity=1)  # which keeps every line until it has a target
    with ExitStack() as stack:

        def open_file(path: Path) -> None:
            path.parent.mkdir(parents=True, exist_ok=True)
            handler = _FileHandler(path, encoding="utf-8", errors="backslashreplace")
            stack.callback(handler.close)
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
            backlog.setTarget(handler)
            backlog.flush()

        stack.enter_context(_in_detail(logger))
        logger.addHandler(backlog)
        stack.callback(logger.removeHandler, backlog)
        try:
            yield open_file
        except BaseException as error:
            logger.debug("stopped: %r", error, exc_info=not isinstance(error, ProbingError))
            raise


@contextmanager
def _in_detail(logger: logging.Logger) -> Iterator[None]:
    """Let debug lines through, but not to the handlers that the caller has set up."""
    level = logger.level
    callers_level = logger.getEffectiveLevel()
    callers_handlers = [*logger.handlers, *logging.root.handlers]
    is_ours = logging.Filter(logger.name).filter

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.levelno >= callers_level or not is_ours(record)

    for handler in callers_handlers:
        handler.addFilter(is_wanted)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.setLevel(level)
        for handler in callers_handlers:
            handler.removeFilter(is_wanted)
