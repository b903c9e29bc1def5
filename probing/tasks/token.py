"""A probe on each piece of a text or a chat. The pieces' logits are aggregated into the row's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from probing.activations.frozen import Activations, EncoderChange
from probing.core.aggregation import Aggregation
from probing.core.bags import Bags
from probing.core.ragged import ranges
from probing.core.scoring import Schema, knows_positive
from probing.data.corpus import Corpus
from probing.data.textfile import shown
from probing.devices.placement import Placement
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import EACH, Batch
from probing.errors import UserError
from probing.probes.heads import SentenceHead, build_classifier
from probing.probes.settings import TokenSettings
from probing.tasks.examples import Examples
from probing.tasks.labelling import Layout
from probing.tasks.pooled import PooledFeatures
from probing.tasks.whole_texts import WholeTextTask

_BY_SPANS = "by_spans"
"""In the schema: whether spans gave the pieces their labels."""


def aggregation_of(settings: TokenSettings, schema: Schema) -> Aggregation:
    aggregate = settings.aggregate
    if aggregate == "auto":
        aggregate = "max" if schema[_BY_SPANS] else "mean"
    return Aggregation(aggregate, settings.window)


class TokenTask(WholeTextTask):
    """Its splits have a target for each row. Its features have a vector for each piece, and `Bags`
    that say whose those are."""

    pooling = EACH
    settings: TokenSettings

    def __init__(
        self,
        name: str,
        corpus: Corpus,
        settings: TokenSettings,
        encoder: Encoder,
        schema: Schema | None = None,
    ) -> None:
        # Not in the settings' validators, which also see the global keys of runs without this kind.
        if settings.pool_over == "span":
            raise UserError(
                f"{name}: pool_over = span is for sentence tasks; a token task labels pieces by "
                f"`spans_column`, so set {name}.pool_over = auto"
            )
        if settings.label_type == "real":
            raise UserError(
                f"{name}: a token task needs two classes; set {name}.label_type = class, or "
                "kind = sentence"
            )
        settings = settings.model_copy(update={"metric": settings.metric or "auroc"})
        super().__init__(name, corpus, settings, encoder, schema)
        self.aggregation = aggregation_of(settings, self.schema)
        self._check_positive()

    def features(
        self,
        examples: Examples,
        placement: Placement,
        activations: Activations | None,
        change: EncoderChange | None = None,
    ) -> PooledFeatures:
        by_piece = super().features(self.unpacked(examples), placement, activations, change)
        return replace(by_piece, bags=self._bags(examples))

    def unpacked(self, examples: Examples) -> Examples:
        """Each piece's span is its number among those that the store keeps of its text."""
        targets = self._bags(examples).targets(examples.targets)
        numbers = ranges(np.zeros_like(targets.lengths), targets.lengths).astype(np.int32)
        spans = np.repeat(numbers[:, None, None], 2, axis=2)
        return replace(examples, targets=targets, spans=spans, marks=None)

    def lay_out(self, examples: Examples, rows: np.ndarray) -> Layout:
        """Of `unpacked` examples: the whole batch in one row, with no padding."""
        pieces = examples.targets.rows_of(rows)
        mask = torch.ones(1, len(pieces), dtype=torch.bool)
        batch = {"attention_mask": mask, "target_mask": mask}
        owners = examples.targets.owners[pieces]
        return Layout(owners[None], examples.spans[pieces, 0, 0][None], batch)

    def collate(self, examples: Examples, rows: np.ndarray) -> Batch:
        raise NotImplementedError("no gradient descent trains a probe on pieces")

    def build_head(self, input_dim: int, frozen: bool) -> nn.Module:
        classifier = build_classifier(self.settings, input_dim, self.scheme.outputs, frozen)
        return SentenceHead([], classifier, self.scheme.objective)

    def represent(self, hidden: torch.Tensor, batch: Batch) -> torch.Tensor:
        return hidden

    def annotate(self, split: str, outputs: np.ndarray) -> Iterator[dict[str, Any]]:
        scores = self.scheme.measures(outputs)[:, 0].tolist()
        for line, score in zip(super().annotate(split, outputs), scores, strict=True):
            yield line | {"preds": line["preds"] | {"score": float(f"{score:.8g}")}}

    @staticmethod
    def make_records(
        sentences: Sequence[Any], spans: Sequence[Any] | None, label: str
    ) -> list[Any]:
        if spans is not None:
            raise UserError("a token probe scores every piece, and takes no `spans`; leave it out")
        return WholeTextTask.make_records(sentences, None, label)

    @property
    def _aggregation(self) -> Aggregation:
        assert self.aggregation is not None
        return self.aggregation

    def _bags(self, examples: Examples) -> Bags:
        assert self.scheme.positive is not None
        offsets = np.append(0, np.cumsum(examples.texts.pooled_counts))
        marks = None if examples.marks is None else examples.marks.values
        return Bags(offsets, marks, self._aggregation, self.scheme.positive)

    def _infer_schema(self, split: str, examples: Examples, loss: str = "softmax") -> Schema:
        place = self.corpus.describe(split)
        counts = examples.targets.label_counts()
        by_spans = examples.marks is not None
        if by_spans and len(counts) < 2:
            lack, remedy = ("every", "without") if "1" in counts else ("no", "with")
            raise UserError(
                f"{place}: {lack} row has a span in `spans_column`, and a probe is scored by how "
                f"it tells those that have one from the others; add rows {remedy} any"
            )
        schema = super()._infer_schema(split, examples, loss)
        if len(schema["labels"]) != 2 or schema["loss"] != "softmax":
            raise UserError(
                f"{place}: a token task needs one of two classes for each row, and {self.name} has "
                f"the labels {shown(sorted(counts))}; check `label_column` and "
                "`label_separator`, keep two with `where`, or set kind = sentence"
            )
        return {**schema, _BY_SPANS: by_spans}

    def _check_positive(self) -> None:
        """The greatest of one class's logits is the least of the other's."""
        label = self.settings.positive_label
        if self.schema[_BY_SPANS] and self.scheme.positive != 1:
            raise UserError(
                f"{self.name}: positive_label is {label!r}, but with `spans_column` the positive "
                "rows are those with a span; remove it"
            )
        if self._aggregation.name != "mean" and not knows_positive(self.schema, label):
            raise UserError(
                f"{self.name}: aggregate = {self._aggregation.name} looks for one class, and its "
                f"labels don't say which; set positive_label to "
                f"{' or '.join(map(shown, self.labels))}"
            )
