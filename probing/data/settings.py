"""Settings that say where a task's data is and how to read it."""

from probing.settings.base import Settings


class DataSettings(Settings):
    format: str | None = None
    annotation: str | None = None
    train: tuple[str, ...] = ()
    val: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    file: tuple[str, ...] = ()
