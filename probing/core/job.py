"""A job: fit something to some rows' vectors, choose its settings on others, and score a third set.

Plain probes, controls, the online code's blocks, folds, probes on the top features and probes on
erased vectors are all jobs. They differ only in their fields.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from torch import Tensor

from probing.core.bags import Bags
from probing.core.features import Features
from probing.core.site import Reading
from probing.core.splitter import Partition, Subset
from probing.core.targets import Targets
from probing.core.work import Label, Outcome, Outcomes, Round, Runner, Work, Workplace
from probing.files.hashing import digest


@dataclass(frozen=True, eq=False)
class Sample:
    """Some rows of a split, with the split's vectors and labels."""

    features: Features
    split_targets: Targets
    """Of the whole split."""
    subset: Subset

    @property
    def rows(self) -> np.ndarray:
        return self.subset.rows

    @property
    def targets(self) -> Targets:
        """Of its rows alone."""
        return self.split_targets.take(self.rows)

    @cached_property
    def key(self) -> str:
        bags = self.bags
        packing = [str(bags.aggregation), bags.positive] if bags else []
        return digest(self.features.key, self.split_targets.key, self.subset.key, *packing)

    @property
    def bags(self) -> Bags | None:
        """Its rows' pieces. None once it is `unpacked`, and so its targets have weights."""
        return self.features.bags if self.split_targets.weights is None else None

    @cached_property
    def unpacked(self) -> "Sample":
        """As an estimator reads it: if its rows are `Bags`, with a row for each of their pieces."""
        bags = self.bags
        if bags is None:
            return self
        return Sample(self.features, bags.targets(self.split_targets), bags.subset(self.subset))


@dataclass(frozen=True, eq=False)
class Transform:
    """A function of a job's vectors, which its estimator sees in their place."""

    name: str
    """It says all that the function does, apart from what is `learnt`."""
    width: int
    """Of what the function gives."""
    function: Callable[..., Tensor]
    """From [rows, width] to the same rows. If anything is `learnt`, its outcome comes first."""
    learnt: "Job | None" = None
    """The job that fits the function's parameters, such as an eraser's."""

    @cached_property
    def key(self) -> str:
        return digest(self.name, self.learnt and self.learnt.key)

    def bind(self, outcome_of: Callable[[Work], Outcome]) -> Callable[[Tensor], Tensor]:
        if self.learnt is None:
            return self.function
        outcome = outcome_of(self.learnt)
        return lambda vectors: self.function(outcome, vectors)


class Estimator(ABC):
    """A way to fit jobs. It takes many at once, since those that read the same vectors can share
    their passes over them."""

    name: ClassVar[str] = ""
    """If it is a solver, what a signature calls it."""
    makes_probes: ClassVar[bool] = False
    """Whether its outcomes are probes that users can load."""

    @property
    @abstractmethod
    def key(self) -> str:
        """A digest of the settings that decide what it fits."""

    @classmethod
    @abstractmethod
    def fit(cls, jobs: Sequence["Job"], workplace: Workplace) -> Iterator[Round]:
        """The `Runner` of jobs whose estimators are of this class."""

    def predict(
        self, predictors: Sequence["Predictor"], outcomes: Outcomes, sample: Sample
    ) -> list[np.ndarray]:
        """Each one's logits for the sample, as [rows, outputs]."""
        raise NotImplementedError(f"{type(self).__name__} fits no probe")


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictor(Work):
    """A probe, fitted or yet to be, and the rows that it scores."""

    task: str
    """The task that it is fitted on."""
    label: Label
    reading: Reading
    estimator: Estimator
    scored: Mapping[str, Sample] = field(default_factory=dict)
    """By split. They are no part of the key, as they don't change what is fitted."""
    transform: Transform | None = None
    without_part: int | None = None
    """To predict as it would have been chosen without that part of its validation rows."""

    def scoring(self, scored: Mapping[str, Sample]) -> Self:
        """The same probe, applied to other rows: perhaps another task's."""
        return replace(self, scored=scored)


@dataclass(frozen=True, eq=False, kw_only=True)
class Job(Predictor):
    partition: Partition
    features: Mapping[str, Features]
    """By split, as are the `targets`."""
    targets: Mapping[str, Targets]
    series: str = ""
    """Gradient descent trains the jobs of one series together. By default they are those of one
    kind of label."""

    @classmethod
    def of(
        cls,
        partition: Partition,
        features: Mapping[str, Features],
        targets: Mapping[str, Targets],
        **fields: Any,
    ) -> Self:
        """The job that scores what its partition says."""
        scored = {
            split: Sample(features[subset.split], targets[subset.split], subset)
            for split, subset in partition.scored.items()
        }
        return cls(partition=partition, features=features, targets=targets, scored=scored, **fields)

    def sample(self, subset: Subset) -> Sample:
        """Some rows of its partition, as its estimator reads them."""
        return Sample(self.features[subset.split], self.targets[subset.split], subset).unpacked

    @cached_property
    def fit(self) -> Sample:
        return self.sample(self.partition.fit)

    @cached_property
    def choose(self) -> Sample:
        return self.sample(self.partition.choose)

    @property
    def parts(self) -> np.ndarray | None:
        """`Partition.parts`, for each row of `choose`."""
        parts = self.partition.parts
        bags = self.choose.features.bags
        if parts is None or bags is None:
            return parts
        return np.repeat(parts, bags.sizes(self.partition.choose.rows))

    @property
    def chooses_within(self) -> bool:
        """Whether the rows to choose on are some of those to fit, as in cross-validation."""
        return self.partition.choose.split == self.partition.fit.split

    @property
    def name(self) -> str:
        return self.label.name_in(self.partition.fold)

    @cached_property
    def key(self) -> str:
        rows = self.fit.key, self.choose.key, self.partition.training.key, self.partition.share
        transform = self.transform and self.transform.key
        parts = self.partition.parts
        return digest(self.name, self.reading, self.estimator.key, transform, *rows, parts)

    @property
    def runner(self) -> Runner:
        return type(self.estimator).fit

    @property
    def needs(self) -> Sequence[Work]:
        learnt = self.transform and self.transform.learnt
        return [learnt] if learnt else []

    @property
    def shelf(self) -> Literal["probes", "jobs"]:
        return "probes" if self.estimator.makes_probes else "jobs"
