"""A frozen encoder under its language-model head: log probabilities, under edits too.

It runs in fp32 whatever `precision` says, since the two sentences of a pair differ by less than
half precision's rounding.
"""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from probing.activations import audit, packed
from probing.activations.cloze import Cloze
from probing.activations.forward import Residence
from probing.activations.output_layer import OutputLayer
from probing.activations.placed_edits import PlacedEdit
from probing.activations.prefix_tree import branches, new_pieces, prefix_order
from probing.activations.reruns import Machinery, Untouched, Way
from probing.activations.stretches import Blocks
from probing.activations.tree_attention import tree_limit
from probing.activations.ways import Traits, choose_way
from probing.core.ragged import within_budget
from probing.core.site import Site
from probing.devices.memory import is_out_of_memory
from probing.devices.placement import Placement
from probing.encoder.arithmetic import coarse_products
from probing.encoder.encoder import Encoder
from probing.encoder.language_head import language_head
from probing.encoder.loading import fits_in_fp32
from probing.encoder.quantisation import is_quantised
from probing.encoder.sites import blocks_of
from probing.encoder.spread import is_spread, move_around, sharing_weights, weights_of
from probing.errors import UserError
from probing.files.hashing import digest, digest_of
from probing.notice_table import Notice

logger = logging.getLogger(__name__)

_CPU_PIECES, _GPU_PIECES = 1024, 4096


