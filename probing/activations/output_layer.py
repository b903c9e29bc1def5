"""A language model's logits, worked out only where they are read."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from probing.devices.placement import Placement
from probing.encoder.inputs import Batch
from probing.encoder.library import quiet
from probing.encoder.spread import is_spread
from probing.errors import UserError


class OutputLayer:
    def __init__(self, model: Any, placement: Placement) -> None:
        """The model is changed in place. Whatever it does to its logits, such as capping them, it
        still does."""
        self._model = model
        self._placement = placement
        self._reads: Batch = {}
        self._is_narrowed = False
        layer = model.get_output_embeddings()
        self._can_narrow = type(layer) is nn.Linear and not is_spread(layer)
        if layer is not None:
            layer.register_forward_pre_hook(self._select)
        if self._can_narrow:
            layer.forward = partial(self._project, layer, layer.forward)

    def read(
        self,
        inputs: Batch,
        cells: np.ndarray,
        gold: np.ndarray,
        *,
        normalised: bool,
        narrows: bool,
    ) -> Tensor:
        """Run the model. For each of those cells of the pass, its gold piece's log probability; or
        its logit, unless `normalised`. With `narrows`, that takes just one row of the matrix."""
        self._is_narrowed = narrows and self._can_narrow and not normalised
        which = np.arange(len(cells))
        if not self._is_narrowed:
            cells, which = np.unique(cells, return_inverse=True)
        rows, columns = np.divmod(cells, inputs["input_ids"].shape[1])
        numbers = {"rows": rows, "columns": columns, "which": which, "gold": gold}
        reads = self._reads = self._placement.move(
            {name: torch.from_numpy(each).long() for name, each in numbers.items()}
        )
        logits = self.run(inputs).logits
        is_selected = logits.shape[:2] == (1, len(cells))
        logits = logits.squeeze(0) if is_selected else logits[reads["rows"], reads["columns"]]
        logits = logits.float().to(reads["gold"].device)
        if logits.shape[1] == 1:
            return logits[:, 0]
        if normalised and logits.requires_grad:
            return _LogProbabilities.apply(logits, reads["which"], reads["gold"])
        chosen = logits[reads["which"], reads["gold"]]
        return chosen - _log_sum_exp(logits)[reads["which"]] if normalised else chosen

    def run(self, inputs: Batch) -> Any:
        with quiet():
            return self._model(**inputs, return_dict=True)

    def _select(self, _: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor]:
        (vectors,) = args
        if vectors.ndim != 3:  # ProphetNet's come from streams of their own, and from no layer.
            raise UserError(
                f"a {type(self._model).__name__} predicts from several vectors for each piece, so "
                "it gives a sentence no probability here; name another decoder"
            )
        rows = self._reads["rows"].to(vectors.device)
        return (vectors[rows, self._reads["columns"].to(vectors.device)][None],)

    def _project(
        self, layer: nn.Linear, whole: Callable[[Tensor], Tensor], vectors: Tensor
    ) -> Tensor:
        if not self._is_narrowed:
            return whole(vectors)
        gold = self._reads["gold"].to(vectors.device)
        logits = (vectors * layer.weight[gold]).sum(dim=-1, keepdim=True)
        return logits if layer.bias is None else logits + layer.bias[gold, None]


def _log_sum_exp(logits: Tensor) -> Tensor:
    """Of each row. It overwrites them, as they are a pass's largest tensor; and it clamps them, as
    a CPU is slow at exponentials that underflow."""
    top = logits.amax(dim=1, keepdim=True)
    return logits.sub_(top).clamp_(min=-80).exp_().sum(dim=1).log_() + top[:, 0]


class _LogProbabilities(torch.autograd.Function):
    """Of the `gold` pieces in the rows `which`. Autograd's own would copy the logits ten times."""

    @staticmethod
    def forward(context: Any, logits: Tensor, which: Tensor, gold: Tensor) -> Tensor:
        shifted = logits - logits.amax(dim=1, keepdim=True)
        chosen = shifted[which, gold]
        odds = shifted.clamp_(min=-60).exp_()  # so that the gradients don't underflow either
        totals = odds.sum(dim=1)
        context.save_for_backward(odds, totals, which, gold)
        return chosen - totals.log()[which]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        odds, totals, which, gold = context.saved_tensors
        by_row = torch.zeros_like(totals).index_put_((which,), gradient, accumulate=True)
        of_logits = odds * (-by_row / totals)[:, None]
        return of_logits.index_put_((which, gold), gradient, accumulate=True), None, None
