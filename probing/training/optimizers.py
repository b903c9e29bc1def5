"""The optimizers that a config can name."""

from collections.abc import Sequence

import torch
from torch import nn

from probing.training.lamb import Lamb
from probing.training.settings import TrainingSettings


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
