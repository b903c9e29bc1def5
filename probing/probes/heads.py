"""A probe, and its heads: from a view's vectors and a batch's labels to logits and a loss."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import nn

from probing.core.objectives import Objective
from probing.core.site import LEXICAL, whole_sites
from probing.encoder.inputs import Batch, pooled_pieces
from probing.encoder.task_module import TaskModule
from probing.encoder.view import LayerView, lexical_pooling_for, pool
from probing.probes.settings import ClassifierSettings

if TYPE_CHECKING:  # Probes on given vectors need no transformers.
    from probing.encoder.encoder import Encoder


class Probe(TaskModule):
    """A head on a view of the layers: the encoder's or, without one, those in the batch."""

    def __init__(self, view: LayerView, head: nn.Module, pooling: str | None) -> None:
        super().__init__()
        self.view = view
        self.head = head
        self.pooling = pooling
        """How each layer is pooled before the probe gets it; None for a vector per piece."""
        self.lexical_pooling = lexical_pooling_for(pooling) if LEXICAL in view.sites else None

    def forward(self, batch: Batch, encoder: "Encoder | None") -> Batch:
        if encoder is not None:
            batch = dict(batch)
            mask = pooled_pieces(batch)
            for name, vectors in encoder(batch, whole_sites(self.view.sites)).items():
                own_pooling = self.lexical_pooling if name == LEXICAL.name else None
                batch[name] = pool(vectors, mask, own_pooling or self.pooling)
        return self.head(self.view(batch), batch)

    def make_linear(self, classifier: nn.Module) -> None:
        """Give it a classifier that standardises the targets' vectors itself."""
        self.view.standardizers = nn.ModuleList()
        self.head.classifier = classifier


class Scale(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return self.factor * vectors


class Projection(nn.Module):
    """A convolution over pieces, of kernel 1 + 2 * context, that reads zeros beyond the text."""

    def __init__(self, input_dim: int, output_dim: int, context: int) -> None:
        super().__init__()
        self.context = context
        # As a matrix product, which is the same function and much faster than Conv1d on a CPU.
        self.linear = nn.Linear(input_dim * (1 + 2 * context), output_dim)

    def forward(self, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if self.context:
            hidden = hidden.masked_fill(~mask[..., None], 0)
            padded = nn.functional.pad(hidden, (0, 0, self.context, self.context))
            hidden = padded.unfold(1, 1 + 2 * self.context, 1).flatten(2)
        return self.linear(hidden)


class EdgeHead(nn.Module):
    """Per span, a projection (if any) and an extractor; then a classifier on the spans' vectors.

    One projection and one extractor serve both spans of a symmetric head.
    """

    def __init__(
        self,
        projections: Sequence[nn.Module],
        extractors: Sequence[nn.Module],
        classifier: nn.Module,
        objective: Objective,
        spans: int,
    ) -> None:
        super().__init__()
        self.projections = nn.ModuleList(projections)
        self.extractors = nn.ModuleList(extractors)
        self.classifier = classifier
        self.spans = spans
        self.objective = objective

    def forward(self, hidden: torch.Tensor, batch: Batch) -> Batch:
        logits = self.classifier(self.features(hidden, batch))  # [batch, targets, labels]
        return self.objective.output(logits, batch)

    def features(self, hidden: torch.Tensor, batch: Batch) -> torch.Tensor:
        mask = batch["attention_mask"]  # [batch, pieces]
        readable = pooled_pieces(batch)
        projected = [projection(hidden, readable) for projection in self.projections] or [hidden]
        vectors = [
            self.extractors[i % len(self.extractors)](
                projected[i % len(projected)],
                batch[f"span{i + 1}"],  # [batch, targets, 2], ends included
                sequence_mask=mask,
                span_indices_mask=batch["target_mask"],
            )
            for i in range(self.spans)
        ]
        return torch.cat(vectors, dim=-1) if self.spans > 1 else vectors[0]


class AttentionPool(nn.Module):
    """The pooled pieces, weighted by the softmax of a learnt score. It begins as their mean."""

    def __init__(self, input_dim: int) -> None:
        super().__init__()
        self.score = nn.Linear(input_dim, 1, bias=False)
        self.scale = input_dim**-0.5  # so that the classifier's rate suits it too
        nn.init.zeros_(self.score.weight)

    def forward(self, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        hidden = hidden.masked_fill(~mask[..., None], 0)
        scores = (self.scale * self.score(hidden).float()).masked_fill(~mask[..., None], -torch.inf)
        return (scores.softmax(dim=1) * hidden).sum(dim=1, keepdim=True)


class SentenceHead(nn.Module):
    """A projection (if any) and a classifier, on a sentence's pooled vector."""

    def __init__(
        self,
        projections: Sequence[nn.Module],
        classifier: nn.Module,
        objective: Objective,
        attention: AttentionPool | None = None,
    ) -> None:
        super().__init__()
        self.attention = attention
        self.projections = nn.ModuleList(projections)
        self.classifier = classifier
        self.objective = objective

    def forward(self, hidden: torch.Tensor, batch: Batch) -> Batch:
        logits = self.classifier(self.features(hidden, batch))  # [batch, 1, labels]
        return self.objective.output(logits, batch)

    def features(self, hidden: torch.Tensor, batch: Batch) -> torch.Tensor:
        if self.attention:
            hidden = self.attention(hidden, pooled_pieces(batch))
        for projection in self.projections:
            hidden = projection(hidden)
        return hidden


_HIDDEN_LAYERS = {"log_reg": 0, "mass_mean": 0, "mlp": 1, "fancy_mlp": 2, "sigmoid_mlp": 1}


def build_classifier(
    settings: ClassifierSettings, input_dim: int, outputs: int, frozen: bool
) -> nn.Sequential:
    modules: list[nn.Module] = []
    width = settings.classifier_hid_dim
    for _ in range(_HIDDEN_LAYERS[settings.classifier]):
        linear, dropout = nn.Linear(input_dim, width), nn.Dropout(settings.classifier_dropout)
        if settings.classifier == "sigmoid_mlp":
            modules += [linear, dropout, nn.Sigmoid()]
        else:
            modules += [linear, nn.Tanh(), nn.LayerNorm(width), dropout]
        input_dim = width
    last = nn.Linear(input_dim, outputs)
    if frozen and not modules:
        # A linear probe has no symmetry to break, and would keep the noise of a random start in
        # the directions where the features hardly vary.
        nn.init.zeros_(last.weight)
    return nn.Sequential(*modules, last)
