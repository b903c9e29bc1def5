"""What is trained for a task, and an encoder that is trained through several of those."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from probing.encoder.inputs import Batch

if TYPE_CHECKING:  # Probes on given vectors need no transformers.
    from probing.encoder.encoder import Encoder


class TaskModule(nn.Module, ABC):
    fresh_weights: Sequence[str] = ()
    """Those of a transformers head's weights that no checkpoint gave."""
    lexical_pooling: str | None = None
    """How a probe's lexical layer is pooled; None if like its other layers, or if it has none."""

    @abstractmethod
    def forward(self, batch: Batch, encoder: "Encoder | None") -> Batch:
        """Batch-first tensors. `loss`, [1], is the sum over the targets; a `text_loss`, if there is
        one, is a further sum over the texts."""

    @property
    def exported(self) -> Any:
        """The transformers model to save in place of the bare encoder, if any."""
        return None

    def own_weights(self) -> dict[str, torch.Tensor]:
        """Those that aren't the encoder's."""
        return self.state_dict()

    def load_own_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        self.load_state_dict(weights)


class ProbeSet(nn.Module):
    """Modules that take turns. With an encoder they read token ids; without, stored layers."""

    def __init__(self, probes: Sequence[TaskModule], encoder: "Encoder | None") -> None:
        super().__init__()
        self.probes = nn.ModuleList(probes)
        self.encoder = encoder

    def forward(self, batch: Batch, index: int = 0) -> Batch:
        return self.probes[index](batch, self.encoder)
