"""Probes of one shape as one batched module, so that a step takes few, large operations.

The probes' vectors stand along the batch axis, and their weights are stacked afresh for each step.
So each keeps its own parameters, optimizer and early stopping, and ends as it would alone, but for
rounding.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, cast

import torch
from torch import Tensor, nn

from probing.core.site import Site
from probing.devices.cpu import product
from probing.devices.placement import HALF_TYPES, Placement
from probing.encoder.inputs import Batch
from probing.probes import heads, spans
from probing.probes.heads import Probe
from probing.training.learner import Learner

_CPU_NUMBERS, _GPU_NUMBERS = 0, 2**28
"""The most numbers in a stack's input. A CPU launches no kernels, and gains from the shared
standardising and the faster products alone. So there a stack is one probe, which then ends as it
would alone to the last bit."""
_PLAIN = (nn.Linear, nn.LayerNorm, nn.Dropout, nn.Tanh, nn.Sigmoid, nn.Sequential, nn.ModuleList)
_READ_BY_HEADS = ("attention_mask", "pool_mask", "target_mask", "span1", "span2")


def can_stack(probe: Probe) -> bool:
    """A head from outside may do anything with its batch axis."""
    return all(
        (type(module) in _PLAIN or type(module).__module__ in (heads.__name__, spans.__name__))
        and not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))
        for module in probe.head.modules()
    ) and isinstance(probe.head, heads.EdgeHead | heads.SentenceHead)


class Stacks:
    def __init__(self, probes: Mapping[Learner, Probe], placement: Placement) -> None:
        """The probes have one set of standardising moments."""
        self._probes, self._placement = probes, placement
        self._heads: dict[tuple[Learner, ...], Any] = {}

    def __call__(
        self, learners: Sequence[Learner], batch: Batch, seed: int
    ) -> Iterator[tuple[Sequence[Learner], Tensor]]:
        """Each stack's learners, and their summed losses in training."""
        placement, read, repeated = self._placement, _Standardised(batch), {1: batch}
        half = HALF_TYPES.get(placement.precision)
        for stack in self._cut(learners, batch["attention_mask"].numel()):
            probes, count = [self._probes[learner] for learner in stack], len(stack)
            if stack not in self._heads:
                self._heads[stack] = _stacked([probe.head for probe in probes]).train()
            if count not in repeated:
                given = batch.keys() & _READ_BY_HEADS
                repeated[count] = {key: torch.cat([batch[key]] * count) for key in given}
            head = self._heads[stack]
            placement.seed(seed)
            with torch.autocast(placement.device.type, half, enabled=half is not None):
                hidden = _dropped(read.views(probes), probes[0].view.dropout, count)
                logits = head.classifier(head.features(hidden, repeated[count]))
                losses = head.objective.totals(logits.float().unflatten(0, (count, -1)), batch)
            yield stack, losses

    def _cut(self, learners: Sequence[Learner], pieces: int) -> Iterator[tuple[Learner, ...]]:
        alike: dict[tuple[int, bool], list[Learner]] = {}
        for learner in learners:
            view = self._probes[learner].view
            alike.setdefault((view.get_output_dim(), view.mix is None), []).append(learner)
        for (width, _), same in alike.items():
            size = max(
                1, (_GPU_NUMBERS if self._placement.gpus else _CPU_NUMBERS) // (pieces * width)
            )
            yield from (tuple(same[start : start + size]) for start in range(0, len(same), size))


class _Standardised:
    """A batch's layers, each standardised once for all the probes that read it."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._layers: dict[Site, Tensor] = {}

    def views(self, probes: Sequence[Probe]) -> Tensor:
        """[probes x batch, pieces, width], before dropout."""
        joined = []
        for view in (probe.view for probe in probes):
            for i, site in enumerate(view.sites):
                if site not in self._layers:
                    self._layers[site] = view.read(self._batch, i)
            joined.append(view.join([self._layers[site] for site in view.sites]))
        return torch.cat(joined) if len(joined) > 1 else joined[0]


def _dropped(vectors: Tensor, rate: float, count: int) -> Tensor:
    """With one mask for all the probes: the one that each would draw alone."""
    if not rate:
        return vectors
    each = vectors.unflatten(0, (count, -1))
    return (each * nn.functional.dropout(torch.ones_like(each[0]), rate)).flatten(0, 1)


def _stacked(modules: Sequence[nn.Module]) -> nn.Module:
    stand_ins: dict[int, nn.Module] = {}
    for own in zip(*(module.modules() for module in modules), strict=True):
        if isinstance(own[0], nn.Linear | nn.LayerNorm | nn.Dropout):
            stand_ins[id(own[0])] = _Stack(own)
    return deepcopy(modules[0], cast(Any, stand_ins))


class _Stack(nn.Module):
    """Stands for one layer of each probe."""

    def __init__(self, layers: Sequence[Any]) -> None:
        super().__init__()
        self._layers = tuple(layers)

    def forward(self, vectors: Tensor) -> Tensor:
        first, count = self._layers[0], len(self._layers)
        if isinstance(first, nn.Dropout):
            return _dropped(vectors, first.p, count)
        if isinstance(first, nn.LayerNorm) and count == 1:
            return first(vectors)
        each, weight = vectors.reshape(count, -1, vectors.shape[-1]), self._all("weight")
        if isinstance(first, nn.LayerNorm):
            normal = nn.functional.layer_norm(each, first.normalized_shape, eps=first.eps)
            output = torch.addcmul(self._all("bias")[:, None], normal, weight[:, None])
        else:
            is_plain = each.is_cpu and not torch.is_autocast_enabled("cpu")
            output = _Product.apply(each, weight) if is_plain else each @ weight.mT
            output = output if first.bias is None else output + self._all("bias")[:, None]
        return output.view(*vectors.shape[:-1], -1)

    def _all(self, name: str) -> Tensor:
        own = [getattr(layer, name) for layer in self._layers]
        return torch.stack(own) if len(own) > 1 else own[0][None]


class _Product(torch.autograd.Function):
    """`vectors @ weight.mT`, by the library that is the faster on this CPU."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(vectors, weight)
        return product(vectors, weight.mT)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        vectors, weight = ctx.saved_tensors
        return product(grad, weight) if ctx.needs_input_grad[0] else None, product(grad.mT, vectors)
