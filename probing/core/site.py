"""Where in an encoder a probe reads, as rows of results and the names of files say it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

RESIDUAL, HEADS = "residual", "heads"
SITES = (RESIDUAL, "attention", "mlp", "mlp_hidden", HEADS)
"""The points in a block; `residual` is its output. Stored vectors are known by this order."""


class Place(NamedTuple):
    layer: int | str
    """A number, an output mode's name, or `none` for a baseline that reads no layer."""
    site: str = RESIDUAL
    head: int | None = None

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Place":
        return cls(row["layer"], row.get("site", RESIDUAL), row.get("head"))

    def fields(self) -> dict[str, Any]:
        """As a row holds it."""
        site = {} if self.site == RESIDUAL else {"site": self.site}
        return {"layer": self.layer} | site | ({} if self.head is None else {"head": self.head})

    @property
    def name(self) -> str:
        """For a file: `layer3`, `mix`, `mlp-hidden3`, or `head3.5` for head 5 of block 3."""
        if self.head is not None:
            return f"head{self.layer}.{self.head}"
        if self.site != RESIDUAL:
            return f"{self.site.replace('_', '-')}{self.layer}"
        return self.layer if isinstance(self.layer, str) else f"layer{self.layer}"

    def __str__(self) -> str:
        if self.head is not None:
            return f"{self.layer}, head {self.head}"
        return str(self.layer) + ("" if self.site == RESIDUAL else f", {self.site}")
