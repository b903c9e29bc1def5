"""Reading a `swap` task: its pairs as pieces, its classes, and which pairs may fit a direction."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from probing.core.kin import copy_keys, group_keys
from probing.core.scoring import Schema
from probing.core.splitter import Splitter
from probing.core.targets import Targets
from probing.data.corpus import Corpus
from probing.data.fields import groups_of
from probing.data.formats.values import value_key
from probing.data.records import RegionText, SentenceRecord
from probing.data.textfile import shown
from probing.encoder.encoder import Encoder
from probing.errors import UserError
from probing.files.hashing import digest
from probing.interventions.swaps.answers import EMPTY, Pieced, Piecer
from probing.interventions.swaps.settings import DAS, DIRECTIONS, FITTED, WHOLE, SwapSettings
from probing.training.split import Split
from probing.training.task import ScoredTask, unknown_id

_MOST_CLASSES = 100


class Swap(NamedTuple):
    """A pair, as numbers. Equal ones give equal scores."""

    base: Pieced
    src: Pieced
    answers: tuple[int, int, int, int]
    """The pieces of the base's label and the source's; and of their two words in the control."""
    classes: tuple[int, int]


@dataclass(frozen=True)
class Swaps(Split):
    pairs: list[Swap]
    texts: np.ndarray
    """[pairs, 2]: a key for the base and for the source, which their copies share."""
    groups: np.ndarray | None
    """With `group_column`, a key for each pair's group."""
    notes: Mapping[str, int] = field(default_factory=dict)

    @property
    def lengths(self) -> np.ndarray:
        return np.array([len(pair.base.ids) for pair in self.pairs])

    def count(self, rows: np.ndarray | None = None) -> int:
        return len(self.pairs if rows is None else rows)

    def take(self, rows: np.ndarray) -> Self:
        pairs = [self.pairs[row] for row in rows]
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, pairs=pairs, texts=self.texts[rows], groups=groups)

    def digest(self) -> str:
        return digest(self.pairs, self.texts, self.groups)

    def text_keys(self) -> np.ndarray:
        """A pair shares its key with its mirror."""
        return copy_keys(" ".join(sorted(key.hex() for key in both)) for both in self.texts)

    def unit_keys(self) -> np.ndarray:
        return self.targets(self.text_keys()).unit_keys()

    def targets(self, copies: np.ndarray) -> Targets:
        """For a splitter, which needs no labels."""
        return replace(Targets.of_texts(copies, is_labelled=True), groups=self.groups)

    @property
    def classes(self) -> np.ndarray:
        """[pairs, 2]."""
        return np.array([pair.classes for pair in self.pairs])

    @property
    def has_swap(self) -> np.ndarray:
        """[pairs, regions]: whether neither text's region is empty."""
        ends = np.array([(pair.base.ends, pair.src.ends) for pair in self.pairs])
        return (ends != EMPTY).all(axis=1)


