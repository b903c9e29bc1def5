"""The shipped configs and the task catalogue."""

from pathlib import Path


def _folder(name: str) -> Path:
    """A wheel holds the folder inside this package; a checkout, at its top level."""
    here = Path(__file__).resolve().parent
    return here / name if (here / name).is_dir() else here.parent.parent / name


CONFIGS = _folder("config")
TASKS = _folder("tasks")
