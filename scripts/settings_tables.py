"""Rewrite the tables of docs/settings.md from the settings classes."""

import textwrap
from pathlib import Path

from pydantic.fields import FieldInfo

from probing.analyses import settings_groups
from probing.config import jiant, keys
from probing.data.settings import DataSettings
from probing.experiment.kinds import KINDS
from probing.hocon.schema import Settings, choices

PAGE = Path(__file__).resolve().parent.parent / "docs" / "settings.md"
MARKER = "<!-- scripts/settings_tables.py writes everything below. -->\n"


def current_page() -> str:
    prose = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    unused = sorted(jiant.KEYS_WITHOUT_EFFECT - keys.global_keys())
    sections = [
        "## Keys of the whole run",
        *map(_table, keys.RUN_GROUPS),
        "## Keys that are global or per task",
        *map(_table, keys.task_groups([])),
        *(_table(kind.settings, f"Tasks of kind `{name}`") for name, kind in KINDS.items()),
        "## Keys of a task's block only",
        f"`kind` is one of {_listed(list(KINDS))}.",
        _table(DataSettings),
        "## jiant's keys that have no effect",
        textwrap.fill(f"{_listed(unused)}.", 100),
    ]
    return prose + MARKER + "".join(f"\n{section}\n" for section in sections)


def _table(group: type[Settings], title: str | None = None) -> str:
    """Without the keys that it has from another analysis's settings."""
    repeated = keys.keys_of(base for base in group.__bases__ if base in settings_groups())
    rows = [
        f"| `{key}` | {_default(field)} | {_meaning(field)} |"
        for key, field in group.model_fields.items()
        if key not in repeated
    ]
    heading = f"### {title or group.__name__.removesuffix('Settings')}"
    return "\n".join([heading, "", "| Key | Default | Meaning |", "|---|---|---|", *rows])


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return ""
    if field.default is None or field.default == ():
        return "unset"
    return f"`{int(field.default) if isinstance(field.default, bool) else field.default}`"


def _meaning(field: FieldInfo) -> str:
    text = " ".join((field.description or "").split()).replace("|", "\\|")
    words = choices(field.rebuild_annotation())
    if any(f"`{word}`" not in text for word in words):
        return f"{text} Values: {_listed(words)}."
    return text


def _listed(words: list[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
