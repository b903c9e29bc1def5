"""Calling transformers: without its chatter, and with its failures as our errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import transformers
from safetensors import SafetensorError

from probing.errors import UserError


@contextmanager
def explained(key: str, name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = " ".join(str(error).split())
        raise UserError(
            f"{key} {name!r} can't be loaded; it must be a Hugging Face folder, or a full name "
            "on the Hub (owner/model, and perhaps a `revision`) that this machine can reach. "
            f"transformers says: {cause}"
        ) from error


@contextmanager
def quiet() -> Iterator[None]:
    """Without transformers' load reports; what matters in them is checked by the caller."""
    log = transformers.utils.logging
    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(verbosity)
        if bars:
            log.enable_progress_bar()
