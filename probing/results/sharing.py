"""Results as they are saved and shown, to be passed on: each path is cut to its last part.

A run's params.conf has the paths in full.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from probing.results.file import Results

_MODEL_KEYS = ("input_module", "tokenizer", "adapter")
_FILE_KEYS = ("train", "val", "test", "file")
# The folders of an absolute path, in running text. A `+` joins a model's name to its adapter's.
_FOLDERS = re.compile(r"(?<![\w/\\.<*)\]}])(?:~|[A-Za-z]:\\?|)[/\\](?:[^\s/\\|]*[^\s/\\|+][/\\])+")


def without_folders(results: Results) -> Results:
    """A copy, in whose settings, models' names, notices and signatures no folder is named."""
    spaced = _folders_with_spaces(results)
    tasks = {name: _entry(entry, spaced) for name, entry in results.tasks.items()}
    rows = [
        row | {"signature": _text(row["signature"], spaced)} if row.get("signature") else row
        for row in results.results
    ]
    return replace(results, settings=_settings(results.settings, spaced), tasks=tasks, results=rows)


def _entry(entry: Mapping[str, Any], spaced: Sequence[str]) -> dict[str, Any]:
    shared = dict(entry)
    if "model" in entry:
        shared["model"] = _text(entry["model"], spaced)
    if "notices" in entry:
        shared["notices"] = [_text(notice, spaced) for notice in entry["notices"]]
    if "settings" in entry:
        shared["settings"] = _settings(entry["settings"], spaced)
    return shared


def _settings(settings: Mapping[str, Any], spaced: Sequence[str]) -> dict[str, Any]:
    shared = dict(settings)
    shared.pop("data_dir", None)
    for key in _MODEL_KEYS:
        if shared.get(key):
            shared[key] = _text(shared[key], spaced)
    for key in _FILE_KEYS:
        if isinstance(files := shared.get(key), Mapping):
            shared[key] = {label: list(map(_file_names, own)) for label, own in files.items()}
        elif files:
            shared[key] = [_file_names(alternatives) for alternatives in shared[key]]
    return shared


def _file_names(alternatives: str) -> str:
    """Of a data path, which may be `a | b`."""
    return " | ".join(Path(path.strip()).name for path in alternatives.split("|"))


def _text(text: str, spaced: Sequence[str]) -> str:
    for folder in spaced:
        text = text.replace(folder, f"{os.sep}_")  # which the pattern then takes away
    return _FOLDERS.sub("", text)


def _folders_with_spaces(results: Results) -> list[str]:
    """In running text, nothing shows where such a path ends. The longest come first."""
    absolute = filter(Path.is_absolute, _paths(results))
    folders = {str(folder) for path in absolute for folder in path.parents}
    return sorted((folder for folder in folders if re.search(r"\s", folder)), key=len, reverse=True)


def _paths(results: Results) -> Iterator[Path]:
    """The run's own, and those that its settings name."""
    if results.folder:
        yield results.folder.absolute()
    models = [results.settings.get(key) for key in _MODEL_KEYS]
    for entry in results.tasks.values():
        models += re.split(r"\+(?=[/\\]|[A-Za-z]:)", entry.get("model", ""))
        settings = entry.get("settings", {})
        data_dir = Path(settings.get("data_dir", ""))
        for key in _FILE_KEYS:
            files = settings.get(key) or ()
            entries = chain(*files.values()) if isinstance(files, Mapping) else files
            for name in "|".join(entries).split("|"):
                yield data_dir / os.path.expanduser(name.strip())  # noqa: PTH111
    yield from (Path(model) for model in models if model)
