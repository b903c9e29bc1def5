"""Per-sentence statistics, from which two runs can be tested against each other, and their file."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from probing.core.site import RESIDUAL, Site
from probing.errors import UserError
from probing.files import upgrade
from probing.files.atomic import replacing
from probing.files.stored import check_header

FORMAT_VERSION = 2
CROSS_SELECTED = Site("cross_selected")
"""Stands for the places that a split's parts were given."""


def statistics_path(run: Path, task: str) -> Path:
    return run / "statistics" / f"{task}.safetensors"


@dataclass(frozen=True)
class Statistics:
    """Of one task's plain probes."""

    arrays: Mapping[str, np.ndarray]

    @classmethod
    def of(
        cls, terms: Mapping[tuple[str, Site, int], np.ndarray], groups: Mapping[str, np.ndarray]
    ) -> Self:
        """`terms` are by split, site and seed. `groups` has, for each split, the number of each
        row's unit of sampling."""
        arrays = {_name(*probe): its_terms for probe, its_terms in terms.items()}
        arrays |= {f"groups/{split}": numbers for split, numbers in groups.items()}
        return cls({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    def terms(self, split: str, site: Site, seed: int) -> np.ndarray | None:
        return self.arrays.get(_name(split, site, seed))

    def groups(self, split: str) -> np.ndarray:
        return self.arrays[f"groups/{split}"]

    def save(self, path: Path) -> None:
        # A tensor, since metadata are written in no fixed order, and like runs should give like
        # files.
        arrays = {**self.arrays, "checksum": _checksum(self.arrays)}
        with replacing(path) as temporary:
            save_file(arrays, temporary, {"format_version": str(FORMAT_VERSION)})

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safe_open(path, framework="np") as file:
                version = check_header(path, file.metadata(), FORMAT_VERSION)
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if version < FORMAT_VERSION:
                arrays = upgrade.statistics(arrays, _checksum)
            if not np.array_equal(arrays.pop("checksum"), _checksum(arrays)):
                raise ValueError("it is damaged")
        except (SafetensorError, OSError, KeyError, ValueError) as error:
            raise UserError(
                f"{path} can't be read ({error}); run that run's params.conf to make it again"
            ) from error
        return cls(arrays)


def _checksum(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.array([zlib.crc32(arrays[name].tobytes()) for name in sorted(arrays)], np.uint32)


def _name(split: str, site: Site, seed: int) -> str:
    return f"{split}/{site.layer if site.point == RESIDUAL else site.name}/{seed}"
