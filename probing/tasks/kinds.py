"""The task kinds that a config can name. Looking one up imports no model code."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from probing.errors import UserError
from probing.tasks.settings import EdgeSettings, LabellingSettings, SentenceSettings

if TYPE_CHECKING:
    from probing.tasks.base import Task

Records = Literal["edge", "sentence"]


@dataclass(frozen=True)
class Kind:
    task: "type[Task] | str"
    """The class, or where it lives, as `module:name`."""
    settings: type[LabellingSettings]
    records: Records
    """What its files are read as."""

    @property
    def task_class(self) -> "type[Task]":
        return resolve_name(self.task) if isinstance(self.task, str) else self.task


KINDS = {
    "edge": Kind("probing.tasks.edge:EdgeTask", EdgeSettings, "edge"),
    "sentence": Kind("probing.tasks.sentence:SentenceTask", SentenceSettings, "sentence"),
}


def register_kind(
    name: str, task: "type[Task]", settings: type[LabellingSettings] | None = None
) -> None:
    """Let task blocks say `kind = name`.

    `task` subclasses `EdgeTask` or `SentenceTask`, and reads the same formats. `settings` may
    subclass that kind's settings, and its new fields become config keys.
    """
    built_in = {key: kind for key, kind in KINDS.items() if isinstance(kind.task, str)}
    if name in built_in:
        raise UserError(f"the kind {name!r} is built in; choose another name")
    for base in built_in.values():
        if isinstance(task, type) and issubclass(task, base.task_class):
            if settings is not None and not issubclass(settings, base.settings):
                raise UserError(f"{settings.__name__} must subclass {base.settings.__name__}")
            KINDS[name] = Kind(task, settings or base.settings, base.records)
            return
    raise UserError(f"{task!r} must be a subclass of probing.EdgeTask or probing.SentenceTask")
