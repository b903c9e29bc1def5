"""Writes that either finish or leave the destination as it was."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from probing.errors import ProbingError, UserError

PARTIAL = ".partial"
LEFTOVERS = f".*.{'[0-9a-f]' * 8}{PARTIAL}"
"""A glob for the temporary paths of `replacing`, which a killed process leaves."""


class DiskFullError(ProbingError):
    """A write ran out of space or quota."""


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, for a file or a folder, that becomes `path` when the block ends.

    With `durable`, the content reaches the disk before it takes the name.
    """
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        if durable:
            for file in temporary.rglob("*") if temporary.is_dir() else [temporary]:
                _sync(file)
        if path.is_dir():
            if not temporary.is_dir():
                raise UserError(f"{path} is a folder, so no file can be written there")
            shutil.rmtree(path)
        temporary.replace(path)
    except Exception as error:
        if _is_out_of_space(error):
            raise DiskFullError(
                f"{path}: no space left to write it; what was saved before is intact. "
                "Free some space and run the same command to continue"
            ) from error
        raise
    finally:
        remove(temporary)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def check_folder(path: Path) -> None:
    """Refuse a path that is no folder and can't be made one."""
    for place in (path, *path.parents):
        if place.is_file():
            raise UserError(f"{place}: is a file, where a folder is needed; name another place")


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def _sync(path: Path) -> None:
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _is_out_of_space(error: Exception) -> bool:
    codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    if isinstance(error, OSError):
        return error.errno in codes
    # safetensors reports the system's error only as text.
    return any(f"(os error {code})" in str(error) for code in codes)
