"""A probe, and an encoder that is trained through probes."""

from collections.abc import Sequence

from torch import nn

from probing.models.encoder import Encoder
from probing.models.inputs import Batch
from probing.models.pooling import pool
from probing.models.view import LayerView


class Probe(nn.Module):
    """A head on a view of the layers in a batch, wherever those came from."""

    def __init__(self, view: LayerView, head: nn.Module, pooling: str | None) -> None:
        super().__init__()
        self.view = view
        self.head = head
        self.pooling = pooling
        """How each layer is pooled before the probe gets it; None for a vector per piece."""

    def forward(self, batch: Batch) -> Batch:
        return self.head(self.view(batch), batch)


class ProbeSet(nn.Module):
    """Probes that take turns. With an encoder they read token ids; without, stored layers."""

    def __init__(self, probes: Sequence[Probe], encoder: Encoder | None) -> None:
        super().__init__()
        self.probes = nn.ModuleList(probes)
        self.encoder = encoder

    def forward(self, batch: Batch, index: int = 0) -> Batch:
        probe = self.probes[index]
        assert isinstance(probe, Probe)
        if self.encoder is not None:
            layers = self.encoder(batch, probe.view.layers)
            mask = batch["attention_mask"]
            batch = batch | {key: pool(layer, mask, probe.pooling) for key, layer in layers.items()}
        return probe(batch)
