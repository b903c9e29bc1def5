"""Edge probing (Tenney et al. 2019): labels on one span of words, or on a pair."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from numbers import Integral
from operator import index
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from probing.core.kin import copy_keys
from probing.core.ragged import Ragged, RaggedBuilder, length_mask, ranges
from probing.core.scoring import Schema
from probing.data.records import EdgeRecord, Span, Target, split_words, text_of
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Batch, Texts
from probing.errors import UserError
from probing.probes import span_options
from probing.probes import spans as extractors
from probing.probes.heads import EdgeHead, Projection, build_classifier
from probing.probes.settings import EdgeSettings
from probing.tasks.examples import Examples, LabelCollector
from probing.tasks.labelling import Layout
from probing.tasks.pooled import Pooling
from probing.tasks.tokenized import TextTask
from probing.training.task import unknown_id


class EdgeTask(TextTask):
    """Labels on spans. To probe them with a head of your own, override `build_head(input_dim,
    frozen)`, and pass the subclass to `register_kind`."""

    class_metric = "f1"
    settings: EdgeSettings

    def collate(self, examples: Examples, rows: np.ndarray) -> Batch:
        targets = examples.targets.rows_of(rows)
        counts = examples.targets.count_in(rows)
        mask = length_mask(counts)
        spans = np.zeros((*mask.shape, self.schema["spans"], 2), np.int64)
        spans[mask] = examples.spans[targets]
        batch = examples.targets.gold(targets, mask) | _span_tensors(spans)
        if self._skips_first:
            batch["pool_mask"] = torch.from_numpy(length_mask(examples.lengths[rows]))
            batch["pool_mask"][:, 0] = False
        return batch

    def lay_out(self, examples: Examples, rows: np.ndarray) -> Layout:
        """The whole batch in one row, with only the pieces that some span reads: no padding."""
        if not span_options.is_local(self.settings.classifier_span_pooling):
            return super().lay_out(examples, rows)
        context = self.settings.edgeprobe_cnn_context
        # Texts end to end, with masked cells around each so that no kernel reaches across.
        lengths = examples.texts.lengths[rows]
        widths = lengths + 2 * context
        positions = ranges(np.full_like(widths, -context), widths)
        real = (positions >= int(self._skips_first)) & (positions < np.repeat(lengths, widths))
        targets = examples.targets.rows_of(rows)
        counts = examples.targets.count_in(rows)
        origins = np.repeat(np.cumsum(widths) - widths + context, counts)
        spans = examples.spans[targets] + origins[:, None, None]

        opened = np.bincount(spans[..., 0].ravel() - context, minlength=len(real) + 1)
        closed = np.bincount(spans[..., 1].ravel() + context + 1, minlength=len(real) + 1)
        read = np.cumsum(opened - closed)[:-1] > 0
        batch = examples.targets.gold(targets, np.ones((1, len(targets)), bool))
        batch |= _span_tensors((np.cumsum(read) - 1)[spans][None])
        batch["attention_mask"] = torch.from_numpy(real[read][None])
        return Layout(np.repeat(rows, widths)[read][None], (positions * real)[read][None], batch)

    def build_head(self, input_dim: int, frozen: bool) -> nn.Module:
        settings = self.settings
        spans = self.schema["spans"]
        pooling = settings.classifier_span_pooling
        context = settings.edgeprobe_cnn_context
        copies = range(1 if settings.edgeprobe_symmetric else spans)
        projections: list[nn.Module] = []
        # A linear classifier absorbs a projection that only linear steps follow.
        if context or not (self.is_linear and span_options.is_linear(pooling)):
            width = settings.classifier_hid_dim
            projections = [Projection(input_dim, width, context) for _ in copies]
            input_dim = width
        poolers: list[Any] = [extractors.build_extractor(pooling, input_dim) for _ in copies]
        joined = spans * poolers[0].get_output_dim()
        classifier = build_classifier(settings, joined, self.scheme.outputs, frozen)
        return EdgeHead(projections, poolers, classifier, self.scheme.objective, spans)

    def represent(self, hidden: torch.Tensor, batch: Batch) -> torch.Tensor:
        """The mean of each span's pieces, the spans side by side."""
        return self._extract(extractors.MeanSpanExtractor(hidden.shape[-1]), hidden, batch)

    def target_pooling(self) -> Pooling:
        """A linear probe may read a span's ends. Otherwise it is the span's mean."""
        pooling = self.settings.classifier_span_pooling
        if self.settings.why_not_linear() or not (terms := span_options.terms(pooling)):
            return super().target_pooling()

        def ends(hidden: torch.Tensor, batch: Batch) -> torch.Tensor:
            return self._extract(
                extractors.build_extractor(pooling, hidden.shape[-1]), hidden, batch
            )

        return Pooling(pooling, self.schema["spans"] * len(terms), ends)

    def _extract(self, extractor: nn.Module, hidden: torch.Tensor, batch: Batch) -> torch.Tensor:
        vectors = [
            extractor(hidden, batch[f"span{i + 1}"], batch["attention_mask"], batch["target_mask"])
            for i in range(self.schema["spans"])
        ]
        return torch.cat(vectors, dim=-1) if len(vectors) > 1 else vectors[0]

    def read_pieces(self, texts: Texts) -> np.ndarray:
        """All but a decoder's start token."""
        is_read = super().read_pieces(texts)
        if self._skips_first:
            is_read[texts.ids.offsets[:-1]] = False
        return is_read

    def written_words(self, split: str) -> Iterator[str]:
        """The last word of `span1`."""
        for record in self.corpus.read(split):
            yield from (record.words[target.spans[0][1] - 1] for target in record.targets)

    def quote(self, split: str) -> Iterator[dict[str, Any]]:
        for record in self.corpus.read(split):
            yield from ({"words": record.words, "spans": target.spans} for target in record.targets)

    def annotate(self, split: str, outputs: np.ndarray) -> Iterator[dict[str, Any]]:
        predictions = self._predictions(outputs)
        for record in self.corpus.read(split):
            annotated = record.to_json()
            for target in annotated.get("targets", ()):
                target["preds"] = next(predictions)
            yield annotated

    @staticmethod
    def default_spans(sentences: Sequence[Any], schema: Schema) -> list[list[Span]] | None:
        return each_word(sentences) if schema["spans"] == 1 else None

    @staticmethod
    def make_records(
        sentences: Sequence[Any], spans: Sequence[Any] | None, label: str
    ) -> list[Any]:
        if spans is None or len(spans) != len(sentences):
            raise UserError("an edge probe needs `spans`: a list of targets for each sentence")
        records = []
        for i, (sentence, targets) in enumerate(zip(sentences, spans, strict=True)):
            words = split_words(sentence) if isinstance(sentence, str) else tuple(sentence)
            checked = (
                Target(_spans(each, len(words), f"spans[{i}]"), (label,)) for each in targets
            )
            records.append(EdgeRecord(words, tuple(checked), f"sentences[{i}]"))
        return records

    def read(self, split: str, encoder: Encoder) -> Examples:
        ids = RaggedBuilder()
        edges = RaggedBuilder()
        labels = LabelCollector()
        sentences = []
        spans = without_targets = word_count = unknown = 0
        mark = unknown_id(encoder)
        lacks_start = self._skips_first and not encoder.pieces.prefix
        for record in cast(Iterator[EdgeRecord], self.corpus.read(split)):
            if not record.targets:
                without_targets += 1
                continue
            # Here, so that a caller's words are prepared like those of any file.
            words = [word.strip(" \t\r\n") or word for word in record.words]
            pieces, bounds = encoder.pieces.encode_words(words)
            word_count += len(words)
            if mark in pieces:
                unknown += sum(mark in pieces[a:b] for a, b in pairwise(bounds))
            spans = spans or len(record.targets[0].spans)
            row: list[int] = []
            for target in record.targets:
                if len(target.spans) != spans:
                    raise UserError(
                        f"{record.place}: a target has {len(target.spans)} span(s), and those "
                        f"before it have {spans}; put them in separate tasks"
                    )
                for start, end in target.spans:
                    row += bounds[start], bounds[end] - 1
            if lacks_start and 0 in row:
                raise UserError(
                    f"{record.place}: the tokenizer has no start token, so a target has the "
                    "decoder's first position, whose vector is many times the size of the others; "
                    "give the tokenizer a bos_token, or set start_token = 0 to read that position"
                )
            labels.extend([target.labels for target in record.targets])
            ids.append(pieces)
            sentences.append(text_of(record))
            edges.append(row)
        if not spans:
            raise UserError(
                f"{self.corpus.describe(split)}: no sentence has a target for {self.name}; "
                "check `format` and `annotation`"
            )
        texts = Texts(ids.build())
        flat = edges.build()
        targets = Ragged(flat.values.reshape(-1, spans, 2), flat.offsets // (2 * spans))
        windowed = self.count_windowed(split, texts, encoder)
        notes = {"windowed": windowed, "sentences_without_targets": without_targets}
        notes |= self.count_unknown(split, unknown, word_count, "words")
        return Examples.of(texts, targets, *labels.build(), notes, copies=copy_keys(sentences))

    @property
    def _skips_first(self) -> bool:
        """Whether the first position is a decoder's start token. Its vector is many times the size
        of the others, so no probe reads it, even as a word's neighbour."""
        return self.settings.start_token and self._encoder.windows.causal

    def _infer_schema(self, split: str, examples: Examples, loss: str = "softmax") -> Schema:
        schema = super()._infer_schema(split, examples, self.settings.span_classifier_loss_fn)
        return {**schema, "spans": examples.spans.shape[1]}

    def _check(self, split: str) -> None:
        super()._check(split)
        examples = self.splits[split]
        place = self.corpus.describe(split)
        if (spans := examples.spans.shape[1]) != self.schema["spans"]:
            raise UserError(
                f"{place}: its targets have {spans} span(s), but {self.name}'s probe takes "
                f"{self.schema['spans']}; use files of one task"
            )


def each_word(sentences: Sequence[Any]) -> list[list[Span]]:
    """For a caller's sentences, a span on each word."""
    counts = [len(split_words(each) if isinstance(each, str) else each) for each in sentences]
    if 0 in counts:
        raise UserError(f"sentences[{counts.index(0)}] has no words")
    return [[(i, i + 1) for i in range(count)] for count in counts]


def _span_tensors(spans: np.ndarray) -> Batch:
    """[batch, targets, spans, 2] to `span1` and perhaps `span2`."""
    return {f"span{i + 1}": torch.from_numpy(spans[:, :, i].copy()) for i in range(spans.shape[2])}


def _spans(target: Any, words: int, place: str) -> tuple[Span, ...]:
    """A span, or a pair of spans, given by a caller."""
    try:
        given = [target] if isinstance(target[0], Integral) else target
        spans = tuple((index(start), index(end)) for start, end in given)
    except (TypeError, ValueError, IndexError):
        raise UserError(f"{place}: {target!r} is not (start, end) or a pair of those") from None
    if not all(0 <= start < end <= words for start, end in spans):
        raise UserError(
            f"{place}: {target!r} isn't within the sentence's {words} words "
            "(spans are half-open, from 0)"
        )
    return spans
