"""Checksums of a run's files, by which damage is found before anything relies on them."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import xxhash


def checksums(root: Path, paths: Iterable[Path]) -> dict[str, str]:
    """By each file's path from `root`."""
    return {path.relative_to(root).as_posix(): file_checksum(path) for path in paths}


def are_intact(root: Path, paths: Iterable[Path], recorded: Mapping[str, str]) -> bool:
    """Whether all the files are there, and as they were recorded."""
    paths = list(paths)
    return all(map(Path.is_file, paths)) and checksums(root, paths).items() <= recorded.items()


def entry_checksum(task: str, entry: Mapping[str, Any], rows: Sequence[Any]) -> str:
    """Of all that results.json says of a task, but the headline, which follows from it."""
    fields = {key: value for key, value in entry.items() if key not in ("checksum", "headline")}
    return xxhash.xxh3_128_hexdigest(json.dumps([task, fields, rows]).encode())


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def bytes_checksum(content: bytes) -> str:
    """That of a file with this content."""
    return xxhash.xxh3_128_hexdigest(content)
