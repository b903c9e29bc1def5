"""Which features carry a property: the top k, refitted beside k random ones (Antverg and Belinkov
2022). A feature's rank comes from the training set alone, and from no probe."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from probing.activations.frozen import Activations
from probing.analyses.base import Analysis
from probing.analyses.measurements import Key, Measure
from probing.analyses.refits import Moments, Refits, Transform
from probing.errors import UserError
from probing.files.hashing import derive_seed
from probing.probes.examples import Examples
from probing.probes.fitted import FittedProbes
from probing.probes.specs import ProbeSpec
from probing.probes.trial import Sweep

_Choice = tuple[ProbeSpec, str, int, int]
"""The probe whose vectors are read, the row's condition and seed, and k."""


class Ranking(Analysis):
    def check(self, sweep: Sweep, activations: Activations) -> None:
        if any(spec.mixes for spec in sweep.specs):
            raise UserError(f"{sweep.task.name}: a mix has no fixed features to rank; set `layers`")

    def rows(self, fitted: FittedProbes) -> Iterator[Measure]:
        sweep = fitted.sweep
        for refits in Refits.in_rounds(fitted):
            orders = _orders(refits, sweep.splits["train"])
            for seed in sweep.seeds:
                # Only folds make the top features' probes differ from seed to seed.
                is_new = seed == sweep.seeds[0] or sweep.fold_count
                choices = [
                    (spec, condition, seed, 2**power)
                    for spec, order in orders.items()
                    for power in range((len(order) - 1).bit_length())
                    for condition in (("top_k", "random_k") if is_new else ("random_k",))
                ]
                for split, scores in refits.scores(seed, partial(_transforms, refits, choices)):
                    for (spec, condition, _, k), score in zip(choices, scores, strict=True):
                        more = (
                            {"features": orders[spec][:k].tolist()} if condition == "top_k" else {}
                        )
                        for own in sweep.seeds if more and not sweep.fold_count else [seed]:
                            yield Measure.of(
                                Key.at(split, condition, spec.place, own, k=k), score, **more
                            )


def relevance(moments: Moments, *, exclusive: bool) -> np.ndarray:
    """For each feature, the share of its variance that lies between `exclusive` classes; otherwise
    its mean squared correlation with the labels or values."""
    variances = moments.label_variance
    if exclusive:
        squares = moments.cross.square() / moments.label_mean.clamp(min=1e-300)
    else:
        squares = moments.cross.square() / variances.clamp(min=1e-300) / len(variances)
    # A feature that varies by no more than fp16's rounding is constant.
    varies = moments.covariance > (1e-3 * moments.mean).square() + 1e-30
    return torch.where(varies, squares.sum(dim=1) / moments.covariance, 0).numpy()


def _orders(refits: Refits, train: Examples) -> dict[ProbeSpec, np.ndarray]:
    exclusive = train.label_values is None and bool((train.labels.lengths == 1).all())
    moments = {spec: refits.moments(spec, train, full=False) for spec in refits.specs}
    return {
        s: np.argsort(-relevance(m, exclusive=exclusive), kind="stable") for s, m in moments.items()
    }


def _transforms(refits: Refits, choices: list[_Choice], train: Examples) -> list[Transform]:
    orders, found = _orders(refits, train), []
    for spec, condition, seed, k in choices:
        order = orders[spec]
        if condition == "random_k":
            random = np.random.default_rng(derive_seed("features", seed, spec.place.name))
            order = random.permutation(len(order))
        found.append(Transform(spec, k, partial(_columns, torch.from_numpy(order[:k]))))
    return found


def _columns(columns: torch.Tensor, vectors: torch.Tensor) -> torch.Tensor:
    return vectors.index_select(1, columns.to(vectors.device, non_blocking=True))
