"""Texts longer than a model's limit, encoded in overlapping windows."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn.utils.rnn import pad_sequence

from probing.encoder.inputs import Batch

_LEAST_WINDOWS = 4
"""So many windows may always share a pass."""


@dataclass(frozen=True)
class Windows:
    size: int
    """The model's limit in pieces, special ones included."""
    prefix: int
    suffix: int
    """How many special pieces stand before and after the text; every window has them."""
    causal: bool

    def limit(self, wanted: int | None) -> int:
        """The most pieces in a text that is cut, and not read in windows."""
        return min(wanted or self.size, self.size)

    def split(self, length: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The windows of one text, as positions [windows, width]; and for each of the text's
        positions, the window and the column that its vector comes from.

        Windows overlap by half. A piece takes the window that gives it the most context on its
        poorer side or, under a causal model, on its left.
        """
        everything = torch.arange(length)
        if length <= self.size:
            return everything[None], torch.zeros_like(everything), everything
        body, width = length - self.prefix - self.suffix, self.size - self.prefix - self.suffix
        starts = torch.tensor([*range(0, body - width, max(1, width // 2)), body - width])
        positions = everything[: self.size].repeat(len(starts), 1)
        positions[:, self.prefix : self.prefix + width] += starts[:, None]
        positions[:, self.prefix + width :] += body - width

        left = torch.arange(width)
        context = left if self.causal else torch.minimum(left, width - 1 - left)
        most_context = torch.full((body,), -1)
        window = torch.zeros_like(everything)
        for number, start in enumerate(starts.tolist()):
            so_far = most_context[start : start + width]
            window[self.prefix + start + left[context > so_far]] = number
            so_far.copy_(torch.maximum(so_far, context))
        window[self.prefix + body :] = len(starts) - 1
        return positions, window, everything - starts[window]

    def encode(
        self, run: Callable[[Batch], list[torch.Tensor]], inputs: Batch
    ) -> list[torch.Tensor]:
        """What `run` returns, [batch, pieces, width] each, for inputs of any length."""
        mask = inputs["attention_mask"]
        if mask.shape[1] <= self.size:
            return run(inputs)
        rows: list[int] = []
        positions: list[torch.Tensor] = []
        windows, columns = [], []
        for row, length in enumerate(mask.sum(dim=1).tolist()):
            places, window, column = self.split(length)
            windows.append(window + len(rows))
            columns.append(column)
            rows.extend([row] * len(places))
            positions.extend(places)
        source = pad_sequence(positions, batch_first=True, padding_value=-1).to(mask.device)
        # -1 reads a row's last column, which is padding in any row short enough to need some.
        cut = {name: tensor[torch.tensor(rows)[:, None], source] for name, tensor in inputs.items()}
        beyond = (0, mask.shape[1] - max(map(len, windows)))
        window, column = (
            torch.nn.functional.pad(pad_sequence(part, batch_first=True), beyond)
            for part in (windows, columns)
        )
        # In several passes, so that attention's memory doesn't grow with a text's length.
        step = max(len(mask), _LEAST_WINDOWS)
        passes = [
            run({name: tensor[start : start + step] for name, tensor in cut.items()})
            for start in range(0, len(rows), step)
        ]
        return [torch.cat(parts)[window, column] for parts in zip(*passes, strict=True)]
