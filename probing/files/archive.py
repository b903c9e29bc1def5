"""Nested state in one versioned safetensors file, so that nothing is ever unpickled."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from probing.errors import UserError
from probing.files import upgrade
from probing.files.atomic import replacing
from probing.files.hashing import digest
from probing.files.stored import check_header

FORMAT_VERSIONS = {"probe": 2, "eraser": 2, "checkpoint": 2}
"""By content. Any other is at version 1."""


class DamagedArchiveError(UserError):
    """The file is not a whole archive of the expected content."""


def save(path: Path, content: str, state: Any, *, lazy: bool = False) -> None:
    """Write dicts, lists and tuples of tensors and JSON scalars. `content` names what they are.
    A tensor that is in several places is written once.

    A `lazy` file isn't synced to the disk, and has no checksum for `load` to read it through for.
    """
    tensors: dict[str, torch.Tensor] = {}
    tree = json.dumps(_flatten(state, "", tensors, {}))
    metadata = {
        "content": content,
        "format_version": str(FORMAT_VERSIONS.get(content, 1)),
        "tree": tree,
    }
    if not lazy:
        metadata["checksum"] = digest(tree, *(tensors[name] for name in sorted(tensors)))
    with replacing(path, durable=not lazy) as temporary:
        save_file(tensors, temporary, metadata)


def load(path: Path, content: str) -> Any:
    """What `save` wrote. The tensors are mapped from the file."""
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata()
            newest = FORMAT_VERSIONS.get(content, 1)
            version = check_header(path, metadata, newest, content)
            if "checksum" in metadata:
                tensors = map(file.get_tensor, sorted(file.keys()))
                if digest(metadata["tree"], *tensors) != metadata["checksum"]:
                    raise ValueError("its checksum is wrong")
            state = _unflatten(json.loads(metadata["tree"]), cache(file.get_tensor))
            return upgrade.archive(content, state) if version < newest else state
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedArchiveError(
            f"{path}: not a readable {content} file ({error}); delete it to have it made again"
        ) from error


def _flatten(value: Any, name: str, tensors: dict[str, torch.Tensor], names: dict[int, str]) -> Any:
    """`tensors` gets those to write, and `names` their names by the originals' identities."""
    if isinstance(value, torch.Tensor):
        if id(value) not in names:
            names[id(value)] = name
            tensors[name] = value.detach().cpu().contiguous()
        return {"tensor": names[id(value)]}
    if isinstance(value, dict):
        # Pairs, because JSON would turn an optimizer's integer keys into strings.
        return {"dict": [[k, _flatten(v, f"{name}/{k}", tensors, names)] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        items = [_flatten(v, f"{name}/{i}", tensors, names) for i, v in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    return value


def _unflatten(node: Any, read: Callable[[str], torch.Tensor]) -> Any:
    match node:
        case {"tensor": name}:
            return read(name)
        case {"dict": pairs}:
            return {key: _unflatten(value, read) for key, value in pairs}
        case {"tuple": items}:
            return tuple(_unflatten(items, read))
        case list():
            return [_unflatten(item, read) for item in node]
    return node
