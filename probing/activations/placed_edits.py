"""Edits, with the pieces of a language model's questions at which they act."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from probing.core.edit import Edit
from probing.core.site import Site


class Everywhere(NamedTuple):
    """One edit at every piece of every question, from a position on."""

    edit: Edit
    first: int = 0

    @property
    def site(self) -> Site:
        return self.edit.site


class AtPieces(NamedTuple):
    """A change at some pieces, which may differ from piece to piece."""

    site: Site
    change: Callable[[Tensor, Tensor], Tensor]
    """From the [n, width] at some of the pieces, and their [n] places in `questions`, to the new
    [n, width]. Both arguments are on the site's device."""
    questions: np.ndarray
    """For each piece, the number of its question in the `Cloze`. No piece is listed twice."""
    positions: np.ndarray


PlacedEdit = Everywhere | AtPieces
