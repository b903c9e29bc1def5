"""Choosing how a language model answers some questions: the fastest way that passes the audit.

The ways are a prefix tree, padded batches, batches of one length, and each question alone. In each,
an edit may skip the blocks below it, unless those pass on more than their outputs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from probing.activations import audit
from probing.activations.cloze import Cloze, left_to_right
from probing.activations.placed_edits import AtPieces, Everywhere, PlacedEdit
from probing.activations.prefix_tree import prefix_order, repays
from probing.activations.reruns import Way
from probing.core.edit import Edit
from probing.encoder.batching import Batching

_FP32_TOLERANCE = 2e-5
"""Of the size of the logits. Pythia's are near 1,000, and its scores round accordingly."""
_ROUNDINGS = 2
"""In a coarser type, the tolerance is so many of its smallest steps."""

Ask = Callable[[Cloze, np.ndarray, Sequence[PlacedEdit], Way], dict[int, np.ndarray]]
"""For each of some questions: the values of its reads, untouched and then under each edit."""


@dataclass
class Traits:
    """What is known of a model before any question."""

    batching: Batching
    tree_limit: int
    rounding: float
    passed_trial: bool = False
    """Whether it has followed the trial's tree, which it then needn't do again."""


@dataclass(frozen=True, eq=False)
class _Rotation(Edit):
    """The audit's own edit. A real one might change too little for its loss to be noticed."""

    def __call__(self, vectors: Tensor) -> Tensor:
        return vectors.roll(1, dims=-1)


def choose_way(ask: Ask, traits: Traits, cloze: Cloze, edits: Sequence[PlacedEdit]) -> Way:
    alone = Way(replace(traits.batching, together="none"))
    if not len(cloze.ids):
        return alone
    order = prefix_order(cloze.ids)
    sample = _Sample(ask, traits, cloze, edits, order)
    for name, way in _layouts(traits, cloze, edits, order):
        if way.is_tree:
            traits.passed_trial = traits.passed_trial or _passes_trial(ask, traits, cloze, way)
            if not traits.passed_trial:
                continue
        skipping = way._replace(skips=True)
        if audit.holds(f"skipping blocks in {name}", partial(sample.agrees, skipping)):
            return skipping
        if way == alone or audit.holds(name, partial(sample.agrees, way)):
            return way
    return alone


def _layouts(
    traits: Traits, cloze: Cloze, edits: Sequence[PlacedEdit], order: np.ndarray
) -> Iterator[tuple[str, Way]]:
    batching = traits.batching
    starts_late = any(isinstance(edit, AtPieces) for edit in edits)
    if cloze.ids.lengths.max() <= traits.tree_limit and (starts_late or repays(cloze.ids, order)):
        yield "a tree of shared beginnings", Way(batching, is_tree=True)
    if batching.together == "all":
        yield "padded batches", Way(batching)
    if batching.together != "none":
        yield "batches", Way(replace(batching, together="one length"))
    yield "single texts", Way(replace(batching, together="none"))


def _passes_trial(ask: Ask, traits: Traits, cloze: Cloze, way: Way) -> bool:
    pieces = np.unique(cloze.ids.values)
    if len(pieces) < 2:
        return False
    texts = audit.trial_texts(pieces, traits.tree_limit)
    trial = Cloze.of((left_to_right(texts[i].tolist(), i) for i in range(len(texts))), len(texts))
    sample = _Sample(ask, traits, trial, (), prefix_order(trial.ids))
    return audit.holds("a tree of shared beginnings", partial(sample.agrees, way))


class _Sample:
    """Some questions' answers, each from passes of its own. Each edited site has one question."""

    def __init__(
        self, ask: Ask, traits: Traits, cloze: Cloze, edits: Sequence[PlacedEdit], order: np.ndarray
    ) -> None:
        self._ask = ask
        self._cloze = cloze
        lengths = cloze.ids.lengths
        audited = audit.audited_rows(lengths)
        self._edits: list[PlacedEdit] = []
        self._edits_of: dict[int, list[int]] = {question: [] for question in audited.tolist()}
        longest_first = audited[np.argsort(-lengths[audited], kind="stable")].tolist()
        for number, edit in enumerate(_one_for_each_site(edits)):
            if isinstance(edit, Everywhere):
                # An edit from the second piece on does nothing to a text of one.
                fitting = [each for each in longest_first if lengths[each] > edit.first]
                question = (fitting or longest_first)[number % max(len(fitting), 1)]
                self._edits.append(edit._replace(edit=_Rotation(edit.site)))
            else:
                question = int(edit.questions[np.argmax(lengths[edit.questions] - edit.positions)])
                self._edits.append(
                    edit._replace(change=lambda vectors, _: vectors.roll(1, dims=-1))
                )
            self._edits_of.setdefault(question, []).append(number)
        self._given = audit.with_neighbours(np.array([*self._edits_of]), order)

        alone = Way(replace(traits.batching, together="none"))
        self._plain: dict[int, np.ndarray] = {}
        for question, numbers in self._edits_of.items():
            its_edits = [self._edits[number] for number in numbers]
            self._plain |= ask(cloze, np.array([question]), its_edits, alone)
        (logits,) = ask(replace(cloze, normalised=False), audited[:1], (), alone).values()
        self._logit_size = float(np.abs(logits).max())
        self._tolerance = max(_FP32_TOLERANCE, _ROUNDINGS * traits.rounding)

    def agrees(self, way: Way) -> bool:
        shortcut = self._ask(self._cloze, self._given, self._edits, way)
        for question, numbers in self._edits_of.items():
            plain = self._plain[question]
            differences = shortcut[question][[0, *(1 + number for number in numbers)]] - plain
            errors = np.sqrt(np.square(differences).mean(axis=1))
            sizes = 1 + self._logit_size + np.abs(plain).max(axis=1)
            if not (errors <= self._tolerance * sizes).all():
                return False
        return True


def _one_for_each_site(edits: Sequence[PlacedEdit]) -> list[PlacedEdit]:
    """Of an edit at some pieces, the one that acts at the most."""
    chosen: dict[object, PlacedEdit] = {}
    for edit in sorted(edits, key=_piece_count):
        if _piece_count(edit):
            chosen[edit.site.whole, type(edit)] = edit
    return list(chosen.values())


def _piece_count(edit: PlacedEdit) -> float:
    return len(edit.questions) if isinstance(edit, AtPieces) else np.inf
