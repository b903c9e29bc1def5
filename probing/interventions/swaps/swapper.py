"""A task's pairs as questions to a language model, and swaps as edits of its passes.

A pair is one question, however often it occurs. A source that is some pair's base, as with mirrors,
is that pair's question too.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import torch
from torch import Tensor

from probing.activations.cloze import Cloze, Question
from probing.activations.frozen import Activations
from probing.activations.placed_edits import AtPieces
from probing.activations.reruns import Way
from probing.core.site import Site
from probing.devices.memory import is_out_of_memory
from probing.errors import UserError
from probing.files.hashing import digest
from probing.interventions.swaps.answers import EMPTY, Pieced
from probing.interventions.swaps.task import Swap, Swaps

if TYPE_CHECKING:  # transformers' models are slow to import
    from probing.activations.language import LanguageModel

logger = logging.getLogger(__name__)
T = TypeVar("T")

ANSWERS = 4
"""A question reads the logits of its `Swap.answers`."""
SRC_ANSWER = 1
CONTROL_ANSWER = 3
"""The source's word in the control."""
BASE = 0
SRC = 1


class Questions:
    """The pairs come first, with mirrors side by side; then the texts that are only sources. An
    array of pairs has `BASE` and `SRC` along its second axis."""

    def __init__(self, splits: Mapping[str, Swaps], *, is_causal: bool) -> None:
        distinct = {pair for swaps in splits.values() for pair in swaps.pairs}
        pairs = sorted(distinct, key=lambda pair: (sorted([pair.base.ids, pair.src.ids]), pair))
        numbers = {pair: number for number, pair in enumerate(pairs)}
        self.of_split = {
            split: np.array([numbers[pair] for pair in swaps.pairs])
            for split, swaps in splits.items()
        }
        """For each of a split's rows, its pair's number."""
        questions = [_question(pair.base, pair) for pair in pairs]
        by_ids = {pair.base.ids: number for number, pair in enumerate(pairs)}
        for pair in pairs:
            if pair.src.ids not in by_ids:
                by_ids[pair.src.ids] = len(questions)
                questions.append(_question(pair.src, pair))
        self.cloze = Cloze.of(questions, 1, normalised=False)
        self.texts = np.array([(numbers[pair], by_ids[pair.src.ids]) for pair in pairs])
        """[pairs, 2]: questions."""
        self.ends = np.array([(pair.base.ends, pair.src.ends) for pair in pairs])
        """[pairs, 2, regions]: positions."""
        self.read = np.array([pair.base.read for pair in pairs])
        self.classes = np.array([pair.classes for pair in pairs])
        self.spots = _spots(pairs, is_causal)
        """Like `ends`: a number that pieces share if their vectors must be equal."""
        self.has_swap = (self.ends != EMPTY).all(axis=1)
        """[pairs, regions]."""

    @property
    def regions(self) -> int:
        return self.ends.shape[2]


def _question(text: Pieced, pair: Swap) -> Question:
    return Question(text.ids, [(text.read, piece, 0) for piece in pair.answers])


def _spots(pairs: Sequence[Swap], is_causal: bool) -> np.ndarray:
    """A decoder's vector depends on nothing that follows its piece."""
    numbers: dict[tuple[tuple[int, ...], int], int] = {}
    spots = [
        numbers.setdefault((text.ids[: end + 1] if is_causal else text.ids, end), len(numbers))
        for pair in pairs
        for text in (pair.base, pair.src)
        for end in text.ends
    ]
    return np.array(spots).reshape(len(pairs), 2, -1)


class Swapper:
    """What all the jobs of one task share. It runs nothing until it is asked."""

    def __init__(self, splits: Mapping[str, Swaps], model: Activations, sites: Sequence[Site]):
        self.splits = splits
        self.model = model
        self._sites = sites
        self._halvings = 0

    @cached_property
    def key(self) -> str:
        """Of the model."""
        return digest(self.model.fingerprint, self.language_model.key)

    @cached_property
    def digests(self) -> dict[str, str]:
        """Of each split's pairs."""
        return {split: swaps.digest() for split, swaps in self.splits.items()}

    @property
    def language_model(self) -> "LanguageModel":
        return self.model.language_model

    @cached_property
    def questions(self) -> Questions:
        return Questions(self.splits, is_causal=self.model.encoder.windows.causal)

    @cached_property
    def way(self) -> Way:
        """Every process must ask for it at once, as rank 0 audits the shortcuts for all."""
        questions = self.questions
        pairs = np.flatnonzero(questions.has_swap.any(axis=1))
        firsts = questions.ends[pairs, BASE, questions.has_swap[pairs].argmax(axis=1)]
        edits = [AtPieces(site, lambda vectors, _: vectors, pairs, firsts) for site in self._sites]
        return self.model.placement.world.on_rank_zero(
            lambda: self.language_model.way_for(questions.cloze, edits)
        )

    @property
    def pieces(self) -> int:
        """How many a pass may have."""
        return self.language_model.pieces >> self._halvings

    def within_memory(self, action: Callable[[], T]) -> T:
        """Repeat the action with half the `pieces` until it fits."""
        while True:
            try:
                return action()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or self.pieces <= 1:
                    raise
            self._halvings += 1
            logger.info("out of memory: going on with batches of %d pieces", self.pieces)

    def divided(self, questions: np.ndarray, pieces: int) -> list[np.ndarray]:
        """In their order, in parts of about so many pieces."""
        lengths = self.questions.cloze.ids.lengths[questions]
        return [questions[part] for part in in_parts(lengths, pieces)]

    def send(self, numbers: np.ndarray, like: Tensor) -> Tensor:
        return self.model.placement.send(torch.from_numpy(numbers)).to(like.device)