class SwapTask(ScoredTask[Swaps]):
    metric = "log_odds"

    def __init__(
        self,
        name: str,
        corpus: Corpus,
        settings: SwapSettings,
        encoder: Encoder,
        schema: Schema | None = None,
    ) -> None:
        self.name = name
        self.corpus = corpus
        self.schema = {}
        self.directions = _directions(name, settings, is_trained="train" in corpus.splits)
        encoder = encoder.loaded.with_start_token() if settings.start_token else encoder.loaded
        self._encoder = encoder
        self._piecer = Piecer(encoder, name)
        records = {split: list(corpus.read(split)) for split in corpus.splits}
        every = [record for its_records in records.values() for record in its_records]
        self.regions = self._count_regions(every, settings)
        self.classes = self._name_classes(every)
        self._class_numbers = {self._key(name): i for i, name in enumerate(self.classes)}
        labels = {piece for x in every for piece in self._piecer.answers(*_texts(x), x.place)}
        self._controls = self._piecer.control_pieces(len(self.classes), labels)
        self.splits = {split: self._read(split, records[split]) for split in records}
        self._check_splits(records)

    @property
    def control_words(self) -> list[str]:
        """For each class, the word that takes its labels' place in the control."""
        return [self._encoder.tokenizer.decode([piece]) for piece in self._controls]

    @cached_property
    def splitter(self) -> Splitter:
        """Its rows are pairs. One that has either text of a later split's pair is its copy."""
        targets = {}
        later: dict[bytes, bytes] = {}
        for split, swaps in reversed(dict(self.splits).items()):
            copies = swaps.text_keys()
            for row, (base, src) in enumerate(swaps.texts.tolist()):
                copies[row] = later.get(base) or later.get(src) or copies[row]
            targets[split] = swaps.targets(copies)
            for copy, texts in zip(copies.tolist(), swaps.texts.tolist(), strict=True):
                later.update(dict.fromkeys(texts, copy))
        return Splitter(self.name, targets, drops=not self.corpus.keeps_overlap)

    def describe(self, split: str) -> dict[str, Any]:
        left_out = self.splitter.left_out
        counts = {"left_out": left_out[split]} if split in left_out else {}
        return super().describe(split) | counts

    def annotate(self, split: str, outputs: np.ndarray) -> Iterator[dict[str, Any]]:
        """`outputs` has each pair's untouched margin, and then its log odds at each region."""
        for record, (margin, *swapped) in zip(
            self.corpus.read(split), outputs.tolist(), strict=True
        ):
            log_odds = [None if math.isnan(value) else value for value in swapped]
            yield record.to_json() | {"preds": {"margin": margin, "log_odds": log_odds}}

    def _key(self, class_name: str) -> str:
        return value_key(class_name, self.corpus.folds_case)

    def _count_regions(self, records: list[SentenceRecord], settings: SwapSettings) -> int:
        first = records[0]
        count = len(_texts(first)[0].regions)
        for record in records:
            if (own := len(_texts(record)[0].regions)) != count:
                raise UserError(
                    f"{record.place}: the texts have {own} regions, but those of {first.place} "
                    f"have {count}; give all the same number, and leave empty one that a text lacks"
                )
        if len(settings.region_names) not in (0, count):
            raise UserError(
                f"{self.name}: `region_names` has {len(settings.region_names)} names, but the "
                f"texts have {count} regions; give a name for each"
            )
        return count

    def _name_classes(self, records: list[SentenceRecord]) -> list[str]:
        """Sorted, each in its commonest spelling."""
        counts = Counter(text.type for record in records for text in _texts(record))
        names = {self._key(name): name for name, _ in reversed(counts.most_common())}
        if len(names) > _MOST_CLASSES:
            raise UserError(
                f"{self.name}: base_type and src_type have {len(names):,} values, and the limit is "
                f"{_MOST_CLASSES}; give each text its class, such as singular or plural"
            )
        return [names[key] for key in sorted(names)]

    def _read(self, split: str, records: list[SentenceRecord]) -> Swaps:
        pairs = []
        for record in records:
            base, src = _texts(record)
            pieced = [self._piecer.pieced(text, record.place) for text in (base, src)]
            if pieced[0].ids == pieced[1].ids:
                raise UserError(
                    f"{record.place}: the tokenizer gives {shown(base.text)} and {shown(src.text)} "
                    "the same pieces, so nothing can be swapped; reword or remove the pair"
                )
            own, other = (self._class_numbers[self._key(text.type)] for text in (base, src))
            labels = self._piecer.answers(base, src, record.place)
            answers = (*labels, self._controls[own], self._controls[other])
            pairs.append(Swap(pieced[0], pieced[1], answers, (own, other)))
        ids = np.array([piece for pair in pairs for piece in (*pair.base.ids, *pair.src.ids)])
        self.check_ids(split, np.append(ids, [pair.answers for pair in pairs]), self._encoder)
        unknown = int((ids == unknown_id(self._encoder)).sum())
        notes = self.count_unknown(split, unknown, len(ids), "pieces")
        texts = copy_keys(text.text for record in records for text in _texts(record))
        groups = None
        if column := self.corpus.group_column:
            groups = group_keys(groups_of(record, column)[0] for record in records)
        return Swaps(pairs, texts.reshape(-1, 2), groups, notes)

    def _check_splits(self, records: Mapping[str, list[SentenceRecord]]) -> None:
        for split in self.scored_splits:
            if not self.splits[split].has_swap.any():
                raise UserError(
                    f"{self.corpus.describe(split)}: every region is empty in base or in src, so "
                    "nothing can be swapped; put the words that correspond in one region"
                )
        if "train" not in self.splits:
            return
        trained = self.splits["train"].classes[self.splitter.training.rows]
        for split in self.scored_splits:
            classes = self.splits[split].classes
            for row, side in np.argwhere(~np.isin(classes, trained))[:1]:
                raise UserError(
                    f"{records[split][row].place}: no training pair has the class "
                    f"{shown(self.classes[classes[row, side]])}, so it has no direction; mend its "
                    "spelling, or add such pairs to `train`"
                )


def _texts(record: SentenceRecord) -> tuple[RegionText, RegionText]:
    assert record.swap is not None
    return record.swap


def _directions(task: str, settings: SwapSettings, *, is_trained: bool) -> tuple[str, ...]:
    usual = [name for name in DIRECTIONS if name != DAS and (is_trained or name not in FITTED)]
    asked = {*(settings.directions or usual)}
    if not is_trained and (fitted := [name for name in FITTED if name in asked]):
        raise UserError(
            f"{task}: the direction {fitted[0]} is fitted on training pairs; set `train`, or "
            "directions = [whole]"
        )
    if DAS in asked:  # A direction that is learnt to change the answer says nothing by itself.
        asked.add(WHOLE)
    return tuple(name for name in DIRECTIONS if name in asked)
