"""New linear probes on some function of the targets' vectors, solved, scored and not kept."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probing.estimators.linear import Source, solve
from probing.estimators.linear.rows import widest
from probing.files.hashing import digest
from probing.probes.examples import Examples
from probing.probes.feed import request_for
from probing.probes.fitted import FittedProbes, in_order
from probing.probes.linear import LinearMap
from probing.probes.solvers.exact import problem_of
from probing.probes.solvers.pooled import pool_targets
from probing.probes.specs import ProbeSpec
from probing.probes.trial import Splits
from probing.training.evaluation import SplitScore

_BLOCK = 4096
_ROUND_NUMBERS = 2**28


class Transform(NamedTuple):
    spec: ProbeSpec
    """Whose vectors it takes."""
    width: int
    apply: Callable[[Tensor], Tensor]


class Moments(NamedTuple):
    """Of vectors x and their gold rows z, in float64, with n - 1 as the divisor."""

    mean: Tensor
    covariance: Tensor
    """Of x; or only its diagonal."""
    cross: Tensor
    """[width, labels]."""
    label_variance: Tensor
    label_mean: Tensor


@dataclass
class _Mapped:
    source: Source
    width: int
    apply: Callable[[Tensor], Tensor]

    def __len__(self) -> int:
        return len(self.source)

    def read(self, rows: slice | np.ndarray) -> Tensor:
        return self.apply(self.source.read(rows))


class Refits:
    def __init__(self, fitted: FittedProbes, specs: Sequence[ProbeSpec]) -> None:
        self.specs, self._sweep = specs, (sweep := fitted.sweep)
        self._device = fitted.activations.placement.for_probes().device
        splits = {each.split: each for each in sweep.splits.values() if each.label_names}
        splits["train"] = sweep.whole("train")
        fitted.activations.prepare([request_for(sweep.probed, e, specs) for e in splits.values()])
        self._whole = splits
        self._vectors = {
            name: dict(
                zip(specs, pool_targets(sweep, fitted.activations, examples, specs), strict=True)
            )
            for name, examples in splits.items()
        }

    @classmethod
    def in_rounds(cls, fitted: FittedProbes) -> Iterator["Refits"]:
        """For the first seed's plain probes, as many at a time as memory allows."""
        sweep, encoder = fitted.sweep, fitted.activations.encoder
        specs = [spec for spec in sweep.specs if spec.seed == sweep.seeds[0]]
        width = max(sum(spec.widths(encoder)) for spec in specs)
        size = max(1, _ROUND_NUMBERS // (width * max(width, sweep.splits["train"].count())))
        return (cls(fitted, specs[start : start + size]) for start in range(0, len(specs), size))

    def width(self, spec: ProbeSpec) -> int:
        return self._vectors["train"][spec].width

    def moments(self, spec: ProbeSpec, train: Examples, *, full: bool) -> Moments:
        """From sums over blocks of rows, around the first block's means."""
        source, wide = self._vectors["train"][spec], widest(self._device)
        rows = train.targets_in(self._whole["train"])
        rows = np.arange(train.count()) if rows is None else rows
        totals: list[Tensor] = []
        for start in range(0, len(rows), _BLOCK):
            x = source.read(rows[start : start + _BLOCK]).to(self._device).to(wide)
            z = train.gold_rows(start, start + _BLOCK).to(wide).to(self._device)
            if not totals:
                origin, label_origin = x.mean(dim=0), z.mean(dim=0)
            x, z = x - origin, z - label_origin
            sums = [
                x.sum(0),
                z.sum(0),
                x.T @ x if full else x.square().sum(0),
                x.T @ z,
                z.square().sum(0),
            ]
            totals = [a + b for a, b in zip(totals, sums, strict=True)] if totals else sums
        n, (x, z, xx, xz, zz) = len(rows), totals
        products = xx - (x.outer(x) if full else x * x) / n, xz - x.outer(z) / n, zz - z * z / n
        covariance, cross, variance = (each.cpu() / max(n - 1, 1) for each in products)
        return Moments(
            (origin + x / n).cpu(), covariance, cross, variance, (label_origin + z / n).cpu()
        )

    def scores(
        self, seed: int, transforms_for: Callable[[Examples], Sequence[Transform]]
    ) -> Iterator[tuple[str, list[SplitScore]]]:
        """On each held-out split, for each transform that is made from the training set in use."""
        sweep, solved = self._sweep, {}
        for split in sweep.task.scored_splits:
            parts, found = sweep.partitions(split, seed), []
            for part in parts:
                if (key := digest(part["train"].numbers)) not in solved:
                    solved[key] = self._solve(part, transforms_for(part["train"]))
                found.append([self._logits(*each, part["next"]) for each in solved[key]])
            outputs = (
                in_order(each, [p["next"] for p in parts]) for each in zip(*found, strict=True)
            )
            yield split, [sweep.task.score_outputs(sweep.splits[split], each) for each in outputs]

    def _solve(
        self, part: Splits, transforms: Sequence[Transform]
    ) -> list[tuple[Transform, LinearMap]]:
        sweep = self._sweep
        problem = problem_of(sweep, part)
        maps: dict[int, LinearMap] = {}
        problem = problem if sweep.solving.solver == "exact" else replace(problem, l2=None)
        for width in {transform.width for transform in transforms}:
            alike = [i for i, transform in enumerate(transforms) if transform.width == width]
            train, val = (
                [self._source(transforms[i], part[name].split) for i in alike]
                for name in ("train", "val")
            )
            found = solve(train, val, [problem], sweep.view.standardize, self._device)
            maps |= {i: LinearMap.of(each[0]) for i, each in zip(alike, found, strict=True)}
        return [(transform, maps[i]) for i, transform in enumerate(transforms)]

    def _source(self, transform: Transform, split: str) -> _Mapped:
        return _Mapped(self._vectors[split][transform.spec], *transform[1:])

    def _logits(self, transform: Transform, linear: LinearMap, examples: Examples) -> np.ndarray:
        source, rows = self._source(transform, examples.split), examples.in_split
        blocks = (
            source.read(rows[start : start + _BLOCK]) for start in range(0, len(rows), _BLOCK)
        )
        return torch.cat([linear(block.cpu()) for block in blocks]).numpy()
