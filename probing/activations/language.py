"""A frozen encoder under its language-model head: log probabilities, under edits too.

It runs in fp32 whatever `precision` says, since the two sentences of a pair differ by less than
half precision's rounding. Logits are worked out only where they are read, and the blocks below an
edit give their outputs from the untouched pass.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from probing.activations import packed
from probing.activations.cloze import Cloze
from probing.activations.forward import Residence
from probing.core.edit import Edit
from probing.core.ragged import length_mask, within_budget
from probing.core.site import RESIDUAL
from probing.devices.placement import Placement
from probing.encoder.arithmetic import coarse_products
from probing.encoder.editing import hook
from probing.encoder.encoder import Encoder
from probing.encoder.inputs import Batch, Texts
from probing.encoder.language_head import language_head
from probing.encoder.library import quiet
from probing.encoder.loading import fits_in_fp32
from probing.encoder.quantisation import is_quantised
from probing.encoder.sites import blocks_of
from probing.encoder.spread import is_spread, move_around, sharing_weights, weights_of
from probing.encoder.towers import leading
from probing.errors import UserError
from probing.files.hashing import digest, digest_of
from probing.notice_table import Notice

_CPU_PIECES, _GPU_PIECES = 1024, 4096
_TOLERANCE: dict[str, Any] = {"atol": 1e-3, "rtol": 2e-4}
"""In nats, between a shortcut and the plain way. Pythia's logits are near 1,000, and their rounding
alone moves a sentence's score by 6e-5 of it."""


