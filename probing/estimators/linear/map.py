"""The classifier of a probe that was solved exactly."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from probing.estimators.linear.problem import Solution, with_absent

PREFIX = "head.classifier."
"""Of its weights' names in a probe."""


class LinearMap(nn.Module):
    """Logits are `(x - mean) @ weight.T + bias`, always in fp32. The mean stays apart, since a
    feature's can be thousands of times its spread."""

    mean: Tensor
    weight: Tensor
    """[outputs, width]. For two classes one row, which gives the second's log odds."""
    bias: Tensor
    absent: Tensor
    """For each output, whether the training rows gave nothing to learn it from."""
    targets: Tensor
    """How many it was trained on, if `absent` classes get a fixed probability; otherwise 0."""

    def __init__(
        self, mean: Tensor, weight: Tensor, bias: Tensor, absent: Tensor, targets: Tensor
    ) -> None:
        super().__init__()
        self.floor_from = int(targets)
        """With 0, the logits stay linear."""
        parts = {"mean": mean, "weight": weight, "bias": bias, "absent": absent, "targets": targets}
        for name, tensor in parts.items():
            self.register_buffer(name, tensor.clone(memory_format=torch.contiguous_format))

    @classmethod
    def of(cls, solution: Solution) -> "LinearMap":
        targets = solution.targets if solution.softmax and solution.absent.any() else 0
        weight = solution.weight / solution.scale
        return cls(solution.mean, weight, solution.bias, solution.absent, torch.tensor(targets))

    @staticmethod
    def is_in(weights: Mapping[str, Tensor]) -> bool:
        return f"{PREFIX}absent" in weights

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor]) -> "LinearMap":
        """From its own state, or from the weights of a probe whose classifier it is."""
        return cls(**{key.removeprefix(PREFIX): value for key, value in weights.items()})

    def forward(self, vectors: Tensor) -> Tensor:
        with torch.autocast(vectors.device.type, enabled=False):
            logits = nn.functional.linear(vectors.float() - self.mean, self.weight, self.bias)
            if len(self.weight) < len(self.absent):
                return nn.functional.pad(logits, (1, 0))
            return (
                with_absent(logits, self.absent, self.floor_from, -1) if self.floor_from else logits
            )


def raw_map(weights: Mapping[str, Tensor], terms: Sequence[str]) -> tuple[Tensor, Tensor]:
    """From a linear probe's saved weights: the weight and bias, in float64, for vectors that aren't
    standardised. `terms` are those that the classifier reads side by side, such as `x` and
    `x-y`."""
    own = {key.removeprefix(PREFIX): value.double() for key, value in weights.items()}
    if LinearMap.is_in(weights):
        weight, bias = own["weight"], own["bias"] - own["weight"] @ own["mean"]
        if len(weight) < len(own["absent"]):
            return nn.functional.pad(weight, (0, 0, 1, 0)), nn.functional.pad(bias, (1, 0))
        return weight, bias
    weight, bias = own["0.weight"], own["0.bias"]
    if not (scales := [value for key, value in own.items() if key.endswith(".scale")]):
        return weight, bias
    shift = torch.cat([value for key, value in own.items() if key.endswith(".shift")])
    shifts = torch.cat([shift * {"+": 2, "-": 0}.get(term[1:2], 1) for term in terms])
    return weight * torch.cat(scales * len(terms)), bias + weight @ shifts
