"""The file of per-sentence statistics, from which two runs can be tested against each other."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from probing.atomic import replacing
from probing.errors import UserError
from probing.stored import check_header

FORMAT_VERSION = 1

Place = tuple[str, int | str, int]
"""Split, layer and seed."""


def statistics_path(run: Path, task: str) -> Path:
    return run / "statistics" / f"{task}.safetensors"


def save_statistics(path: Path, arrays: Mapping[Place, np.ndarray]) -> None:
    named = {_name(place): np.ascontiguousarray(array) for place, array in arrays.items()}
    with replacing(path) as temporary:
        save_file(named, temporary, {"format_version": str(FORMAT_VERSION)})


def load_statistics(path: Path, place: Place) -> np.ndarray:
    try:
        with safe_open(path, framework="np") as file:
            check_header(path, file.metadata(), FORMAT_VERSION)
            return file.get_tensor(_name(place))
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise UserError(
            f"{path} can't be read ({error}); run that run's params.conf to make it again"
        ) from error


def _name(place: Place) -> str:
    return "/".join(map(str, place))
