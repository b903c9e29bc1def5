"""When a behaviour counts as better than chance. No effect on its accuracy is claimed otherwise."""

from collections.abc import Sequence

ACCURACY = "accuracy"
MARGIN = "margin"


def is_above_chance(interval: Sequence[float] | None, chance: float) -> bool:
    """From the 95% interval of the untouched model's accuracy."""
    return interval is not None and interval[0] > chance
