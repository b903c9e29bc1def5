"""The solver `exact`: the linear estimator, with its outcomes packed as probes that users load."""

from dataclasses import dataclass
from typing import Any, Self, cast

from torch import Tensor

from probing.core.job import Job
from probing.core.work import Outcome
from probing.estimators.linear import Solution
from probing.estimators.linear.estimator import Linear
from probing.estimators.linear.map import PREFIX
from probing.probes.head_features import HeadFeatures
from probing.probes.recipe import Recipe
from probing.probes.settings import LabellingSettings


def linear_for(recipe: Recipe) -> Linear:
    """The task's linear estimator. Where gradient descent fits its own probes, their penalty isn't
    this one's, which is then chosen."""
    head = recipe.head
    is_exact = recipe.solving.solver == "exact"
    has_classifier = isinstance(head, LabellingSettings)
    settings: Any = head
    return Linear(
        schema=dict(recipe.task.schema),
        l2=(recipe.solving.l2_grid or recipe.training.l2) if is_exact else None,
        balanced=has_classifier and bool(settings.class_weight),
        by_means=head.needs_exact,
        standardize=recipe.view.standardize,
        device=recipe.placement.for_probes().device,
    )


@dataclass(frozen=True, eq=False)
class ExactProbes(Linear):
    makes_probes = True
    recipe: Recipe

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        return cls(**vars(linear_for(recipe)), recipe=recipe)

    def outcome(self, job: Job, solution: Solution) -> Outcome:
        outcome = super().outcome(job, solution)
        features = cast(HeadFeatures, job.fit.features)
        return self.recipe.pack(
            job.label,
            job.reading,
            outcome,
            features.encoder,
            solver=self.name,
            fingerprint=features.fingerprint,
        )

    def weights(self, solution: Solution) -> dict[str, Tensor]:
        return {PREFIX + name: weight for name, weight in super().weights(solution).items()}
