"""The structural probe (Hewitt and Manning 2019): a linear map under which the squared distance
between two words' vectors is their distance in the tree, or a vector's squared norm its depth."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import nn

from probing.core.metrics import Metrics
from probing.core.objectives import Objective
from probing.core.ragged import length_mask
from probing.core.scoring import LabelSpace, Schema, SplitScore
from probing.core.targets import Targets
from probing.data.corpus import Corpus
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Batch
from probing.errors import UserError
from probing.probes.heads import EdgeHead, Scale
from probing.probes.settings import EdgeSettings, StructuralSettings
from probing.probes.spans import MeanSpanExtractor
from probing.tasks import trees
from probing.tasks.edge import EdgeTask, each_word
from probing.tasks.examples import Examples
from probing.tasks.labelling import Layout
from probing.training.schedule import TrainingDefaults

_DRAWN, _DRAWN_LENGTHS = 4, range(7, 14)
"""How many trees the report draws, and of how many words."""


class TreeLoss(Objective):
    """The L1 error, over n² for a sentence of n words, or for depths over n. The logits are each
    word's mapped vector."""

    def totals(self, logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        total = logits.new_zeros(len(logits))
        for part in (key.removeprefix("tree_gold") for key in batch if key.startswith("tree_gold")):
            gold, words = batch[f"tree_gold{part}"], logits
            if (places := batch.get(f"tree_places{part}")) is not None:
                words = logits[:, 0].index_select(1, places.flatten()).unflatten(1, places.shape)
            if gold.ndim == 3:
                with torch.autocast(words.device.type, enabled=False):
                    products = words @ words.mT
                squares = products.diagonal(dim1=-2, dim2=-1)
                found = torch.add(squares[..., None] + squares[..., None, :], products, alpha=-2)
            else:
                found = words.square().sum(dim=-1)
            total = total + ((found - gold).abs() * batch[f"tree_weights{part}"]).flatten(1).sum(1)
        return total

    def losses(self, logits: torch.Tensor, gold: torch.Tensor) -> torch.Tensor:
        raise TypeError("a word has no loss apart from its sentence")

    def predict(self, logits: torch.Tensor) -> torch.Tensor:
        return logits

    decide = predict


class _WordCount:
    """Training stops by the loss, so validation needs nothing more."""

    def __init__(self) -> None:
        self.counts = torch.zeros(1, dtype=torch.int64)

    def compute(self) -> dict[str, float]:
        return {}

    def details(self) -> dict[str, Any]:
        return {}


class Trees(LabelSpace):
    """A word's label is its head, and whether it is punctuation."""

    def __init__(self, schema: Schema) -> None:
        self.objective, self.outputs = TreeLoss(), schema["rank"]
        self.metric = "uuas" if schema["loss"] == "distance" else "root_accuracy"

    def adopt(self, targets: Targets, place: str) -> Targets:
        heads = [int(name.split()[0]) for name in targets.label_names]
        return replace(targets, label_values=np.array(heads, np.float64))

    def build_metrics(self, targets: Targets) -> Any:
        return _WordCount()

    def guess(self, means: torch.Tensor) -> torch.Tensor:
        raise TypeError("a tree's baseline is the chain")

    def answers(self, logits: torch.Tensor) -> list[Any]:
        raise TypeError("a tree is predicted for a whole sentence")


class StructuralTask(EdgeTask):
    stops_by_loss = True
    has_majority = False
    centres = False  # depth is measured from the model's own origin

    def __init__(
        self,
        name: str,
        corpus: Corpus,
        settings: StructuralSettings,
        encoder: Encoder,
        schema: Schema | None = None,
    ) -> None:
        own = {
            "labels": [],
            "loss": corpus.annotation or "distance",
            "rank": settings.rank,
            "spans": 1,
        }
        reading = EdgeSettings(src_lang=settings.src_lang, start_token=settings.start_token)
        super().__init__(name, corpus, reading, encoder, schema or own)
        self._by_distance = self.schema["loss"] == "distance"

    def label_space(self) -> LabelSpace:
        return Trees(self.schema)

    def training_defaults(self, targets_per_step: float) -> TrainingDefaults:
        return TrainingDefaults(lr=1e-2, epochs=4, least_steps=600)

    def build_head(self, input_dim: int, frozen: bool) -> nn.Module:
        # Scaled so that distances begin near those of a tree, and one rate suits any width.
        rank = self.scheme.outputs
        linear = nn.Linear(input_dim, rank, bias=False)
        nn.init.normal_(linear.weight, std=0.1)
        mapping = nn.Sequential(linear, Scale(15 / math.sqrt(input_dim * rank)))
        return EdgeHead([], [MeanSpanExtractor(input_dim)], mapping, self.scheme.objective, 1)

    def collate(self, examples: Examples, rows: np.ndarray) -> Batch:
        return super().collate(examples, rows) | self._gold(examples, rows, "")

    def lay_out(self, examples: Examples, rows: np.ndarray) -> Layout:
        """The words are in one row. For the loss they are padded, among sentences of like
        length."""
        layout, lengths = super().lay_out(examples, rows), examples.targets.lengths[rows]
        starts, parts = np.cumsum(lengths) - lengths, np.ceil(np.log2(lengths / 12)).clip(min=0)
        for part in np.unique(parts):
            own = np.flatnonzero(parts == part)
            mask = length_mask(lengths[own])
            places = (starts[own, None] + np.arange(mask.shape[1])) * mask
            layout.batch.update(self._gold(examples, rows[own], f"{part:.0f}"))
            layout.batch[f"tree_places{part:.0f}"] = torch.from_numpy(places)
        return layout

    def update_metrics(self, metrics: Metrics, output: Batch, batch: Batch) -> None:
        count = batch["target_mask"].sum()
        metrics.counts = metrics.counts.to(count.device) + count

    def judge(self, scores: Any) -> float:
        return 0.0  # which leaves the choice to the loss

    def score(self, targets: Targets, outputs: np.ndarray) -> SplitScore:
        terms, correlations = np.zeros((len(targets.lengths), 2)), []
        for rows, words in _by_length(targets):
            heads, kept = _heads(targets)[words], _is_word(targets)[words]
            found = self._measure(outputs[words])
            count = trees.attachment_terms if self._by_distance else trees.root_terms
            terms[rows] = count(found, heads, kept)
            if words.shape[1] in trees.SPEARMAN_LENGTHS:
                correlations.append(trees.mean_spearman(found, self._true(heads)))
        right, total = terms.sum(axis=0)
        scores = {self.metric: float(right / total) if total else math.nan}
        scores["spearman"] = fmean(correlations) if correlations else math.nan
        return SplitScore(len(targets.lengths), math.nan, scores, {}, terms, outputs)

    def plain_baselines(self, examples: Examples) -> dict[str, np.ndarray]:
        """The chain joins each word to the next, from the first as its root."""
        lengths = examples.targets.lengths
        positions = np.arange(lengths.sum()) - np.repeat(examples.targets.offsets[:-1], lengths)
        return {"chain": positions[:, None].astype(np.float32)}

    def measures(self, targets: Targets, outputs: np.ndarray) -> list[np.ndarray]:
        """For each sentence, its words' predicted distances or depths."""
        return [self._measure(x[None])[0] for x in np.split(outputs, targets.offsets[1:-1])]

    def answers(self, targets: Targets, outputs: np.ndarray) -> list[Any]:
        """For each sentence: its tree's edges, as pairs of words from 0; or its words' depths."""
        found = self.measures(targets, outputs)
        if not self._by_distance:
            return [each.tolist() for each in found]
        kept = np.split(_is_word(targets), targets.offsets[1:-1])
        edges = (trees.spanning_edges(d[None], k[None]) for d, k in zip(found, kept, strict=True))
        return [sorted((min(a, b), max(a, b)) for _, a, b in each.tolist()) for each in edges]

    def annotate(self, split: str, outputs: np.ndarray) -> Iterator[dict[str, Any]]:
        targets = self.splits[split].targets
        key = "edges" if self._by_distance else "depths"
        heads = np.split(_heads(targets), targets.offsets[1:-1])
        answers = self.answers(targets, outputs)
        for record, own, answer in zip(self.corpus.read(split), heads, answers, strict=True):
            yield {"words": list(record.words), "heads": own.tolist(), "preds": {key: answer}}

    def review(self, split: str, outputs: np.ndarray) -> dict[str, Any]:
        """The first few trees of a size to draw, with the gold edges between the same words."""
        targets = self.splits[split].targets
        rows = np.flatnonzero(np.isin(targets.lengths, _DRAWN_LENGTHS))[:_DRAWN]
        if not (self._by_distance and len(rows)):
            return {}
        records = list(islice(self.corpus.read(split), rows[-1] + 1))
        drawn = []
        for row in rows:
            words = targets.rows_of(row[None])
            sentence = targets.take(words)
            (edges,) = self.answers(sentence, outputs[words])
            heads = _heads(sentence).tolist()
            kept = _is_word(sentence).tolist()
            gold = [
                sorted((a, b - 1)) for a, b in enumerate(heads) if b and kept[a] and kept[b - 1]
            ]
            drawn.append({"words": records[row].words, "gold": gold, "predicted": edges})
        return {"trees": drawn}

    @staticmethod
    def default_spans(sentences: Sequence[Any], schema: Schema) -> None:
        return None

    @staticmethod
    def make_records(
        sentences: Sequence[Any], spans: Sequence[Any] | None, label: str
    ) -> list[Any]:
        if spans is not None:
            raise UserError("a structural probe reads every word, and takes no `spans`")
        return EdgeTask.make_records(sentences, each_word(sentences), "0")

    def _check_coverage(self) -> None:
        """Heads aren't classes."""

    def _measure(self, vectors: np.ndarray) -> np.ndarray:
        if self._by_distance:
            return trees.squared_distances(vectors)
        return np.square(vectors.astype(np.float64)).sum(axis=-1)

    def _true(self, heads: np.ndarray) -> np.ndarray:
        return (trees.tree_distances if self._by_distance else trees.tree_depths)(heads)

    def _gold(self, examples: Examples, rows: np.ndarray, part: str) -> Batch:
        targets = examples.targets.rows_of(rows)
        lengths = examples.targets.count_in(rows)
        mask = length_mask(lengths)
        heads = examples.targets.gold(targets, mask)["labels"][..., 0].long().numpy()
        weights = (mask / lengths[:, None]).astype(np.float32)
        weights = weights[:, :, None] * weights[:, None] if self._by_distance else weights
        gold = {"tree_gold": self._true(heads), "tree_weights": weights}
        return {name + part: torch.from_numpy(each) for name, each in gold.items()}


def _heads(targets: Targets) -> np.ndarray:
    assert targets.label_values is not None
    return targets.label_values.astype(np.int64)[targets.labels.values]


def _is_word(targets: Targets) -> np.ndarray:
    """For each target, whether it isn't punctuation. A caller's own sentences don't say."""
    if not targets.label_names:
        return np.ones(len(targets), bool)
    return np.array([not x.endswith("PUNCT") for x in targets.label_names])[targets.labels.values]


def _by_length(targets: Targets) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows of each length, and their words' numbers as [rows, length]."""
    lengths = targets.lengths
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        yield rows, targets.offsets[rows, None] + np.arange(length)
