"""An eraser that a run fitted, applied to vectors or to a user's own model."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from probing.core.site import HEADS, RESIDUAL, Site
from probing.encoder.positions import checked_positions
from probing.encoder.users_edits import ModelEdit
from probing.errors import UserError
from probing.experiment.folder import RunFolder
from probing.interventions.erasing import SavedEraser


@dataclass(frozen=True, repr=False)
class Eraser:
    """What `load_eraser` returns."""

    _saved: SavedEraser

    def __call__(self, vectors: Any) -> Any:
        """Erase the concept from raw vectors: an array or a tensor of [..., width], or with two
        spans side by side. The result is of the same kind."""
        edit = self._saved.edit
        is_tensor = isinstance(vectors, torch.Tensor)
        given = vectors if is_tensor else torch.tensor(np.asarray(vectors))
        if not given.ndim or given.shape[-1] % edit.width:
            raise UserError(
                f"this eraser is for vectors of width {edit.width}, not of shape {[*given.shape]}"
            )
        given = given if given.is_floating_point() else given.double()
        erased = edit.side_by_side(given)
        return erased if is_tensor else erased.numpy()

    def applied(self, model: Any, *, positions: Any = None) -> AbstractContextManager[None]:
        """While in use, erase the concept at its layer of `model`, the run's model as transformers
        loads it. `positions` is as in a probe's `steer`, and by default the run's. The model is as
        it was afterwards, even after an error."""
        saved = self._saved
        chosen = checked_positions(saved.positions if positions is None else positions)
        edit = ModelEdit(saved.model_type, saved.tap, saved.edit, saved.spares_first, chosen)
        return edit.applied(model)


def load_eraser(
    run: str | Path, task: str, layer: int, *, site: str = RESIDUAL, head: int | None = None
) -> Eraser:
    """Load one of the erasers that `analyses = [erasure]` fitted. No model is loaded.

    Args:
        run: The run's folder.
        task: The task whose labels are the concept.
        layer, site, head: Where it was erased.

    Returns:
        An eraser, to be called on vectors, or `applied` to a model.

    Example:
        >>> with probing.load_eraser(results.folder, "ewt-number", 3).applied(model):
        ...     model.generate(**inputs)
    """
    folder = RunFolder(Path(run))
    place = Site(layer, site if head is None else HEADS, head)
    if not (path := folder.eraser(task, place.name)).exists():
        present = ", ".join(
            sorted(each.stem for each in folder.erasers(task).glob("*.safetensors"))
        )
        remedy = f"it has {present}" if present else "run it with analyses = [erasure]"
        raise UserError(f"{run} has no eraser for {task} at layer {place}; {remedy}")
    return Eraser(SavedEraser.load(path))
