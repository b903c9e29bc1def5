"""Finds the files that a task block names."""

import glob
from collections.abc import Sequence
from pathlib import Path

from probing.data.formats.datafile import DataFile, Remarks
from probing.data.formats.senteval import splits_in
from probing.data.settings import FILE_KEYS, DataSettings
from probing.data.sources import PublicFile, sources
from probing.data.textfile import COMPRESSED_SUFFIXES, uncompressed_name
from probing.errors import UserError, did_you_mean
from probing.hocon.schema import split_list

SPLITS = ("train", "val", "test")


class MissingDataError(UserError):
    """A file that the task names is not there."""


def alternatives(entry: str) -> list[str]:
    return [part.strip() for part in entry.split("|")]


def public_sources(settings: DataSettings) -> list[PublicFile]:
    """The files of a task that can be downloaded."""
    entries = (entry for key in FILE_KEYS for entry in settings.entries(key))
    return list(filter(None, map(_source_of, entries)))


def _source_of(entry: str) -> PublicFile | None:
    """The public file that would satisfy an entry of `train`, `val`, `test` or `file`."""
    return next((sources()[path] for path in alternatives(entry) if path in sources()), None)


def find(entry: str, data_dir: Path) -> list[Path]:
    """The files of the first alternative that has any, compressed or not."""
    for pattern in alternatives(entry):
        try:
            if paths := _matches(pattern, data_dir):
                return paths
        except (OSError, RuntimeError) as error:
            raise UserError(f"{data_dir / pattern}: cannot be looked up ({error})") from None
    return []


class Locator:
    def __init__(self, task: str, settings: DataSettings, data_dir: Path) -> None:
        self._task = task
        self._settings = settings
        self._data_dir = data_dir

    def split_files(self) -> dict[str, list[Path]]:
        """The files that `train`, `val` and `test` name."""
        named = (split for split in SPLITS if getattr(self._settings, split))
        return {split: self.files(split) for split in named}

    def files(self, key: str) -> list[Path]:
        return self._files(key, self._settings.entries(key))

    def class_files(self, key: str) -> dict[str, list[Path]]:
        """By label, if `key` is a block of classes."""
        files: dict[str, list[Path]] = {}
        labels: dict[Path, str] = {}
        for label, entries in self._settings.class_files(key).items():
            files[label] = self._files(key, entries)
            for path in files[label]:
                if (first := labels.setdefault(path.resolve(), label)) != label:
                    raise UserError(
                        f"{self._task}.{key} gives {path} to both {first!r} and {label!r}; give "
                        "each class its own files"
                    )
        return files

    def _files(self, key: str, entries: Sequence[str]) -> list[Path]:
        paths: list[Path] = []
        for entry in entries:
            found = find(entry, self._data_dir)
            if not found:
                raise self._missing(key, entry, alternatives(entry))
            paths += found
        return list(dict.fromkeys(paths))

    def senteval_files(self) -> dict[str, list[Path]]:
        """By split: SentEval's own file, perhaps in `probing/`, or else jiant's three."""
        files: dict[str, list[Path]] = {}
        for entry in self._settings.entries("file"):
            originals, tables = _senteval_layouts(entry)
            for path in (found := find(originals, self._data_dir)):
                splits = splits_in(DataFile(path, self._settings, "train", Remarks()))
                if not splits:
                    raise UserError(f"{path}: the file is empty")
                for split in splits:
                    files.setdefault(split, []).append(path)
            for split in () if found else SPLITS:
                if paths := find(tables[split], self._data_dir):
                    found += paths
                    files.setdefault(split, []).extend(paths)
            if not found:
                raise self._missing("file", entry, alternatives(f"{originals}|{tables['train']}"))
        return files

    def _missing(self, key: str, entry: str, tried: list[str]) -> MissingDataError:
        expected, *others = (self._data_dir / Path(path).expanduser() for path in tried)
        message = f"{self._task}: no file at {expected}"
        if others:
            message += f" (nor at {', '.join(map(str, others))})"
        if _source_of(entry):
            remedy = (
                f"fetch it with `probing data download {self._task}`, "
                "adding this run's --config and --overrides, or set `data_dir`"
            )
        elif any(mark in entry for mark in "\t\n\r"):
            remedy = r"in quotes, \t, \n and \r are control characters, so write the path with /"
        elif expected.is_dir():
            remedy = f"that is a folder, so name its files with a glob, such as {tried[0]}/*"
        else:
            remedy = f"put it there, or set `data_dir` or `{self._task}.{key}`"
            remedy += " (`none` to go without)" if key in ("val", "test") else ""
            remedy += did_you_mean(expected.name, _names_in(expected.parent))
        return MissingDataError(f"{message}; {remedy}")


def is_senteval_layout(entry: str, data_dir: Path) -> bool:
    originals, tables = _senteval_layouts(entry)
    return bool(find(f"{originals}|{tables['train']}", data_dir))


def _senteval_layouts(entry: str) -> tuple[str, dict[str, str]]:
    paths = [path for name in alternatives(entry) for path in (Path(name), "probing" / Path(name))]
    folders = [uncompressed_name(str(path)).removesuffix(".txt") for path in dict.fromkeys(paths)]
    tables = {split: "|".join(f"{folder}/{split}.csv" for folder in folders) for split in SPLITS}
    return "|".join(map(str, dict.fromkeys(paths))), tables


def _matches(pattern: str, data_dir: Path) -> list[Path]:
    pattern = str(Path(pattern).expanduser())
    for name in (*_spellings(pattern), *_spellings(uncompressed_name(pattern))):
        if (data_dir / name).is_file():
            return [data_dir / name]
    if not glob.has_magic(pattern):
        return []
    names: set[str] = set()
    for spelling in _spellings(pattern):
        names.update(glob.iglob(spelling, root_dir=data_dir, recursive=True))  # noqa: PTH207
    paths = []
    for name in sorted(names):
        # A file that is there in several forms counts once.
        forms = [form for form in _spellings(uncompressed_name(name)) if form in names]
        if name == forms[0] and (data_dir / name).is_file():
            paths.append(data_dir / name)
    return paths


def _spellings(name: str) -> list[str]:
    """The name as it is, and then with each suffix of compression."""
    return [name + suffix for suffix in ("", *COMPRESSED_SUFFIXES)]


def _names_in(folder: Path) -> list[str]:
    return [path.name for path in folder.glob("*")]


def find_all(patterns: Sequence[str]) -> list[Path]:
    """The files of a command line's globs, which may be separated by commas."""
    paths: list[Path] = []
    for given in patterns:
        for pattern in [given] if Path(given).exists() else split_list(given):
            if not (found := find(pattern, Path())):
                folder = f", or for a folder's files {pattern}/*" if Path(pattern).is_dir() else ""
                raise UserError(f"no file matches {pattern!r}; give a path or a glob{folder}")
            paths += found
    if not paths:
        raise UserError("no input is named; give paths or globs")
    return list(dict.fromkeys(paths))
