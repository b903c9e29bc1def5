"""A set of parameters, with its own optimizer, best state and early stopping."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import torch
from torch import nn

from probing.devices.placement import Placement
from probing.training.lamb import Lamb
from probing.training.schedule import Schedule
from probing.training.settings import TrainingSettings


@dataclass
class EarlyStopping:
    best_score: float = -math.inf
    best_loss: float = math.inf
    best_step: int = 0
    since_best: int = 0
    plateau_score: float = -math.inf
    since_progress: int = 0
    decay: float = 1.0
    """What plateaus have multiplied the learning rate by."""
    stopped: str | None = None
    """What ended training early: a setting, or `divergence`."""

    @property
    def merit(self) -> tuple[float, float]:
        """Of its best state; higher is better."""
        return self.best_score, -self.best_loss

    def record(self, score: float, loss: float, step: int, patience: int) -> bool:
        """Whether this is a new best. The loss breaks ties, so a probe whose F1 is still 0 but
        which is learning goes on."""
        is_best = (score, -loss) > self.merit
        self.since_best = 0 if is_best else self.since_best + 1
        if is_best:
            self.best_score, self.best_loss, self.best_step = score, loss, step
        if self.since_best > patience:
            self.stopped = "patience"
        return is_best

    def decay_on_plateau(
        self, score: float, lr: float, patience: int, settings: TrainingSettings
    ) -> None:
        """torch's ReduceLROnPlateau with an absolute threshold, as a factor on the schedule."""
        if score > self.plateau_score + settings.scheduler_threshold:
            self.plateau_score, self.since_progress = score, 0
            return
        self.since_progress += 1
        if self.since_progress > patience:
            self.decay *= settings.lr_decay_factor
            self.since_progress = 0
            if lr * self.decay < settings.min_lr:
                self.stopped = "min_lr"


