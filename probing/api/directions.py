"""A linear probe's weights, in terms of the raw vectors and the labels' own units."""

from collections.abc import Sequence

import numpy as np

from probing.core.scoring import positive_class
from probing.errors import UserError
from probing.estimators.linear.map import raw_map
from probing.probes.saved import SavedProbe


def no_direction(obstacle: str) -> UserError:
    return UserError(
        f"this probe has no single direction, as {obstacle}; train one with classifier = log_reg "
        "or mass_mean"
    )


def weight_and_bias(
    saved: SavedProbe, terms: Sequence[str], positive_label: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """[outputs, width] and [outputs]. Two classes have one output, for the positive one. `terms`
    are those that the classifier reads side by side, such as `x` and `x-y`."""
    if saved.reading.mixes:
        raise no_direction("it learns a mix of layers")
    schema = saved.schema
    weight, bias = (part.numpy() for part in raw_map(saved.weights, terms))
    if not schema["labels"]:
        deviation = np.atleast_1d(schema["deviation"])
        return weight * deviation[:, None], bias * deviation + schema["mean"]
    if (positive := positive_class(schema, positive_label)) is not None:
        return weight[[positive]] - weight[[1 - positive]], bias[[positive]] - bias[[1 - positive]]
    return weight, bias
