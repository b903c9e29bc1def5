"""The guard on every write among a user's files: we replace only what we wrote.

A hidden ledger in each such folder has the checksum of every file that was written there. So a
file that a user has edited is theirs too.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from probing.errors import UserError
from probing.files import upgrade
from probing.files.atomic import check_folder, replacing
from probing.files.checksums import file_checksum

LEDGER = ".lm-probing"
_END_OF_A_PAGE = re.compile(rb"Written by lm-probing [\w.+]+</footer>\s*</body>\s*</html>\s*\Z")
_MOST_NAMED = 5


@dataclass(frozen=True)
class Ledger:
    """Lines are only ever appended, so processes can share it without a lock."""

    folder: Path

    def checksums(self, name: str) -> set[str]:
        """Of all that has been written under this name."""
        try:
            lines = (self.folder / LEDGER).read_text("ascii", errors="replace").splitlines()
        except OSError:
            return set()
        ending = f" {json.dumps(name)}"
        return {line.removesuffix(ending) for line in lines if line.endswith(ending)}

    def add(self, name: str, checksum: str) -> None:
        if checksum not in self.checksums(name):
            with (self.folder / LEDGER).open("a", encoding="ascii") as file:
                # The line break comes first, in case a full disk has cut the last line short.
                file.write(f"\n{checksum} {json.dumps(name)}")


def was_ours(path: Path) -> bool:
    """Whether we wrote a file of this name, whatever has happened to it since."""
    return bool(Ledger(path.parent).checksums(path.name))


def is_ours(path: Path) -> bool:
    """Whether the file is as we wrote it."""
    with suppress(OSError):
        if not path.is_file():
            return False
        if recorded := Ledger(path.parent).checksums(path.name):
            return file_checksum(path) in recorded
        if path.suffix.lower() in (".html", ".htm"):
            return bool(_END_OF_A_PAGE.search(path.read_bytes()[-200:]))
        return upgrade.is_export(path, was_ours)
    return False


def foreign(paths: Iterable[Path]) -> list[Path]:
    """Those that exist, and aren't as we wrote them."""
    return [path for path in paths if path.exists() and not is_ours(path)]


def refuse_to_replace(paths: Iterable[Path], remedy: str) -> None:
    """Refuse if any of the paths is `foreign`."""
    names = [str(path) for path in foreign(paths)]
    if not names:
        return
    listing = ", ".join(names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        listing += f" and {len(names) - _MOST_NAMED} more"
    them = "them" if names[1:] else "it"
    raise UserError(
        f"{listing}: edited, damaged, or not written by lm-probing, which would replace {them}. "
        f"Nothing was changed; {remedy}"
    )


@contextmanager
def writing(path: Path, *, force: bool = False) -> Iterator[Path]:
    """As `atomic.replacing`, for a file that must not take the place of a user's."""
    with replacing(path) as temporary:
        yield temporary
        if not force:
            refuse_to_replace([path], "move it away")
        # Before the file takes its name, so that a killed process leaves none that isn't listed.
        Ledger(path.parent).add(path.name, file_checksum(temporary))


def write_own_text(path: Path, text: str, *, force: bool = False) -> None:
    with writing(path, force=force) as temporary:
        temporary.write_text(text, encoding="utf-8")


def check_output(path: Path, *, force: bool, ours: str | None = None) -> None:
    """For a command's `--output` that later work rests on, such as a vocabulary or a model. Without
    `force` it replaces nothing, not even what it wrote.

    `ours` is a pattern for the files of a folder that the command writes; None for a file.
    """
    check_folder(path.parent)
    if not path.exists():
        return
    if Path.cwd().is_relative_to(path.resolve()):
        raise UserError(f"--output {path} holds the working directory; name a new folder")
    if path.is_dir() != (ours is not None):
        raise UserError(f"{path} is a {'file' if ours else 'folder'}; name another --output")
    names = [each.name for each in path.iterdir()] if ours else [path.name]
    if ours and (
        others := [name for name in names if not re.fullmatch(ours, name) or (path / name).is_dir()]
    ):
        raise UserError(f"{path} holds other things, such as {others[0]}; name another --output")
    if names and not force:
        raise UserError(f"{path} exists; name another --output, or add --force to replace it")