class LanguageModel:
    def __init__(self, encoder: Encoder, placement: Placement, residence: Residence) -> None:
        self._placement = placement.alone()
        self._residence = residence
        tap = encoder.tap
        memos = encoder.memos
        width = encoder.width
        parameters = encoder.model.num_parameters()
        has_room = not is_spread(encoder) and fits_in_fp32(parameters, placement.device)
        deciding = [coarse] if (coarse := coarse_products(placement.device)) else []
        if has_room and encoder.unrounded:  # widening its weights wouldn't undo their rounding
            encoder = encoder.unrounded()
            deciding.append(encoder.fingerprint(unique=False))
        self.batching = encoder.batching
        self._encoder = own = sharing_weights(
            encoder, encoder.tokenizer, encoder.pieces, own_parameters=True
        )
        self.notices: list[str] = []
        if has_room and not is_quantised(encoder.model):
            own.float()
        if (dtype := own.model.dtype) != torch.float32:
            self.notices.append(
                Notice.HALF_PRECISION_SCORES(dtype=str(dtype).removeprefix("torch."))
            )
        head = language_head(encoder)
        model = head.model
        self.head_digest = memos.recall(
            lambda: digest_of(weight.float() for _, weight in weights_of(model)), "head"
        )
        if not is_spread(model):
            nn.Module.to(model, dtype)  # A quantised model's own `to` refuses, even for its head.
        self.key = digest(self.head_digest, str(dtype), *deciding)
        """With the encoder's fingerprint, all that decides its scores."""
        self._head_parts = list(model.children())
        head.put_on(own)
        model.eval().requires_grad_(False)
        if not placement.gpus and packed.suits(encoder) and not is_spread(model):
            packed.replace_kernels(model)
        blocks = Blocks(blocks_of(own.backbone, own.depth))
        output = OutputLayer(model, self._placement)
        self._machinery = Machinery(own, blocks, output, self._placement, tap, width)
        self._traits = Traits(self.batching, tree_limit(own), audit.rounding_of([dtype], coarse))
        self._is_placed = False
        self._pieces = placement.encode_tokens or (_GPU_PIECES if placement.gpus else _CPU_PIECES)
        self._fitting_pieces = np.inf
        """Once memory has run out: the most pieces that are tried at once."""

    @property
    def pieces(self) -> int:
        """How many a pass should have."""
        return int(min(self._pieces, self._fitting_pieces))

    def leave(self) -> None:
        self._move(torch.device("cpu"))
        self._is_placed = False

    def way_for(self, cloze: Cloze, edits: Sequence[PlacedEdit]) -> Way:
        """The shortcuts that hold for those questions, under such edits at those sites."""
        return choose_way(self._by_question, self._traits, cloze, edits)

    def batches(self, cloze: Cloze, questions: np.ndarray, way: Way) -> list[np.ndarray]:
        """Those that remain after an interruption are the ones that would have come anyway."""
        lengths = cloze.ids.lengths
        if way.is_tree:
            order = questions[prefix_order(cloze.ids.take(questions))]
            # Each batch computes its first text whole, so after a long one it is larger.
            return branches(order, new_pieces(cloze.ids, order), self._pieces + 2 * lengths[order])
        order = questions[np.argsort(-lengths[questions], kind="stable")]
        parts = way.batching.split(order, lengths)
        return [batch for part in parts for batch in within_budget(lengths, part, self._pieces)]

    def untouched(
        self,
        cloze: Cloze,
        questions: np.ndarray,
        way: Way,
        *,
        keeps: bool = True,
        sites: Sequence[Site] = (),
    ) -> Untouched:
        """Run one of the `batches`. That can be run again under edits, with gradients."""
        self._residence.give_to(self)
        if not self._is_placed:
            self._move(self._placement.device)
            self._is_placed = True
        budget = self.pieces
        return Untouched(self._machinery, cloze, questions, way, budget, keeps=keeps, sites=sites)

    def answer(
        self, cloze: Cloze, questions: np.ndarray, edits: Sequence[PlacedEdit], way: Way
    ) -> tuple[np.ndarray, np.ndarray]:
        """For one of the `batches`: the slot of each piece that is read, and those pieces' values
        as [1 + edits, pieces]. The first row is the untouched model's."""
        places, _ = cloze.reads.locate(questions)
        return cloze.reads.values[places[2::3]], self._within_memory(cloze, questions, edits, way)

    def _within_memory(
        self, cloze: Cloze, questions: np.ndarray, edits: Sequence[PlacedEdit], way: Way
    ) -> np.ndarray:
        """A batch that runs out of memory is halved, and so is every later one of its size."""
        size = len(cloze.ids.locate(questions)[0])
        while len(questions) == 1 or size <= self._fitting_pieces:
            try:
                return self._values(cloze, questions, edits, way)
            except (RuntimeError, MemoryError) as error:
                # Small edits share a pass, which may be larger than the untouched one.
                tried = max(size, min(self._pieces, self._fitting_pieces, size * len(edits)))
                if not is_out_of_memory(error) or (len(questions) == 1 and tried == size):
                    raise
                self._fitting_pieces = tried // 2
                logger.info("out of memory: going on with batches of %d pieces", tried // 2)
        halves = np.array_split(questions, 2)
        return np.hstack([self._within_memory(cloze, half, edits, way) for half in halves])

    @torch.no_grad()
    def _values(
        self, cloze: Cloze, questions: np.ndarray, edits: Sequence[PlacedEdit], way: Way
    ) -> np.ndarray:
        untouched = self.untouched(cloze, questions, way, keeps=bool(edits))
        values = torch.cat([untouched.values[None], untouched.under(edits)]).cpu().numpy()
        if not np.isfinite(values).all():
            raise UserError("the language model's logits hold NaN or infinity; check its weights")
        return values

    def _by_question(
        self, cloze: Cloze, questions: np.ndarray, edits: Sequence[PlacedEdit], way: Way
    ) -> dict[int, np.ndarray]:
        answers: dict[int, np.ndarray] = {}
        for batch in self.batches(cloze, questions, way):
            values = self._within_memory(cloze, batch, edits, way)
            ends = np.cumsum(cloze.reads.locate(batch)[1] // 3)
            answers.update(zip(batch.tolist(), np.split(values, ends[:-1], axis=1), strict=True))
        return answers

    def _move(self, device: torch.device) -> None:
        for part in *self._head_parts, self._encoder:
            move_around(part, device)
