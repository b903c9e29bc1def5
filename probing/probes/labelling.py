"""Tasks that label spans or sentences with a probe, on a frozen encoder or a trained one."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import torch
import xxhash
from torch import nn

from probing.core.metrics import TargetMetrics
from probing.core.ragged import length_mask
from probing.core.sums import score_of
from probing.data.corpus import Corpus
from probing.data.fields import groups_of, values_of
from probing.data.textfile import shown
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Batch
from probing.encoder.memo import Memos
from probing.encoder.view import LayerView
from probing.errors import UserError, did_you_mean
from probing.probes.coverage import coverage_notice, placeholder
from probing.probes.examples import Examples
from probing.probes.heads import Probe
from probing.probes.labels import Classes, LabelSpace, Values
from probing.probes.mistakes import find_mistakes
from probing.probes.settings import ClassifierSettings, LabellingSettings, ScoringSettings
from probing.training.evaluation import SplitScore
from probing.training.schedule import TrainingDefaults, for_probe
from probing.training.task import Metrics, Schema, Task

_BLOCK = 4096


class Layout(NamedTuple):
    """A batch for a frozen encoder's vectors: cell [i, j] of each layer is to hold the vector of
    text `texts[i, j]` at `positions[i, j]`."""

    texts: np.ndarray
    positions: np.ndarray
    batch: Batch


class LabellingTask(Task[Examples]):
    class_metric: ClassVar[str]
    """What validation maximises when the labels are classes: `f1` or `accuracy`."""
    pooling: str | None = None
    """How each layer is reduced before the head; None for a vector per piece."""

    has_majority = True
    """Whether one answer for all targets is a baseline."""
    centres = True
    """Whether standardising a feature takes its mean away."""

    def __init__(
        self,
        name: str,
        corpus: Corpus,
        settings: LabellingSettings,
        encoder: Encoder,
        schema: Schema | None = None,
    ) -> None:
        self.name = name
        self.corpus = corpus
        self.settings = settings
        self._encoder = encoder
        self._words: dict[str, list[str]] = {}
        found = self._read_all()
        if not corpus.has_gold:
            found = {split: examples.unlabelled() for split, examples in found.items()}
        self.schema = schema or self._infer_schema(*next(iter(found.items())))
        if "test" in found and corpus.has_gold:
            found["test"] = self._without_placeholders(found)
        self.scheme = self.label_space()
        self.metric = settings.metric or self.scheme.metric
        if self.metric not in (self.scheme.metric, *self.scheme.offered):
            raise UserError(
                f"{name}: metric = {self.metric} doesn't suit its labels "
                f"({len(self.labels) or 'real values'}); choose from "
                f"{', '.join(self.scheme.offered)}"
            )
        self.splits = {
            split: self.scheme.adopt(replace(examples, split=split), corpus.describe(split))
            for split, examples in found.items()
        }
        for split in self.splits:
            self._check(split, encoder)
        self.check_overlaps()
        if corpus.folds:
            self.splits = {s: self.splits["train" if s == "val" else s] for s in corpus.splits}
        if corpus.has_gold:
            self._check_coverage()
        seen = {label for examples in self.splits.values() for label in examples.label_names}
        for label in sorted(set(settings.exclude_labels) - seen):
            hint = did_you_mean(label, sorted(seen))
            self.notify(f"exclude_labels has {label!r}, which the data lacks{hint}")
        if "exclude_labels" in settings.model_fields_set and not settings.exclude_labels:
            for label in sorted(seen & {"none", "null"}):
                self.notify(f"no label is excluded; for {label!r}, set exclude_labels = [{label}]")

    @property
    def labels(self) -> list[str]:
        return self.schema["labels"]

    @property
    def is_linear(self) -> bool:
        return self.settings.is_linear

    @property
    def scores_outputs(self) -> bool:
        settings, corpus = self.settings, self.corpus
        return bool(settings.metric or settings.breakdowns or corpus.folds or corpus.group_column)

    @property
    def stops_by_loss(self) -> bool:
        """Whether gradient descent should, as the usual metric isn't what is wanted."""
        return self.metric != self.scheme.metric or bool(self.settings.class_weight)

    def training_defaults(self, targets_per_step: float) -> TrainingDefaults:
        return for_probe(self.is_linear, targets_per_step)

    def label_space(self) -> LabelSpace:
        if self.schema["loss"] == "mse":
            return Values(self.schema)
        settings, metric = self.settings, self.class_metric
        metric = "f1" if self.schema["loss"] == "sigmoid" or settings.metric == "f1" else metric
        return Classes(self.schema, metric, settings.exclude_labels, settings.positive_label)

    def judge(self, scores: Mapping[str, float]) -> float:
        return float(np.nan_to_num(scores[self.scheme.metric]))

    def score_outputs(self, examples: Examples, outputs: np.ndarray) -> SplitScore:
        """From each target's logits."""
        logits, metrics, blocks = torch.from_numpy(outputs), self.build_metrics(examples), []
        for start in range(0, len(logits), _BLOCK):
            gold = examples.gold_rows(start, start + _BLOCK)[None]
            batch = {"labels": gold, "target_mask": torch.ones(gold.shape[:2], dtype=torch.bool)}
            output = {"logits": logits[None, start : start + _BLOCK]}
            self.update_metrics(metrics, output, batch)
            decided = self.scheme.objective.decide(output["logits"])
            blocks.append(metrics.statistics(decided, gold)[0].numpy())
        scores, terms = metrics.compute(), np.concatenate(blocks)
        further = self.scheme.further_terms(examples, logits) if self.settings.metric else {}
        for name, own in further.items():
            scores[name] = math.nan if own is None else float(score_of(name, own.sum(axis=0)))
            terms = own if name == self.metric and own is not None else terms
        statistics = examples.by_unit(terms)
        return SplitScore(len(logits), math.nan, scores, metrics.details(), statistics, outputs)

    def answers(self, examples: Examples, outputs: np.ndarray) -> list[Any]:
        """What a trained probe's `predict` returns."""
        return self.scheme.answers(torch.from_numpy(outputs))

    def measures(self, examples: Examples, outputs: np.ndarray) -> Any:
        """What its `score` returns: the logits, of two classes their difference, or the values."""
        if not self.labels:
            return self.scheme.objective.predict(torch.from_numpy(outputs)).numpy()
        if (positive := getattr(self.scheme, "positive", None)) is None:
            return outputs
        return outputs[:, [positive]] - outputs[:, [1 - positive]]

    def check_overlaps(self) -> None:
        column = self.corpus.group_column
        if not (column and "train" in self.splits):
            super().check_overlaps()
            return
        train = self.splits["train"]
        if (np.diff(train.unit_keys()) == 0)[np.diff(_owners(train)) == 0].all():
            super().check_overlaps()  # but not where a text's words are divided on purpose
        for split in self.scored_splits:
            if share := np.isin(self.splits[split].unit_keys(), train.unit_keys()).mean():
                self.notify(
                    f"{share:.1%} of the targets in {split} have a {column} that train has too, as "
                    "`group_column` divides only the training files, by `folds` or a held-out share"
                )

    def column(self, split: str, name: str, key: str) -> Iterator[str]:
        """Each target's value in a column of the data, which the setting `key` names."""
        return (
            value for record in self.corpus.read(split) for value in values_of(record, name, key)
        )

    def sentence_lengths(self, split: str) -> Iterator[int]:
        """For each target, the number of words in its text."""
        for quote in self.quote(split):
            yield len(quote.get("words") or f"{quote['text']} {quote.get('pair', '')}".split())

    def describe(self, split: str) -> dict[str, Any]:
        return {**super().describe(split), "unseen_labels": self._unseen(split)}

    @abstractmethod
    def read(self, split: str, encoder: Encoder) -> Examples:
        """The corpus's records, tokenized."""

    @abstractmethod
    def collate(self, examples: Examples, rows: np.ndarray) -> Batch:
        """What the head needs beside the vectors, for texts padded as in `Texts.batch`."""

    def batch(self, examples: Examples, rows: np.ndarray) -> Batch:
        return examples.texts.batch(rows) | self.collate(examples, rows)

    def lay_out(self, examples: Examples, rows: np.ndarray) -> Layout:
        """A batch for stored vectors, by default in the shape of `collate`'s."""
        lengths = np.ones_like(rows) if self.pooling else examples.texts.lengths[rows]
        mask = length_mask(lengths)
        batch = self.collate(examples, rows) | {"attention_mask": torch.from_numpy(mask)}
        positions = np.arange(mask.shape[1]) * mask
        return Layout(np.broadcast_to(rows[:, None], mask.shape), positions, batch)

    @abstractmethod
    def build_head(self, input_dim: int, frozen: bool) -> nn.Module:
        """A module from `(hidden, batch)` to `self.scheme.objective.output(logits, batch)`."""

    def build_module(self, view: LayerView, encoder: Encoder, frozen: bool) -> Probe:
        return Probe(view, self.build_head(view.get_output_dim(), frozen), self.pooling)

    def build_metrics(self, examples: Examples) -> TargetMetrics:
        return self.scheme.build_metrics(examples)

    def update_metrics(self, metrics: Metrics, output: Batch, batch: Batch) -> None:
        decided = self.scheme.objective.decide(output["logits"])
        cast(TargetMetrics, metrics).update(decided, batch["labels"], batch["target_mask"])

    def statistics(
        self, metrics: Metrics, output: Batch, batch: Batch, examples: Examples, rows: np.ndarray
    ) -> np.ndarray:
        decided = self.scheme.objective.decide(output["logits"])
        terms = cast(TargetMetrics, metrics).statistics(decided, batch["labels"])
        counts = examples.targets.locate(rows)[1]
        return np.add.reduceat(
            terms[batch["target_mask"]].cpu().numpy(), np.cumsum(counts) - counts
        )

    def outputs(
        self, output: Batch, batch: Batch, examples: Examples, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each target's logits."""
        logits = output["logits"][batch["target_mask"]]
        return examples.targets.locate(rows)[0], logits.cpu().numpy()

    def review(self, split: str, outputs: np.ndarray) -> dict[str, Any]:
        examples, objective = self.splits[split], self.scheme.objective
        return find_mistakes(examples, self.labels, objective, outputs, self.quote(split))

    @abstractmethod
    def represent(self, hidden: torch.Tensor, batch: Batch) -> torch.Tensor:
        """[batch, targets, width]: each target's vector, with nothing learnt."""

    def describe_features(self) -> Any:
        """What decides the vectors that a linear probe reads, beside the texts and the spans."""
        return self.pooling

    def words(self, split: str) -> Iterator[str]:
        """For each target, the word that stands for it in control tasks and baselines. Words that
        the model can't tell apart, such as `The` and `the` if it is uncased, are spelt alike."""
        if split not in self._words:
            self._words[split] = [*map(self._spellings.__getitem__, self.written_words(split))]
        return iter(self._words[split])

    @abstractmethod
    def written_words(self, split: str) -> Iterator[str]:
        """`words`, as the data spells them."""

    @abstractmethod
    def quote(self, split: str) -> Iterator[dict[str, Any]]:
        """For each target, its text as a report shows it."""

    @staticmethod
    @abstractmethod
    def make_records(
        sentences: Sequence[Any], spans: Sequence[Any] | None, label: str
    ) -> list[Any]:
        """Records for the arguments of a trained probe's `predict`, all with this label."""

    def _read_all(self) -> dict[str, Examples]:
        """Each split's examples: as an earlier run left them, with its notices, or else read."""
        memos, corpus = self._memos, self.corpus
        if known := memos.find("examples"):
            self.notices, corpus.notices = known["notices"]
            return {split: Examples.from_state(state) for split, state in known["splits"].items()}
        encoder = self.in_language(self._encoder.loaded, self.settings.src_lang)
        own = (split for split in corpus.splits if split != "val" or not corpus.folds)
        found = {split: self._with_groups(split, self.read(split, encoder)) for split in own}
        for split, examples in found.items():
            self.check_ids(split, examples.texts.ids.values, encoder)
        if memos.cache_dir:
            states = {split: examples.to_state() for split, examples in found.items()}
            memos.keep({"splits": states, "notices": (self.notices, corpus.notices)}, "examples")
        return found

    def _with_groups(self, split: str, examples: Examples) -> Examples:
        if not (column := self.corpus.group_column) or examples.notes.get("unlabelled"):
            return examples
        names = (name for record in self.corpus.read(split) for name in groups_of(record, column))
        hashes = (xxhash.xxh3_64_intdigest(name.encode(errors="replace")) >> 1 for name in names)
        return replace(examples, groups=np.fromiter(hashes, np.int64))

    @cached_property
    def _memos(self) -> Memos:
        """None are kept for a subclass from outside, whose way of reading may change."""
        corpus = self.corpus
        if not (type(self).__module__.startswith("probing.") and corpus.has_gold):
            return Memos()
        reading = self.settings.stated(
            exclude={*ClassifierSettings.model_fields, *ScoringSettings.model_fields}
        )
        data = [(split, corpus.digest(split), corpus.describe(split)) for split in corpus.splits]
        return self._encoder.memos.within(
            type(self).__name__, self.name, reading, data, corpus.notices
        )

    def _predictions(self, logits: np.ndarray) -> Iterator[dict[str, Any]]:
        """Each target's `preds`, with no more digits than fp32 has."""
        scores = torch.from_numpy(logits)
        rows = self.scheme.objective.predict(scores).numpy()
        for answer, row in zip(self.scheme.answers(scores), rows, strict=True):
            numbers = [float(f"{number:.8g}") for number in row.tolist()]
            value = numbers if numbers[1:] else numbers[0]
            yield {"label": answer, "proba": numbers} if self.labels else {"value": value}

    def _infer_schema(self, split: str, examples: Examples, loss: str = "softmax") -> Schema:
        place, counts = self.corpus.describe(split), examples.label_counts()
        if examples.notes.get("unlabelled"):
            raise UserError(f"{place}: it has no labels, and is all of {self.name}; set `train`")
        if (
            split == "train"
            and all(n >= examples.count() for n in counts.values())
            and self.corpus.outputs == 1
        ):
            raise UserError(
                f"{place}: every training example of {self.name} has the same labels, "
                f"{sorted(counts)}; a probe needs at least two classes"
            )
        settings, outputs = self.settings, self.corpus.outputs
        if settings.label_type == "real":
            if settings.class_weight or settings.classifier == "mass_mean":
                raise UserError(
                    f"{self.name}: `class_weight` and mass_mean need classes, and its labels are "
                    "real; unset them for this task"
                )
            return Values.infer(examples, place, outputs)
        if outputs > 1:
            raise UserError(f"{self.name}: several label columns need label_type = real; set it")
        declared = self.corpus.declared_labels or ()
        return Classes.infer(examples, declared, loss, bool(settings.class_weight))

    def _without_placeholders(self, found: dict[str, Examples]) -> Examples:
        """The test set, unlabelled if its labels are hidden."""
        others = (each.label_names for split, each in found.items() if split != "test")
        known, real = set(self.labels).union(*others), self.schema["loss"] == "mse"
        if (label := placeholder(found["test"], known, real=real)) is None:
            return found["test"]
        self.notify(
            f"every label in test is {shown(label)}, which training never has, so the test set "
            "counts as unlabelled, and is not scored"
        )
        return found["test"].unlabelled()

    def _check_coverage(self) -> None:
        trained = self.splits["train"].label_counts() if "train" in self.splits else self.labels
        learnt = [label for label in self.labels if label in trained]
        for split in self.scored_splits:
            if notice := coverage_notice(split, self.splits[split], learnt):
                self.notify(notice)
            counts = (
                self.splits[split].label_counts() if self.metric == "recall_at_1pct_fpr" else {}
            )
            positive = getattr(self.scheme, "positive", None)
            negatives = sum(n for x, n in counts.items() if x != self.labels[positive or 0])
            if 0 < negatives < 100:
                self.notify(
                    f"{split} has {negatives} negatives, too few for 1% of them to be one, so "
                    "recall_at_1pct_fpr there is the recall with no false positive"
                )

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """For each written word, one spelling for all that have its pieces. That comes from the
        earliest split with any, so that no split's words depend on a later one."""

        def find() -> dict[str, str]:
            pieces = self._encoder.in_language(self.settings.src_lang).pieces
            by_pieces: dict[tuple[int, ...], str] = {}
            return {
                word: by_pieces.setdefault(tuple(pieces.encode_words([word])[0]), word)
                for split in self.splits
                for word in sorted(set(self.written_words(split)))
            }

        return self._memos.recall(find, "spellings")

    def _unseen(self, split: str) -> dict[str, int]:
        known = set(self.labels)
        counts = self.splits[split].label_counts() if known else {}
        return {label: n for label, n in counts.items() if label not in known}

    def _check(self, split: str, encoder: Encoder) -> None:
        if unseen := self._unseen(split):
            self.notify(
                f"{sum(unseen.values())} gold labels in {split} never occur in training, and "
                f"count as misses: {', '.join(list(unseen)[:10])}"
            )


def _owners(examples: Examples) -> np.ndarray:
    """For each target, its text's row."""
    return np.repeat(np.arange(len(examples)), examples.targets.lengths)
