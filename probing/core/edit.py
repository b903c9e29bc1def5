"""A change to the vectors at one site of a running model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from probing.core.site import Site
from probing.files.hashing import digest


@dataclass(frozen=True, eq=False)
class Edit(ABC):
    """A subclass is a frozen dataclass, whose fields say all that it does."""

    site: Site

    @abstractmethod
    def __call__(self, vectors: Tensor) -> Tensor:
        """From [..., width] to the same shape, type and device."""

    @property
    def key(self) -> str:
        return digest(type(self).__qualname__, *vars(self).values())

    def on(self, device: torch.device) -> "Edit":
        """The same edit, for many calls on that device in at most fp32. A subclass with tensors
        may send them there once, as each call's copies would make the host wait."""
        return self


@dataclass(frozen=True, eq=False)
class AffineEdit(Edit):
    """x becomes x - (x - centre) @ reads.T @ writes + shift. That covers erasing a concept,
    projecting a direction out, and steering along one."""

    reads: Tensor
    """[rank, width], as is `writes`."""
    writes: Tensor
    centre: Tensor
    shift: Tensor

    @classmethod
    def steering(cls, site: Site, shift: Tensor) -> "AffineEdit":
        no_directions = shift.new_zeros(0, len(shift))
        return cls(site, no_directions, no_directions, torch.zeros_like(shift), shift)

    @classmethod
    def ablation(cls, site: Site, unit: Tensor, to: float) -> "AffineEdit":
        """Set the coordinate along a unit vector."""
        return cls(site, unit[None], unit[None], to * unit, torch.zeros_like(unit))

    @property
    def width(self) -> int:
        return len(self.centre)

    def __call__(self, vectors: Tensor) -> Tensor:
        """Worked out in at least fp32."""
        wide = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
        reads, writes, centre, shift = (part.to(wide.dtype).to(wide.device) for part in self._parts)
        with torch.autocast(wide.device.type, enabled=False):
            return (wide - (wide - centre) @ reads.T @ writes + shift).to(vectors.dtype)

    def on(self, device: torch.device) -> "AffineEdit":
        return AffineEdit(self.site, *(part.float().to(device) for part in self._parts))

    def side_by_side(self, vectors: Tensor) -> Tensor:
        """Edit each of the vectors that stand side by side in a row, such as two spans'."""
        return self(vectors.unflatten(-1, (-1, self.width))).flatten(-2)

    def on_whole_site(self, width: int) -> "AffineEdit":
        """The same edit, for the vectors of all the site's heads, which have this width."""
        columns = self.site.columns(self.width)
        padding = columns.start, width - columns.stop
        padded = (torch.nn.functional.pad(part, padding) for part in self._parts)
        return AffineEdit(self.site.whole, *padded)

    @property
    def _parts(self) -> tuple[Tensor, ...]:
        return self.reads, self.writes, self.centre, self.shift
