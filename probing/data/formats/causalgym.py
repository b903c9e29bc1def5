"""CausalGym's file of templates, from which each split's pairs are drawn."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from probing.data.formats import TEMPLATE
from probing.data.formats.datafile import DataFile
from probing.data.formats.json_objects import json_objects
from probing.data.templates import Template, draw_split
from probing.data.textfile import shown
from probing.errors import UserError, did_you_mean


def rows(file: DataFile) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each pair, with its number in the split in place of a line."""
    for number, pair in enumerate(draw_split(_template(file), file.split), 1):
        yield number, pair.to_json()


def _template(file: DataFile) -> Template:
    name = (file.settings.annotation or "").removeprefix(TEMPLATE)
    tasks = {task: entry for _, record in json_objects(file) for task, entry in record.items()}
    if name not in tasks:
        hint = did_you_mean(name, tasks) or f"; set `annotation` to one of {shown(list(tasks))}"
        raise UserError(f"{file.name}: there is no task {name!r}{hint}")
    try:
        return Template.model_validate(tasks[name])
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, [name, *fault["loc"][:2]]))
        reason = fault["msg"].removeprefix("Value error, ")
        raise UserError(f"{file.name}: {place}: {reason}; mend the template") from None
