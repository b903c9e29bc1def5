"""Probing tasks on text: their records are tokenized, and an encoder gives their vectors."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xxhash

from probing.activations.frozen import Activations, EncoderChange
from probing.core.scoring import Schema
from probing.data.corpus import Corpus
from probing.data.fields import groups_of, values_of
from probing.devices.placement import Placement
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Batch
from probing.encoder.memo import Memos
from probing.probes.settings import ClassifierSettings, LabellingSettings, ScoringSettings
from probing.tasks.examples import Examples
from probing.tasks.labelling import LabellingTask
from probing.tasks.pooled import PooledFeatures, Pooling


class TextTask(LabellingTask[Examples]):
    def __init__(
        self,
        name: str,
        corpus: Corpus,
        settings: LabellingSettings,
        encoder: Encoder,
        schema: Schema | None = None,
    ) -> None:
        self._encoder = encoder
        self._words: dict[str, list[str]] = {}
        super().__init__(name, corpus, settings, encoder, schema)

    @abstractmethod
    def read(self, split: str, encoder: Encoder) -> Examples:
        """The corpus's records, tokenized."""

    def read_splits(self) -> dict[str, Examples]:
        """As an earlier run left them, with its notices, or else read."""
        memos = self._memos
        corpus = self.corpus
        if known := memos.find("examples"):
            self.notices, corpus.notices = known["notices"]
            return {split: Examples.from_state(state) for split, state in known["splits"].items()}
        encoder = self.in_language(self._encoder.loaded, self.settings.src_lang)
        splits = {}
        for split in corpus.splits:
            if split != "val" or not corpus.folds:
                splits[split] = self._with_groups(split, self.read(split, encoder))
        for split, examples in splits.items():
            self.check_ids(split, examples.texts.ids.values, encoder)
        if memos.cache_dir:
            states = {split: examples.to_state() for split, examples in splits.items()}
            memos.keep({"splits": states, "notices": (self.notices, corpus.notices)}, "examples")
        return splits

    def batch(self, examples: Examples, rows: np.ndarray) -> Batch:
        return examples.texts.batch(rows) | self.collate(examples, rows)

    def features(
        self,
        examples: Examples,
        placement: Placement,
        activations: Activations | None,
        change: EncoderChange | None = None,
    ) -> PooledFeatures:
        assert activations is not None
        return PooledFeatures(self, examples, self.target_pooling(), activations, change)

    @abstractmethod
    def represent(self, hidden: torch.Tensor, batch: Batch) -> torch.Tensor:
        """[batch, targets, width]: each target's vector, with nothing learnt."""

    def target_pooling(self) -> Pooling:
        """How a target's pieces give the one vector that a linear probe reads."""
        return Pooling("mean", self.schema.get("spans", 1), self.represent)

    def words(self, split: str) -> Iterator[str]:
        """Words that the model can't tell apart, such as `The` and `the` if it is uncased, are
        spelt alike."""
        if split not in self._words:
            self._words[split] = [self._spellings[word] for word in self.written_words(split)]
        return iter(self._words[split])

    @abstractmethod
    def written_words(self, split: str) -> Iterator[str]:
        """`words`, as the data spells them."""

    def column(self, split: str, name: str, key: str) -> Iterator[str]:
        """Each target's value in a column of the data, which the setting `key` names."""
        for record in self.corpus.read(split):
            yield from values_of(record, name, key)

    def sentence_lengths(self, split: str) -> Iterator[int]:
        """For each target, the number of words in its text."""
        for quote in self.quote(split):
            yield len(quote.get("words") or f"{quote['text']} {quote.get('pair', '')}".split())

    @staticmethod
    def default_spans(sentences: Sequence[Any], schema: Schema) -> Sequence[Any] | None:
        """The targets that a trained probe's `score` takes if its caller gives none."""
        return None

    @staticmethod
    @abstractmethod
    def make_records(
        sentences: Sequence[Any], spans: Sequence[Any] | None, label: str
    ) -> list[Any]:
        """Records for the arguments of a trained probe's `predict`, all with this label."""

    def _with_groups(self, split: str, examples: Examples) -> Examples:
        column = self.corpus.group_column
        if not (column and examples.targets.is_labelled):
            return examples
        names = (name for record in self.corpus.read(split) for name in groups_of(record, column))
        hashes = (xxhash.xxh3_64_intdigest(name.encode(errors="replace")) >> 1 for name in names)
        groups = np.fromiter(hashes, np.int64)
        return examples.with_targets(replace(examples.targets, groups=groups))

    @cached_property
    def _memos(self) -> Memos:
        """None are kept for a subclass from outside, whose way of reading may change."""
        corpus = self.corpus
        if not (type(self).__module__.startswith("probing.") and corpus.has_gold):
            return Memos()
        unread = {*ClassifierSettings.model_fields, *ScoringSettings.model_fields}
        reading = self.settings.model_dump(mode="json", exclude=unread)
        data = [(split, corpus.digest(split), corpus.describe(split)) for split in corpus.splits]
        return self._encoder.memos.within(
            type(self).__name__, self.name, reading, data, corpus.notices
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
