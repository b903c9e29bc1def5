"""The task kinds that a config can name. Looking one up imports no model code."""

from dataclasses import dataclass

from probing.settings.base import Settings
from probing.tasks.settings import EdgeSettings, SentenceSettings


@dataclass(frozen=True)
class Kind:
    settings: type[Settings]
    task_class: str
    """Where the `Task` subclass lives, as `module:name`."""


KINDS = {
    "edge": Kind(EdgeSettings, "probing.tasks.edge:EdgeTask"),
    "sentence": Kind(SentenceSettings, "probing.tasks.sentence:SentenceTask"),
}
