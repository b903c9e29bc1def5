"""What a probe sees of the encoder: one layer, two side by side, or a mix; perhaps pooled."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from probing.core.site import Reading, Site
from probing.encoder.inputs import Batch


class ScalarMix(nn.Module):
    """gamma * sum of softmax(weights)[l] * layers[l] (Peters et al. 2018)."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(size))
        self.gamma = nn.Parameter(torch.ones(()))

    def forward(self, layers: Sequence[torch.Tensor]) -> torch.Tensor:
        shares = self.gamma * self.weights.softmax(dim=0)
        return _WeightedSum.apply(shares, *layers)


class _WeightedSum(torch.autograd.Function):
    """The sum of shares[l] * layers[l]. Autograd's own would make two temporaries of a layer's size
    for each term, which costs more than a linear probe's step."""

    @staticmethod
    def forward(ctx: Any, shares: torch.Tensor, *layers: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(shares, *layers)
        mixed = shares[0] * layers[0]
        for share, layer in zip(shares[1:], layers[1:], strict=True):
            mixed.addcmul_(share, layer)
        return mixed

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        shares, *layers = ctx.saved_tensors
        flat = gradient.flatten()
        by_share = torch.stack([flat.dot(layer.flatten()) for layer in layers])
        by_layer = [
            share * gradient if is_needed else None
            for share, is_needed in zip(shares, ctx.needs_input_grad[1:], strict=True)
        ]
        return by_share, *by_layer


class Standardizer(nn.Module):
    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("shift", torch.zeros(width))

    def fit(self, mean: torch.Tensor, deviation: torch.Tensor, varies: torch.Tensor) -> None:
        self.scale.copy_(torch.where(varies, 1 / deviation, 0))
        self.shift.copy_(-mean * self.scale)

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        wide = vectors.float()
        spare = wide is not vectors and not wide.requires_grad
        return torch.addcmul(self.shift, wide, self.scale, out=wide if spare else None)


Scales = Mapping[Site, tuple[torch.Tensor, torch.Tensor, torch.Tensor]]
"""By whole site: each feature's mean, its standard deviation, and whether it varies."""


class LayerView(nn.Module):
    def __init__(
        self, reading: Reading, widths: Sequence[int], *, dropout: float, standardize: bool
    ) -> None:
        """`widths` are those of the reading's sources."""
        super().__init__()
        self.sites = reading.sources
        self.widths = tuple(widths)
        self.mix = ScalarMix(len(self.sites)) if reading.mixes else None
        self.standardizers = nn.ModuleList([Standardizer(w) for w in widths if standardize])
        self.dropout = dropout

    def get_output_dim(self) -> int:
        return sum(self.widths) if self.mix is None else self.widths[0]

    def fit(self, scales: Scales) -> None:
        for site, width, standardizer in zip(
            self.sites, self.widths, self.standardizers, strict=False
        ):
            assert isinstance(standardizer, Standardizer)
            standardizer.fit(*(part[site.columns(width)] for part in scales[site.whole]))

    def forward(self, batch: Batch) -> torch.Tensor:
        hidden = self.join([self.read(batch, i) for i in range(len(self.sites))])
        return nn.functional.dropout(hidden, self.dropout, self.training)  # [batch, pieces, width]

    def read(self, batch: Batch, i: int) -> torch.Tensor:
        """Its ith site, standardised."""
        site = self.sites[i]
        vectors = batch[site.whole.name][..., site.columns(self.widths[i])]
        return self.standardizers[i](vectors) if self.standardizers else vectors.float()

    def join(self, layers: list[torch.Tensor]) -> torch.Tensor:
        if self.mix is not None:
            return self.mix(layers)
        return torch.cat(layers, dim=-1) if len(layers) > 1 else layers[0]


def lexical_pooling_for(pooling: str | None) -> str | None:
    """The lexical layer's own pooling, if it needs one. A word embedding knows nothing of its
    sentence, so the first or the final piece can't stand for the words."""
    return "mean" if pooling in ("first", "final") else None


def pool(hidden: torch.Tensor, mask: torch.Tensor, pooling: str | None) -> torch.Tensor:
    """[batch, pieces, width] to [batch, 1, width]; with no `pooling`, unchanged.

    `mask` is true at the pieces to pool.
    """
    padding = ~mask[..., None]
    match pooling:
        case None:
            return hidden
        case "first":
            first = mask.int().argmax(dim=1)
            return hidden.take_along_dim(first[:, None, None], dim=1)
        case "final":
            last = (mask * torch.arange(mask.shape[1], device=mask.device)).amax(dim=1)
            return hidden.take_along_dim(last[:, None, None], dim=1)
        case "mean":
            total = hidden.masked_fill(padding, 0).sum(dim=1, keepdim=True, dtype=torch.float32)
            return total / mask.sum(dim=1).clamp(min=1)[:, None, None]
        case "max":
            largest = hidden.masked_fill(padding, -torch.inf).amax(dim=1, keepdim=True)
            return largest.masked_fill(padding.all(dim=1, keepdim=True), 0)
    raise ValueError(f"unknown pooling {pooling!r}")
