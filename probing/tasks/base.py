"""What the rest of the package knows of a task."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import nn

from probing.data.corpus import Corpus
from probing.errors import UserError, did_you_mean
from probing.metrics import LabelMetrics
from probing.models.encoder import Encoder
from probing.models.inputs import Batch
from probing.ragged import length_mask
from probing.tasks.examples import Examples
from probing.tasks.settings import LabellingSettings

logger = logging.getLogger(__name__)

Schema = Mapping[str, Any]
"""What a trained head fixes about its task, such as the labels and their order, as JSON."""


class Layout(NamedTuple):
    """A batch for a frozen encoder's vectors: cell [i, j] of each layer is to hold the vector of
    text `texts[i, j]` at `positions[i, j]`."""

    texts: np.ndarray
    positions: np.ndarray
    batch: Batch


class Task(ABC):
    """A stateless factory of batches, heads and metrics for one data set."""

    metric: ClassVar[str]
    """What validation maximises."""
    pooling: str | None = None
    """How each layer is reduced before the head; None for a vector per piece."""

    def __init__(
        self,
        name: str,
        corpus: Corpus,
        settings: LabellingSettings,
        encoder: Encoder,
        schema: Schema | None = None,
    ) -> None:
        """Read and tokenize the data. Without a trained head's `schema`, the data decide it."""
        self.name = name
        self.corpus = corpus
        self.settings = settings
        found = {split: self._read(split, encoder) for split in corpus.splits}
        self.schema = schema or self._infer_schema(found)
        self.splits = {split: examples.relabel(self.labels) for split, examples in found.items()}
        for split in self.splits:
            self._check(split, encoder)
        seen = {label for examples in self.splits.values() for label in examples.label_names}
        for label in set(settings.exclude_labels) - seen:
            logger.warning(
                "%s: exclude_labels has %r, which the data lacks%s",
                *(name, label, did_you_mean(label, seen)),
            )

    @property
    def labels(self) -> list[str]:
        return self.schema["labels"]

    @property
    def is_linear(self) -> bool:
        return self.settings.classifier == "log_reg"

    @property
    def scored_splits(self) -> list[str]:
        """Those to evaluate: a test set may come without labels."""
        held_out = (split for split in ("val", "test") if split in self.splits)
        return [split for split in held_out if not self.splits[split].notes.get("unlabelled")]

    def describe(self, split: str) -> dict[str, Any]:
        """Counts for the results file."""
        examples = self.splits[split]
        unseen = {k: n for k, n in examples.label_counts().items() if k not in self.labels}
        counts = {"sentences": len(examples), "targets": examples.count(), **examples.notes}
        return {**counts, "unseen_labels": unseen, "data": self.corpus.digest(split)}

    @abstractmethod
    def collate(self, examples: Examples, rows: np.ndarray) -> Batch:
        """What the head needs beside the vectors, for texts padded as in `Texts.batch`."""

    def lay_out(self, examples: Examples, rows: np.ndarray) -> Layout:
        """A batch for stored vectors, by default in the shape of `collate`'s."""
        lengths = np.ones_like(rows) if self.pooling else examples.texts.lengths[rows]
        mask = length_mask(lengths)
        batch = self.collate(examples, rows) | {"attention_mask": torch.from_numpy(mask)}
        positions = np.arange(mask.shape[1]) * mask
        return Layout(np.broadcast_to(rows[:, None], mask.shape), positions, batch)

    @abstractmethod
    def build_head(self, input_dim: int, frozen: bool) -> nn.Module:
        """A module as `probing.models.heads` describes."""

    @abstractmethod
    def build_metrics(self, examples: Examples) -> LabelMetrics: ...

    def update_metrics(self, metrics: LabelMetrics, output: Batch, batch: Batch) -> None:
        metrics.update(self._decide(output["logits"]), batch["labels"] > 0, batch["target_mask"])

    def predict(self, output: Batch, batch: Batch) -> torch.Tensor:
        """[targets, labels]: probabilities, in the order of the batch's targets."""
        return self._probabilities(output["logits"].float())[batch["target_mask"]]

    @abstractmethod
    def annotate(self, split: str, predictions: np.ndarray) -> Iterator[dict[str, Any]]:
        """The split's records, in order, with the rows of `predict` added."""

    @abstractmethod
    def _read(self, split: str, encoder: Encoder) -> Examples: ...

    def _decide(self, logits: torch.Tensor) -> torch.Tensor:
        best = logits.argmax(dim=-1, keepdim=True)
        return best == torch.arange(logits.shape[-1], device=logits.device)

    def _probabilities(self, logits: torch.Tensor) -> torch.Tensor:
        return logits.softmax(dim=-1)

    def _infer_schema(self, splits: Mapping[str, Examples]) -> Schema:
        split = "train" if "train" in splits else next(iter(splits))
        counts = splits[split].label_counts()
        if split == "train" and all(n == splits[split].count() for n in counts.values()):
            raise UserError(
                f"{self.corpus.describe(split)}: every training example of {self.name} has the "
                f"same labels, {sorted(counts)}; a probe needs at least two classes"
            )
        declared = self.corpus.declared_labels or ()
        return {"labels": [*declared, *sorted(counts.keys() - set(declared))]}

    def _check(self, split: str, encoder: Encoder) -> None:
        examples = self.splits[split]
        if (largest := examples.texts.ids.values.max()) >= encoder.vocabulary_size:
            raise UserError(
                f"the tokenizer gives id {largest} on {self.corpus.describe(split)}, but the model "
                f"has {encoder.vocabulary_size} embeddings; use the model's own tokenizer"
            )
        if unseen := self.describe(split)["unseen_labels"]:
            logger.warning(
                "%s: %d gold labels in %s never occur in training, and count as misses: %s",
                *(self.name, sum(unseen.values()), split, ", ".join(list(unseen)[:10])),
            )


def rounded(probabilities: np.ndarray) -> list[float]:
    """fp32 values with no more digits than they have."""
    return [float(f"{value:.8g}") for value in probabilities.tolist()]