def in_parts(sizes: np.ndarray, most: int) -> list[np.ndarray]:
    """The places of the sizes, in runs whose sum, less the run's last, is under `most`."""
    parts = (np.cumsum(sizes) - sizes) // max(most, 1)
    places = np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(parts)) + 1)
    return places if len(sizes) else []


class Opened:
    """The untouched passes over some questions, from which swaps start. All is in the language
    model's own precision: nothing comes from the store."""

    def __init__(
        self,
        swapper: Swapper,
        questions: np.ndarray,
        sites: Sequence[Site],
        *,
        keeps: bool = True,
        normalised: bool = False,
    ) -> None:
        self._swapper = swapper
        self._questions = swapper.questions
        model = swapper.language_model
        cloze = replace(self._questions.cloze, normalised=normalised)
        self._batches = model.batches(cloze, np.unique(questions), swapper.way)
        self._passes = [
            model.untouched(cloze, batch, swapper.way, keeps=keeps, sites=sites)
            for batch in self._batches
        ]
        self._order = np.concatenate(self._batches)
        self._sorter = np.argsort(self._order)
        self._sources: dict[tuple[Site, int, bytes], tuple[np.ndarray, Tensor | None]] = {}

    def at(self, site: Site, questions: np.ndarray, positions: np.ndarray) -> Tensor:
        """[pieces, width], in fp32."""
        if len(self._passes) == 1:
            return self._passes[0].at(site, questions, positions).float()
        parts = []
        places = []
        for batch, untouched in zip(self._batches, self._passes, strict=True):
            if len(there := np.flatnonzero(np.isin(questions, batch))):
                parts.append(untouched.at(site, questions[there], positions[there]))
                places.append(there)
        order = self._swapper.send(np.argsort(np.concatenate(places)), parts[0])
        return torch.cat(parts)[order].float()

    def values(self, pairs: np.ndarray) -> Tensor:
        """[pairs, ANSWERS] of the untouched model."""
        return self._of_pairs(torch.cat([each.values for each in self._passes]), pairs)

    def under(self, edits: Sequence[AtPieces], pairs: np.ndarray) -> Tensor:
        """[edits, pairs, ANSWERS]."""
        return self._of_pairs(torch.cat([each.under(edits) for each in self._passes], 1), pairs)

    def swap(self, site: Site, region: int, pairs: np.ndarray, units: Tensor | None) -> AtPieces:
        """The swap of the whole vector, or along `units`: [width], or [pairs, width]. It leaves out
        the pairs whose answers it can't change, which may be all."""
        places, sources = self._sources_of(site, region, pairs)
        if sources is not None and units is not None:
            units = units.to(sources.device)
            if units.ndim > 1:
                units = units[self._swapper.send(places, sources)]

        def change(vectors: Tensor, which: Tensor) -> Tensor:
            assert sources is not None
            if units is None:
                return sources[which]
            along = units[which] if units.ndim > 1 else units
            gaps = ((sources[which] - vectors.float()) * along).sum(dim=1, keepdim=True)
            return vectors.float() + gaps * along

        chosen = pairs[places]
        return AtPieces(site, change, chosen, self._questions.ends[chosen, BASE, region])

    def in_turns(self, edits: Sequence[AtPieces], per_answer: int = 0) -> Iterator[np.ndarray]:
        """The places of the edits that do anything, from the lowest site up, in as many turns as
        memory asks for. Each answer counts as `per_answer` more pieces."""
        lengths = self._questions.cloze.ids.lengths
        is_tree = self._swapper.way.is_tree
        places = [place for place, edit in enumerate(edits) if len(edit.questions)]
        places.sort(key=lambda place: edits[place].site.depth)
        sizes = [
            (lengths[edit.questions] - is_tree * edit.positions + per_answer).sum()
            for edit in map(edits.__getitem__, places)
        ]
        for part in in_parts(np.array(sizes), self._swapper.pieces):
            yield np.array(places)[part]

    def _sources_of(
        self, site: Site, region: int, pairs: np.ndarray
    ) -> tuple[np.ndarray, Tensor | None]:
        """The places of those pairs whose answers a swap can change, and their sources' vectors."""
        name = site, region, pairs.tobytes()
        if name in self._sources:
            return self._sources[name]
        questions = self._questions
        spots = questions.spots[pairs, :, region]
        matters = questions.has_swap[pairs, region] & (spots[:, BASE] != spots[:, SRC])
        if site == Site(self._swapper.model.encoder.depth):  # No piece sees another after that.
            matters &= questions.ends[pairs, BASE, region] == questions.read[pairs]
        places = np.flatnonzero(matters)
        if site == Site(0) and len(places):  # One word's embedding may be the same in both texts.
            base, src = (self._at_ends(site, region, pairs[places], side) for side in (BASE, SRC))
            places = places[(base != src).any(dim=1).cpu().numpy()]
        sources = self._at_ends(site, region, pairs[places], SRC) if len(places) else None
        self._sources[name] = places, sources
        return places, sources

    def _at_ends(self, site: Site, region: int, pairs: np.ndarray, side: int) -> Tensor:
        questions = self._questions
        return self.at(site, questions.texts[pairs, side], questions.ends[pairs, side, region])

    def _of_pairs(self, values: Tensor, pairs: np.ndarray) -> Tensor:
        places = self._sorter[np.searchsorted(self._order, pairs, sorter=self._sorter)]
        by_question = values.unflatten(-1, (-1, ANSWERS))
        return by_question.index_select(-2, self._swapper.send(places, values))


def check_finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise UserError("the language model's logits hold NaN or infinity; check its weights")
    return values
