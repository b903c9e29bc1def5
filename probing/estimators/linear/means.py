"""The mass-mean probe (Marks and Tegmark 2023): the difference of the class means, in the model's
own coordinates, with the threshold midway. Of many classes, the one with the nearest mean wins."""

import torch
from torch import Tensor

from probing.core.moments import widest
from probing.estimators.linear.fit import Fit
from probing.estimators.linear.rows import Fitting, Visit


class MassMean(Fit):
    def search(self) -> Fitting:
        self.standardize = False
        layers, _, width = (yield from self.standardised()).shape
        kind, count, targets = self.kind, len(self.rows), self.targets(self.rows)
        counts, wide = targets.counts(), widest(self.device)
        sums = torch.zeros(layers, *counts.shape[:2], width, dtype=wide, device=self.device)
        classes = torch.arange(kind.outputs, device=self.device)[:, None]

        def see(start: int, block: Tensor) -> None:
            labels = targets.block(start, start + block.shape[1])
            labels = labels if kind.loss == "labels" else (labels == classes).float()
            if targets.row_weights is not None:
                labels = labels * targets.row_weights[start : start + block.shape[1]]
            sums.add_(labels @ self.scaler.apply(block)[:, None])

        yield Visit(self.train, self.rows, see)
        masses = targets.masses()
        means, self.absent = sums / masses.where(counts > 0, 1), counts == 0
        if kind.softmax:
            weight, middle = means, means / 2
            prior = torch.zeros_like(counts)
        else:  # The vectors are centred, so the others' sum is minus these ones'.
            means, sums, counts = (each[..., -kind.vectors :, :] for each in (means, sums, counts))
            others = -sums / (count - masses[..., -kind.vectors :, :]).where(counts < count, 1)
            fixed = counts % count == 0
            weight, middle = (means - others) * ~fixed, (means + others) / 2
            prior = fixed * ((counts + 1).log() - (count - counts + 1).log())
            self.absent = fixed if kind.loss == "labels" else self.absent
        self.at = torch.cat([weight, prior - (weight * middle).sum(-1, keepdim=True)], -1).float()
        self.l2 = torch.zeros_like(self.at[..., 0, 0])
        self.converged = torch.ones_like(self.l2, dtype=torch.bool)
