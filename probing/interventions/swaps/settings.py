"""Settings of `swap` tasks."""

from typing import Annotated

from pydantic import Field

from probing.hocon.schema import AS_SET, OneOf
from probing.probes.settings import StartSettings
from probing.training.settings import KindSettings

WHOLE = "whole"
PROBE = "probe"
MEAN = "mean"
RANDOM = "random"
DAS = "das"
DIRECTIONS = (WHOLE, PROBE, MEAN, RANDOM, DAS)
FITTED = (PROBE, MEAN, DAS)
"""The directions that need training pairs."""


class SwapSettings(KindSettings, StartSettings):
    directions: Annotated[tuple[Annotated[str, OneOf(DIRECTIONS)], ...], AS_SET] = ()
    """What is swapped: the `whole` vector, or its part along the `probe`'s weight, the difference
    of the class `mean`s, a `random` direction, or one that `das` learns. `das` brings `whole` with
    it. Unset: all but `das`; without `train`, `whole` and `random`."""
    region_names: tuple[str, ...] = ()
    """What the maps call the regions, in order."""
    das_steps: int = Field(100, gt=0, le=1_000_000)
    """The steps of `das`, each on four pairs. The first tenth are warm-up."""
    das_lr: float = Field(5e-3, gt=0, le=1)
    """Its peak learning rate."""
    breakdowns: tuple[str, ...] = ()
    """Scores for each bin of the base's `length`, or for each of a column's values."""

    def why_not_linear(self) -> None:
        return None
