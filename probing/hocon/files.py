"""Finding and decoding config files."""

import glob
from dataclasses import dataclass
from pathlib import Path

import webencodings

from probing._bundled import CONFIGS
from probing.errors import UserError, did_you_mean
from probing.files import upgrade
from probing.notice_table import Notice

MAX_BYTES = 4 * 2**20
_OF_JIANT = ("defaults.conf", "base_edgeprobing.conf", "base_roberta.conf")


class Argument(str):
    """Overrides, or a config's name, given in Python. Messages name the argument, where for a
    plain string they name the command line's flag."""

    place: str

    @classmethod
    def named(cls, name: str, text: str, *, is_keyword: bool = False) -> "Argument":
        argument = cls(text)
        argument.place = f"the keyword {name}" if is_keyword else f"the argument {name}"
        return argument


def place_of(given: str | Path, flag: str) -> str:
    """What messages call something that was given in Python, or else with `flag`."""
    return given.place if isinstance(given, Argument) else flag


def is_override(place: str) -> bool:
    """Whether a setting that was made at `place` comes from no file."""
    return place.startswith(("--overrides", "the keyword ", "the argument "))


@dataclass(frozen=True)
class ConfigText:
    """HOCON text: a file's, or an override string's."""

    text: str
    path: Path | None = None

    def place(self, position: int) -> str:
        if self.path is None:
            return place_of(self.text, "--overrides")
        line = self.text.count("\n", 0, position) + 1
        return f"{self.path}:{line}"


def find_configs(name: str, place: str, including: Path | None, notices: list[str]) -> list[Path]:
    """The files that a name or a pattern stands for: the user's own, else a bundled one."""
    folder = including.parent if including else Path()
    path = folder / Path.home() / name[2:] if name.startswith("~/") else folder / name
    spellings = [path, Path(f"{path}.conf")]

    def usable(file: Path) -> bool:
        # A user's own base.conf may include the bundled one.
        return _is_readable(file) and not (including and file.samefile(including))

    own = [file for file in spellings if usable(file)][:1]
    if not own and any(mark in name for mark in "*?"):
        matches = glob.glob(name, root_dir=folder, recursive=True)  # noqa: PTH207
        own = [folder / match for match in sorted(matches) if usable(folder / match)]
    if own:
        return own
    for bundled in (CONFIGS / file.name for file in spellings):
        if usable(bundled):
            if Path(name).name != name:
                _check_stand_in(path, bundled, place)
                notices.append(Notice.BUNDLED_CONFIG(place=place, path=path, name=bundled.name))
            return [bundled]
    if _is_readable(path):
        raise UserError(f"{place}: {path} includes itself; remove that line")
    shipped = sorted(file.name for file in CONFIGS.glob("*.conf"))
    nearby = [file.name for file in path.parent.glob("*.conf")]
    remedy = did_you_mean(path.name, nearby + shipped)
    raise UserError(
        f"{place}: there is no config file {str(path)!r}"
        + (remedy or f"; the bundled ones are {', '.join(shipped)}")
    )


def _check_stand_in(path: Path, bundled: Path, place: str) -> None:
    """A bundled config stands in for a missing path only as jiant's scripts and configs name it."""
    nearby = sorted(path.parent.parent.glob(f"*/{bundled.name}"))
    is_jiants = bundled.name in _OF_JIANT and path.parent.name in ("config", "..")
    if nearby or not is_jiants:
        meant = f"did you mean {str(nearby[0])!r}? F" if nearby else "f"
        raise UserError(
            f"{place}: there is no config file {str(path)!r}; {meant}or the bundled one, write "
            f"just {bundled.name}"
        )


def read_source(path: Path) -> ConfigText:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: can't read this config file ({error.strerror})") from error
    if len(content) > MAX_BYTES:
        raise UserError(f"{path}: over the limit of {MAX_BYTES:,} bytes for a config; is it one?")
    # Bytes of another encoding are harmless in a comment; the lexer refuses them elsewhere.
    text, _ = webencodings.decode(content, "utf-8", errors="replace")
    if "\0" in text:
        raise UserError(f"{path}: this is not a text file; save the config as UTF-8")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return ConfigText(upgrade.config(path, text), path)


def _is_readable(path: Path) -> bool:
    """Unlike `is_file`, true of a pipe such as the shell's `<(...)`."""
    try:
        return path.exists() and not path.is_dir()
    except OSError:
        return False