class Learner:
    def __init__(
        self,
        name: str,
        module: nn.Module,
        settings: TrainingSettings,
        schedule: Schedule,
        placement: Placement,
        has_rivals: bool = False,
    ) -> None:
        self.name = name
        self.has_rivals = has_rivals
        """Whether it is one point of a grid, which can do without it."""
        self.module = module
        self.evaluated = placement.wrap(module)
        self.trained = placement.synchronize(self.evaluated)
        self.stopping = EarlyStopping()
        self.without_part: dict[int, EarlyStopping] = {}
        """If the validation rows have parts: its standing by all but each. These choose among the
        states that training passes through, and have no say in its course."""
        self.settings = settings
        self._schedule = schedule
        self.lr = settings.lr or schedule.default_lr
        self._parameters = [p for p in module.parameters() if p.requires_grad]
        self._optimizer = build_optimizer(settings, self._parameters, self.lr)
        self._scaler = placement.build_scaler()
        self._best: list[torch.Tensor] = []
        self._best_without: dict[int, list[torch.Tensor]] = {}
        # Tallies stay on the device between validations: reading one would wait for the GPU.
        self._loss = torch.zeros((), device=placement.device)
        self._skipped = torch.zeros((), device=placement.device)

    def backward(self, summed_loss: torch.Tensor, weight: float) -> None:
        self.scaled(summed_loss, weight).backward()

    def scaled(self, summed_loss: torch.Tensor, weight: float) -> torch.Tensor:
        """Note the loss, and give what to take the gradient of."""
        loss = summed_loss.sum() * weight
        self._loss += loss.detach()
        return self._scaler.scale(loss)

    def step(self, step: int) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = self.rate(step)
        if isinstance(self.evaluated, nn.DataParallel):
            self._drop_idle_gradients()
        limit, scaled = self.settings.max_grad_norm, self._scaler.is_enabled()
        self._scaler.unscale_(self._optimizer)
        for parameter in self._parameters if self.settings.l2 else ():
            if parameter.ndim > 1 and parameter.grad is not None:
                parameter.grad.add_(parameter.detach(), alpha=self.settings.l2)
        if limit or scaled:
            self._clip([p.grad for p in self._parameters if p.grad is not None], limit, scaled)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        # None, not zero: a head that sits a step out gets no decay and no momentum.
        for parameter in self._parameters:
            parameter.grad = None

    def rate(self, step: int) -> float:
        return self.lr * self.stopping.decay * self._schedule.factor(step)

    def take_tallies(self) -> tuple[float, int]:
        """Since the last call: the sum of the steps' losses, and how many steps overflowed."""
        tallies = self._loss.item(), int(self._skipped.item())
        self._loss.zero_()
        self._skipped.zero_()
        return tallies

    def observe(
        self, score: float, loss: float, step: int, without_part: Mapping[int, tuple[float, float]]
    ) -> None:
        """Take in a validation, with its score and loss without each part of the rows."""
        state = cache(lambda: [p.detach().to("cpu", copy=True) for p in self._parameters])
        if self.stopping.record(score, loss, step, self.settings.patience):
            self._best = state()
        for part, result in without_part.items():
            standing = self.without_part.setdefault(part, EarlyStopping())
            if not standing.stopped and standing.record(*result, step, self.settings.patience):
                self._best_without[part] = state()
        patience = self.settings.lr_patience
        if patience is None and self._schedule.shape == "constant":
            patience = 1
        if patience is not None:
            self.stopping.decay_on_plateau(score, self.lr, patience, self.settings)

    def restore_best(self) -> None:
        if self._best:
            self._assign(self._best)

    def restore_best_without(self, part: int) -> None:
        self._assign(self._best_without[part])

    def state_dict(self) -> dict[str, Any]:
        return {
            "parameters": [p.detach() for p in self._parameters],
            "best": self._best,
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
            "standing": asdict(self.stopping),
            "without_part": {
                part: (asdict(standing), self._best_without[part])
                for part, standing in self.without_part.items()
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Copies, which unlike tensors mapped from a file are aligned as in an unbroken run.
        self._assign(state["parameters"])
        self._best = [tensor.clone() for tensor in state["best"]]
        self._optimizer.load_state_dict(deepcopy(state["optimizer"]))
        self._scaler.load_state_dict(state["scaler"])
        self.stopping = EarlyStopping(**state["standing"])
        for part, (standing, best) in state.get("without_part", {}).items():
            self.without_part[part] = EarlyStopping(**standing)
            self._best_without[part] = [tensor.clone() for tensor in best]

    def _drop_idle_gradients(self) -> None:
        """DataParallel gives an unused parameter zeros, on which decay and momentum would act."""
        given = {p: p.grad for p in self._parameters if p.grad is not None}
        norms = torch.stack(torch._foreach_norm(list(given.values()), 1)).tolist()
        for parameter, norm in zip(given, norms, strict=True) if any(norms) else ():
            if norm == 0:
                parameter.grad = None

    def _clip(self, gradients: list[torch.Tensor], limit: float | None, scaled: bool) -> None:
        """`clip_grad_norm_`, less the bookkeeping, which costs more than a probe's step."""
        norms = torch.stack(torch._foreach_norm(gradients))
        if scaled:
            self._skipped += ~norms.isfinite().all()
        if limit:
            shrink = (limit / (torch.linalg.vector_norm(norms) + 1e-6)).clamp_(max=1)
            torch._foreach_mul_(gradients, shrink)

    @torch.no_grad()
    def _assign(self, values: list[torch.Tensor]) -> None:
        for parameter, value in zip(self._parameters, values, strict=True):
            parameter.copy_(value)


def build_optimizer(
    settings: TrainingSettings, parameters: Sequence[nn.Parameter], lr: float
) -> torch.optim.Optimizer:
    name, decay = settings.optimizer, settings.weight_decay
    if decay is None:
        decay = 0.01 if name in ("bert_adam", "lamb") else 0.0
    # Biases, norms' gains and a mix's weights are the parameters with fewer than two dimensions.
    by_decay: dict[float, list[nn.Parameter]] = {}
    for parameter in parameters:
        by_decay.setdefault(decay if parameter.ndim > 1 else 0.0, []).append(parameter)
    groups = [{"params": group, "weight_decay": rate} for rate, group in by_decay.items()]
    match name:
        case "adamw":
            return torch.optim.AdamW(groups, lr, fused=True)
        case "bert_adam":
            return torch.optim.AdamW(groups, lr, eps=1e-6, fused=True)
        case "adam":
            return torch.optim.Adam(groups, lr, amsgrad=True, fused=True)
        case "sgd":
            return torch.optim.SGD(groups, lr)
        case "lamb":
            return Lamb(groups, lr)