class LanguageModel:
    def __init__(self, encoder: Encoder, placement: Placement, residence: Residence) -> None:
        self._placement = placement.alone()
        self._residence = residence
        self._tap = encoder.tap
        self._width = encoder.width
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
        self._model = model = head.model
        self.head_digest = digest_of(weight.float() for _, weight in weights_of(model))
        if not is_spread(model):
            nn.Module.to(model, dtype)  # A quantised model's own `to` refuses, even for its head.
        self.key = digest(self.head_digest, str(dtype), *deciding)
        """With the encoder's fingerprint, all that decides its scores."""
        self._head_parts = list(model.children())
        head.put_on(own)
        model.eval()
        if not placement.gpus and packed.suits(encoder) and not is_spread(model):
            packed.replace_kernels(model)
        self._wanted: tuple[Tensor, Tensor] | None = None
        if (output := model.get_output_embeddings()) is not None:
            output.register_forward_pre_hook(self._select)
        self._is_placed = False
        self._kept: dict[int, Any] = {}
        self._replayed: int | None = None
        """How many blocks give their kept outputs; None while those are kept."""
        self._replays: dict[int, bool] = {}
        """By a number of blocks: whether the rest run rightly on those blocks' kept outputs."""
        for number, block in enumerate(blocks_of(own.backbone, own.depth)):
            block.forward = partial(self._block, number, block.forward)

    def leave(self) -> None:
        self._move(torch.device("cpu"))
        self._is_placed = False

    def agree(self, shortcut: Cloze, plain: Cloze) -> bool:
        """Whether the model takes rows with two endings, and gives them the scores that the plain
        rows have, each alone."""
        try:
            found = self.log_probabilities(shortcut)
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
            return False
        return np.allclose(found, self.log_probabilities(plain, alone=True), **_TOLERANCE)

    def log_probabilities(self, cloze: Cloze, *, alone: bool = False) -> np.ndarray:
        """The untouched model's, for each slot, in nats. If `alone`, each row has its own pass."""
        sums = np.zeros(cloze.slots)
        every = np.arange(len(cloze.ids))
        for rows in every[:, None] if alone else self.batches(cloze, every):
            slots, values = self.answer(cloze, rows, ())
            np.add.at(sums, slots, values[0])
        return sums

    @torch.no_grad()
    def answer(
        self, cloze: Cloze, rows: np.ndarray, edits: Sequence[tuple[Edit, bool]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """For one of the `batches`: the slot of each piece that is read, and those pieces' log
        probabilities as [1 + edits, pieces]. The first row is the untouched model's. Each edit
        comes with whether it spares the texts' first positions."""
        self._residence.give_to(self)
        if not self._is_placed:
            self._move(self._placement.device)
            self._is_placed = True
        places, counts = cloze.reads.locate(rows)
        position, gold, slots = cloze.reads.values[places].reshape(-1, 3).T
        owners = np.repeat(np.arange(len(rows)), counts // 3)
        wanted, which = np.unique([owners, position], axis=1, return_inverse=True)
        reads = {"rows": wanted[0], "positions": wanted[1], "which": which, "gold": gold}
        tensors = {key: torch.tensor(each).long().flatten() for key, each in reads.items()}
        run = partial(self._run, self._inputs(cloze, rows), self._placement.move(tensors))
        with self.batching.guarding(self._encoder.model):
            passes = [run(None), *(self._edited(run, *edit) for edit in edits)]
        self._kept.clear()
        values = torch.stack(passes).cpu().numpy()
        if not np.isfinite(values).all():
            raise UserError("the language model's logits hold NaN or infinity; check its weights")
        return slots, values

    def _move(self, device: torch.device) -> None:
        for part in *self._head_parts, self._encoder:
            move_around(part, device)

    def batches(self, cloze: Cloze, rows: np.ndarray) -> list[np.ndarray]:
        """Those questions, the longest first. The batches that remain after an interruption are
        the ones that would have come anyway."""
        placement = self._placement
        together = self.batching.together
        lengths = cloze.ids.lengths
        pieces = placement.encode_tokens or (_GPU_PIECES if placement.gpus else _CPU_PIECES)
        order = rows[np.argsort(-lengths[rows], kind="stable")]
        kinds = self.batching.kinds(lengths[order])
        parts = np.split(order, np.flatnonzero(np.diff(kinds)) + 1)
        budget = 1 if together == "none" else pieces
        return [batch for part in parts for batch in within_budget(lengths, part, budget)]

    def _inputs(self, cloze: Cloze, rows: np.ndarray) -> Batch:
        inputs = self._encoder.inputs(Texts(cloze.ids).batch(rows))
        if len(cloze.branches.values):
            places, lengths = cloze.branches.locate(rows)
            branch = np.full(inputs["input_ids"].shape, -1)
            branch[length_mask(lengths)] = cloze.branches.values[places]
            sees = np.tril((branch[:, None] == 0) | (branch[:, None] == branch[:, :, None]))
            dtype = self._encoder.model.dtype
            mask = torch.zeros(sees.shape, dtype=dtype)
            mask.masked_fill_(torch.from_numpy(~sees), torch.finfo(dtype).min)
            inputs |= {"attention_mask": mask[:, None]}
            inputs["position_ids"] = torch.from_numpy(sees.sum(axis=2) - 1)
        return self._placement.move(inputs)

    def _edited(
        self, run: Callable[[int | None], Tensor], edit: Edit, spares_first: bool
    ) -> Tensor:
        site = edit.site
        below = site.depth if site.point == RESIDUAL else site.depth - 1
        change = edit if site.head is None else partial(self._at_head, edit)
        with hook(self._encoder.model, self._tap(site), change, spares_first=spares_first):
            if below and below not in self._replays:  # some blocks pass on more than their output
                try:
                    self._replays[below] = torch.allclose(run(below), run(0), **_TOLERANCE)
                except (RuntimeError, TypeError, KeyError, AttributeError):
                    self._replays[below] = False
            return run(below if self._replays.get(below) else 0)

    def _at_head(self, edit: Edit, vectors: Tensor) -> Tensor:
        """Edit one head's columns of the vectors of all the heads."""
        columns = edit.site.columns(self._width(edit.site))
        edited = vectors.clone()
        edited[..., columns] = edit(vectors[..., columns])
        return edited

    def _run(self, inputs: Batch, reads: Batch, replayed: int | None) -> Tensor:
        self._wanted, self._replayed = (reads["rows"], reads["positions"]), replayed
        with quiet():
            logits = self._model(**inputs, return_dict=True).logits
        is_selected = logits.shape[:2] == (1, len(reads["rows"]))
        logits = logits[0] if is_selected else logits[self._wanted]
        logits = logits.float().to(reads["gold"].device)
        gold, top = logits[reads["which"], reads["gold"]], logits.amax(dim=1, keepdim=True)
        totals = logits.sub_(top).clamp_(min=-80).exp_().sum(dim=1).log_() + top[:, 0]
        return gold - totals[reads["which"]]

    def _select(self, _: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor]:
        assert self._wanted is not None
        rows, positions = (each.to(args[0].device) for each in self._wanted)
        return (args[0][rows, positions][None],)

    def _block(self, number: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._replayed is not None and number < self._replayed:
            return _copied(self._kept[number])
        output = forward(*args, **kwargs)
        if self._replayed is None:
            self._kept[number] = _copied(output)
        return output


def _copied(output: Any) -> Any:
    """The next block may add to its input in place."""
    own = leading(output).clone()
    return type(output)([own, *output[1:]]) if isinstance(output, tuple | list) else own
