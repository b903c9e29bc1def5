"""Running a padded batch so that each text gets the vectors that it has alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import nn

from probing.encoder.inputs import Batch
from probing.encoder.library import quiet


@dataclass(frozen=True)
class Batching:
    together: Literal["all", "one length", "none"] = "all"
    """Which texts may share a forward pass."""
    rebuilds: bool = False
    """Whether a pass may replace the model's modules, as BigBird's does on a short text."""
    switches: tuple[int, ...] = ()
    """The model runs in another way if a pass is longer than one of these, so texts on the two
    sides of one never share a pass."""

    def sides(self, lengths: np.ndarray) -> np.ndarray:
        """For each length, how many of the `switches` it is beyond."""
        return np.searchsorted(self.switches, lengths)

    def kinds(self, lengths: np.ndarray) -> np.ndarray:
        """A number for each length. Texts whose numbers differ never share a pass."""
        return self.sides(lengths) if self.together == "all" else lengths

    def takes_whole(self, width: int) -> bool:
        """Whether any batch that is padded to this width can be one pass."""
        return self.together == "all" and all(width <= switch for switch in self.switches)

    def split(self, rows: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        """Rows that are sorted by their `lengths`, in the runs that may share a pass."""
        if self.together == "none":
            return list(rows[:, None])
        return np.split(rows, np.flatnonzero(np.diff(self.kinds(lengths[rows]))) + 1)

    def groups(self, mask: torch.Tensor) -> list[tuple[torch.Tensor, int]]:
        """The rows of each pass, and their length. The longest come first, so that a model that
        rebuilds itself for short texts need be put back only once."""
        lengths = mask.sum(dim=1).clamp(min=1).cpu().numpy()
        kinds = self.kinds(lengths)
        found = []
        for kind in np.unique(kinds)[::-1]:
            rows = torch.from_numpy(np.flatnonzero(kinds == kind)).to(mask.device)
            length = int(lengths[kinds == kind].max())
            parts = rows.split(1) if self.together == "none" else [rows]
            found += [(part, length) for part in parts]
        return found

    def run(
        self, model: nn.Module, run: Callable[[Batch], list[torch.Tensor]], inputs: Batch
    ) -> list[torch.Tensor]:
        """What `run` returns, [batch, pieces, width] each. It calls `model`."""
        mask = inputs["attention_mask"]
        if self.takes_whole(mask.shape[1]):
            return run(inputs)
        groups = self.groups(mask)
        with self.guarding(model):
            parts = [run(select(inputs, *group)) for group in groups]
        return [gather(outputs, groups, mask.shape[1]) for outputs in zip(*parts, strict=True)]

    @contextmanager
    def guarding(self, model: nn.Module) -> Iterator[None]:
        """For passes after which the model must be as it was configured."""
        with restored(model) if self.rebuilds else nullcontext():
            yield


def select(inputs: Batch, rows: torch.Tensor, length: int | None) -> Batch:
    return {name: tensor[rows, :length] for name, tensor in inputs.items()}


def gather(
    outputs: Sequence[torch.Tensor], groups: Sequence[tuple[torch.Tensor, int]], width: int
) -> torch.Tensor:
    """The groups' outputs in the batch's order, with zeros up to `width` along the second axis."""
    padded = [
        nn.functional.pad(each, (0, 0) * (each.ndim - 2) + (0, width - each.shape[1]))
        for each in outputs
    ]
    return torch.cat(padded)[torch.cat([rows for rows, _ in groups]).argsort()]


@contextmanager
def restored(model: nn.Module) -> Iterator[Callable[[], bool]]:
    """If the model replaces any of its modules meanwhile, put them back, with every module's
    attributes. What this yields tells whether it has."""
    before = [(module, dict(vars(module)), dict(module._modules)) for module in model.modules()]

    def rebuilt() -> bool:
        return any(module._modules != children for module, _, children in before)

    try:
        with quiet():
            yield rebuilt
    finally:
        if rebuilt():
            for module, attributes, children in before:
                vars(module).update(attributes, _modules=children)
