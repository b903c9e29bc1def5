"""Probe what a language model's layers encode."""

import logging
from typing import TYPE_CHECKING, Any

from probing.version import VERSION as __version__

if TYPE_CHECKING:
    from probing.training.lamb import Lamb

__all__ = ["Lamb", "__version__"]

logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    """Import torch only when it is needed, so that the command line starts at once."""
    if name == "Lamb":
        from probing.training.lamb import Lamb

        return Lamb
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
