"""Nested state in one versioned safetensors file, so that nothing is ever unpickled."""

import json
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

    A `lazy` file isn't synced to the disk, and has no checksum for `load` to read it through for.
    """
    tensors: dict[str, torch.Tensor] = {}
    tree = json.dumps(_flatten(state, "", tensors))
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
            state = _unflatten(json.loads(metadata["tree"]), file)
            return upgrade.archive(content, state) if version < newest else state
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedArchiveError(
            f"{path}: not a readable {content} file ({error}); delete it to have it made again"
        ) from error


def _flatten(value: Any, name: str, tensors: dict[str, torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        tensors[name] = value.detach().cpu().contiguous()
        return {"tensor": name}
    if isinstance(value, dict):
        # Pairs, because JSON would turn an optimizer's integer keys into strings.
        return {"dict": [[k, _flatten(v, f"{name}/{k}", tensors)] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        items = [_flatten(v, f"{name}/{i}", tensors) for i, v in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    return value


def _unflatten(node: Any, file: Any) -> Any:
    match node:
        case {"tensor": name}:
            return file.get_tensor(name)
        case {"dict": pairs}:
            return {key: _unflatten(value, file) for key, value in pairs}
        case {"tuple": items}:
            return tuple(_unflatten(items, file))
        case list():
            return [_unflatten(item, file) for item in node]
    return node
