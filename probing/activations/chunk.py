"""The store's unit: one immutable file with the activations of some texts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from probing.core.site import POINTS, Site, whole_sites
from probing.encoder.inputs import EACH, Texts
from probing.files import archive
from probing.files.hashing import digest

_CONTENT = "activations"
_NUMBERS_A_POINT = 100_000
"""In a chunk's file a site is a number: its layer, plus this times its point's place."""


class Selection(NamedTuple):
    """Which vectors of a text are kept."""

    pooling: str | None
    """None for a vector per piece, and `EACH` for one per pooled piece."""
    sites: tuple[Site, ...]
    """Whole ones, all at one point of their blocks."""

    @property
    def is_by_piece(self) -> bool:
        return self.pooling in (None, EACH)

    def counts(self, texts: Texts) -> np.ndarray:
        """How many vectors each text has at a site."""
        if self.pooling == EACH:
            return texts.pooled_counts
        return np.ones_like(texts.lengths) if self.pooling else texts.lengths

    def numbered(self) -> tuple[str | None, tuple[int, ...]]:
        """As a chunk's file holds it."""
        numbers = (site.depth + _NUMBERS_A_POINT * POINTS.index(site.point) for site in self.sites)
        return self.pooling, tuple(numbers)

    @classmethod
    def from_numbers(cls, pooling: str | None, numbers: tuple[int, ...]) -> "Selection":
        sites = []
        for number in numbers:
            point = max(number, 0) // _NUMBERS_A_POINT
            sites.append(Site(number - point * _NUMBERS_A_POINT, POINTS[point]))
        return cls(pooling, tuple(sites))


def sites_of(selections: Iterable[Selection]) -> tuple[Site, ...]:
    return whole_sites(site for selection in selections for site in selection.sites)


@dataclass(frozen=True)
class Chunk:
    path: Path
    keys: np.ndarray
    """`Texts.keys` of its texts."""
    lengths: np.ndarray
    vectors: Mapping[Selection, torch.Tensor]
    """[pieces or texts, layers, width] each, text after text."""
    checksum: str
    pooled_counts: np.ndarray | None
    """`Texts.pooled_counts`, if a selection has `EACH` of those pieces."""

    @staticmethod
    def write(path: Path, texts: Texts, vectors: Mapping[Selection, torch.Tensor]) -> None:
        keys = texts.keys
        lengths = texts.lengths
        has_each = any(selection.pooling == EACH for selection in vectors)
        counts = texts.pooled_counts if has_each else None
        state = {
            "keys": torch.from_numpy(keys.view(np.uint8).reshape(-1, 16)),
            "lengths": torch.from_numpy(lengths),
            "vectors": [[*selection.numbered(), tensor] for selection, tensor in vectors.items()],
            "checksum": _checksum(keys, lengths, vectors, counts),
        }
        if counts is not None:
            state["pooled_counts"] = torch.tensor(counts)
        # Not synced: after a power cut the checksum tells.
        archive.save(path, _CONTENT, state, lazy=True)

    @classmethod
    def open(cls, path: Path) -> "Chunk":
        state = archive.load(path, _CONTENT)
        try:
            keys = state["keys"].numpy().reshape(-1).view("S16")
            vectors = {
                Selection.from_numbers(*numbered): tensor for *numbered, tensor in state["vectors"]
            }
            counts = state["pooled_counts"].numpy() if "pooled_counts" in state else None
            return cls(path, keys, state["lengths"].numpy(), vectors, state["checksum"], counts)
        except (KeyError, ValueError, TypeError, IndexError) as error:
            raise archive.DamagedArchiveError(f"{path}: damaged header") from error

    def is_intact(self) -> bool:
        return self.checksum == _checksum(self.keys, self.lengths, self.vectors, self.pooled_counts)

    def covering(self, wanted: Selection) -> Selection | None:
        """A selection of this chunk's that has all the wanted vectors."""
        for held in self.vectors:
            if held.pooling == wanted.pooling and set(held.sites) >= set(wanted.sites):
                return held
        return None

    def first_rows(self, selection: Selection) -> np.ndarray:
        """Where each text's vectors begin."""
        if not selection.is_by_piece:
            return np.arange(len(self.keys))
        counts = self.pooled_counts if selection.pooling else self.lengths
        assert counts is not None
        return np.cumsum(counts) - counts


def _checksum(
    keys: np.ndarray,
    lengths: np.ndarray,
    vectors: Mapping[Selection, torch.Tensor],
    counts: np.ndarray | None,
) -> str:
    selections = [selection.numbered() for selection in vectors]
    further = [] if counts is None else [counts]
    return digest(keys, lengths, selections, *vectors.values(), *further)
