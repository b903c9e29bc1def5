"""Which features carry a property: the top k, refitted beside k random ones (Antverg and Belinkov
2022). A feature's rank comes from the training set alone, and from no probe."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from probing.analyses.base import Analysis
from probing.analyses.measurements import Measure
from probing.core.job import Job, Transform
from probing.core.site import Reading, Site
from probing.core.splitter import Partition
from probing.core.work import Label, Outcome, Outcomes
from probing.errors import UserError
from probing.estimators.relevance import Relevance
from probing.files.hashing import derive_seed

_TOP = "top_k"
_RANDOM = "random_k"


class Ranking(Analysis):
    def check(self) -> None:
        if any(reading.mixes for reading in self.setup.readings):
            raise UserError(
                f"{self.setup.task.name}: a mix has no fixed features to rank; set `layers`"
            )
        task = self.setup.task
        if self.setup.has_own_head:
            raise UserError(
                f"{task.name}: its kind builds a head of its own, so the features that its probes "
                "read aren't known, and can't be ranked; take ranking out of `analyses`, or use a "
                "built-in `kind`"
            )

    def jobs(self) -> Iterator[Job]:
        yield from self._orders.values()
        for seed in self.setup.seeds:
            for partition in self.setup.splitter.partitions(seed):
                for reading in self.setup.readings if partition.scored else ():
                    yield from self._refits(reading, seed, partition.without_parts)

    def rows(self, jobs: Sequence[Job], outcomes: Outcomes) -> Iterator[Measure]:
        for measure in self.setup.measure(jobs, outcomes):
            label = measure.label
            if label.condition == _TOP:
                # With folds each has its own order, and the row lists that of all the rows.
                on_all_rows = self.setup.splitter.partitions(label.seed)[0].without_parts
                order = outcomes[self._orders[label.site, on_all_rows].key].weights["order"]
                top = order[: dict(label.details)["k"]].tolist()
                measure = measure._replace(fields={"features": top})
            yield measure

    @cached_property
    def _orders(self) -> dict[tuple[Site, Partition], Job]:
        """The jobs that rank the features. Without folds, all the seeds share them."""
        setup = self.setup
        relevance = Relevance(setup.recipe.placement.for_probes().device)
        orders: dict[tuple[Site, Partition], Job] = {}
        for job in setup.jobs("order", estimator=relevance):
            orders.setdefault((job.label.site, job.partition), job.scoring({}))
        return orders

    def _refits(self, reading: Reading, seed: int, partition: Partition) -> Iterator[Job]:
        setup = self.setup
        site = reading.site
        width = sum(map(setup.features()["train"].width, reading.sources))
        random = np.random.default_rng(derive_seed("features", seed, site.name))
        shuffled = torch.from_numpy(random.permutation(width))
        for power in range((width - 1).bit_length()):
            k = 2**power
            transforms = {
                _TOP: Transform(f"top {k}", k, partial(_top, k), self._orders[site, partition]),
                _RANDOM: Transform(f"{k} by seed {seed}", k, partial(_columns, shuffled[:k])),
            }
            for condition, transform in transforms.items():
                label = Label(condition, site, seed).with_details(k=k)
                yield setup.job(
                    label, reading, partition, estimator=setup.linear, transform=transform
                )


def _top(k: int, ranked: Outcome, vectors: Tensor) -> Tensor:
    return _columns(ranked.weights["order"][:k], vectors)


def _columns(columns: Tensor, vectors: Tensor) -> Tensor:
    return vectors.index_select(1, columns.to(vectors.device, non_blocking=True))
