"""The file of per-sentence statistics, from which two runs can be tested against each other."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from probing.core.site import RESIDUAL, Place
from probing.errors import UserError
from probing.files.atomic import replacing
from probing.files.stored import check_header

FORMAT_VERSION = 1

Scored = tuple[str, Place, int]
"""A split, a probe's place, and its seed."""


def statistics_path(run: Path, task: str) -> Path:
    return run / "statistics" / f"{task}.safetensors"


def save_statistics(
    path: Path, arrays: Mapping[Scored, np.ndarray], groups: Mapping[str, np.ndarray]
) -> None:
    """`groups` has, for each split, the number of each row's unit of sampling."""
    named = {_name(place): array for place, array in arrays.items()}
    named |= {f"groups/{split}": numbers for split, numbers in groups.items()}
    named = {name: np.ascontiguousarray(array) for name, array in named.items()}
    # A tensor, since metadata are written in no fixed order, and like runs should give like files.
    named["checksum"] = _checksum(named)
    with replacing(path) as temporary:
        save_file(named, temporary, {"format_version": str(FORMAT_VERSION)})


def load_statistics(
    path: Path, split: str, place: Place, seeds: Sequence[int]
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Each seed's statistics, and the rows' groups. A file of 0.1.0 has no groups or checksum."""
    try:
        with safe_open(path, framework="np") as file:
            check_header(path, file.metadata(), FORMAT_VERSION)
            named = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        groups = None
        if any(name.startswith(("groups/", "checksum")) for name in named):
            if not np.array_equal(named.pop("checksum"), _checksum(named)):
                raise ValueError("it is damaged")
            groups = named[f"groups/{split}"]
        return [named[_name((split, place, seed))] for seed in seeds], groups
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise UserError(
            f"{path} can't be read ({error}); run that run's params.conf to make it again"
        ) from error


def _checksum(named: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.array([zlib.crc32(named[name].tobytes()) for name in sorted(named)], np.uint32)


def _name(scored: Scored) -> str:
    split, place, seed = scored
    return f"{split}/{place.layer if place.site == RESIDUAL else place.name}/{seed}"
