"""Places in a model, and what a probe reads of them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

RESIDUAL = "residual"
HEADS = "heads"
POINTS = (RESIDUAL, "attention", "mlp", "mlp_hidden", HEADS)
"""The points in a block; `residual` is its output. Stored vectors are known by this order."""


class Site(NamedTuple):
    """A layer, a point in its block, and perhaps one attention head there."""

    layer: int | str
    """A number. In a row of results it may also be an output mode's name, such as `mix`, or `none`
    for a baseline that reads no layer."""
    point: str = RESIDUAL
    head: int | None = None

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Site":
        """The site that a row of results names."""
        return cls(row["layer"], row.get("site", RESIDUAL), row.get("head"))

    def fields(self) -> dict[str, Any]:
        """As a row of results holds it."""
        fields: dict[str, Any] = {"layer": self.layer}
        if self.point != RESIDUAL:
            fields["site"] = self.point
        if self.head is not None:
            fields["head"] = self.head
        return fields

    @property
    def depth(self) -> int:
        """The layer of a site that is in the model, and so has a number."""
        return int(self.layer)

    @property
    def whole(self) -> "Site":
        """The same point with all its heads, side by side."""
        return Site(self.layer, self.point)

    @property
    def name(self) -> str:
        """Its name in files and batches: `layer3`, `mix`, `mlp-hidden3`, or `head3.5` for head 5 of
        block 3."""
        if self == LEXICAL:
            return "lexical"
        if self.head is not None:
            return f"head{self.layer}.{self.head}"
        if self.point != RESIDUAL:
            return f"{self.point.replace('_', '-')}{self.layer}"
        if isinstance(self.layer, str):
            return self.layer
        return f"layer{self.layer}"

    def columns(self, width: int) -> slice:
        """Which columns of the `whole` site are this one's, given this one's width."""
        first = (self.head or 0) * width
        return slice(first, first + width)

    def __str__(self) -> str:
        """As a message says it, after the word "layer"."""
        if self.head is not None:
            return f"{self.layer}, head {self.head}"
        if self.point != RESIDUAL:
            return f"{self.layer}, {self.point}"
        return str(self.layer)


LEXICAL = Site(-1)
"""The word embeddings without positions. Layer 0 is the embedding output, with them."""
NOWHERE = Site("none")
"""The site of a baseline that reads no vectors."""


def whole_sites(sites: Iterable[Site]) -> tuple[Site, ...]:
    """The distinct whole sites, point by point and then from the bottom up."""
    distinct = {site.whole for site in sites}
    return tuple(sorted(distinct, key=lambda site: (POINTS.index(site.point), site.layer)))


class Reading(NamedTuple):
    """What one probe reads."""

    site: Site
    """What its rows of results call it."""
    sources: tuple[Site, ...]
    """The sites in the model that it reads, side by side."""
    mixes: bool = False
    """Whether it learns a weighted sum of them instead."""

    @classmethod
    def at(cls, site: Site) -> "Reading":
        return cls(site, (site,))
