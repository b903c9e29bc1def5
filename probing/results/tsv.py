"""An experiment's `results.tsv`, with a line for each run, and perhaps jiant's or a user's."""

import re
from pathlib import Path

from probing.files.atomic import replacing
from probing.files.checksums import bytes_checksum
from probing.files.ownership import Ledger
from probing.results.file import Results, escape_formula

_SCORE = rb"\S+: (-?[0-9.]+|nan|-?inf)"
_LINE = re.compile(rb"[^\t]*\t%s(, %s)*\s*" % (_SCORE, _SCORE))


def update_summary(path: Path, results: Results) -> None:
    """Add the run's line, or replace the one that we wrote. All other lines stay, byte for byte."""
    from filelock import FileLock

    ledger = Ledger(path.parent)
    name = _name_in_ledger(path, results.run)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):  # Other runs may be writing too.
        new_lines = []
        if results.headlines() or results.headlines("test"):
            new_lines.append(f"{results.summary_line()}\n".encode())
        written = ledger.checksums(name) | {*map(_checksum, new_lines)}
        lines = _lines(path)
        ours = [number for number, line in enumerate(lines) if _checksum(line) in written]
        kept = [line for line in lines if _checksum(line) not in written]
        place = ours[0] if ours else len(kept)
        with replacing(path) as temporary:
            temporary.write_bytes(b"".join([*kept[:place], *new_lines, *kept[place:]]))
            for line in new_lines:
                ledger.add(name, _checksum(line))


def adopt_line(path: Path, run: str) -> None:
    """For a run that we have scored, but that the ledger doesn't know: its last line is ours,
    unless something has been added to it."""
    ledger = Ledger(path.parent)
    name = _name_in_ledger(path, run)
    starts = f"{run}\t".encode(), f"{escape_formula(run)}\t".encode()
    lines = [line for line in _lines(path) if line.startswith(starts)]
    if lines and _LINE.fullmatch(lines[-1]) and not ledger.checksums(name):
        ledger.add(name, _checksum(lines[-1]))


def _name_in_ledger(path: Path, run: str) -> str:
    return f"{path.name}/{run}"


def _lines(path: Path) -> list[bytes]:
    """Each with its line break."""
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    return [line if line.endswith((b"\n", b"\r")) else line + b"\n" for line in lines]


def _checksum(line: bytes) -> str:
    return bytes_checksum(line.rstrip(b"\r\n"))
