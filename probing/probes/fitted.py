"""A task's saved probes as modules again, with the batches that each of them reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from torch import nn

from probing.activations.frozen import Activations
from probing.encoder.encoder import Encoder
from probing.encoder.task_module import ProbeSet
from probing.probes.examples import Examples
from probing.probes.feed import VectorFeed, request_for
from probing.probes.saved import SavedProbe
from probing.probes.specs import ProbeSpec, build_probe
from probing.probes.trial import Sweep, Trial
from probing.training.evaluation import SplitScore, outputs_of_all, score
from probing.training.feeds import Feed, TokenFeed


@dataclass(frozen=True)
class FittedProbes:
    trials: Sequence[Trial]
    """The plain probes' comes first."""
    saved: Mapping[ProbeSpec, SavedProbe]
    activations: Activations
    tuned_encoder: Callable[[ProbeSpec], Encoder]
    """For a probe that isn't frozen, the encoder that was trained with it."""
    _latest: dict[ProbeSpec, nn.Module] = field(default_factory=dict)

    @property
    def sweep(self) -> Sweep:
        return self.trials[0].sweep

    def groups(self, specs: Sequence[ProbeSpec]) -> list[list[ProbeSpec]]:
        """Those that can read the same batches: not probes that each have their own encoder."""
        groups: dict[object, list[ProbeSpec]] = {}
        for spec in specs:
            saved = self.saved[spec]
            groups.setdefault(saved.lexical_pooling if saved.frozen else spec, []).append(spec)
        return list(groups.values())

    def score(self, trial: Trial, group: Sequence[ProbeSpec], split: str) -> list[SplitScore]:
        """For one of the `groups`, of one seed."""
        task, examples = self.sweep.task, trial.splits(group[0].seed)[split]
        if task.scores_outputs:
            found = [
                task.score_outputs(examples, each) for each in self.held_out(trial, group, split)
            ]
            for part in self._folds(trial, split):
                own = part.fitting(group[0].seed)["next"]
                for result in found:
                    metrics = task.score_outputs(
                        own, cast(Any, result.outputs)[own.numbers]
                    ).metrics
                    result.details.setdefault("per_fold", []).append(metrics)
            return found
        modules = {spec.name: self.module(spec) for spec in group}
        feed, world = self._feed(trial, group, examples), self.activations.placement.world
        batches = feed.scoring_batches(self.sweep.training)
        return list(score(modules, feed, batches, world, by_text=True).values())

    def held_out(self, trial: Trial, group: Sequence[ProbeSpec], split: str) -> list[np.ndarray]:
        """`outputs` for a split. In cross-validation, a target's are those of its own fold's
        probe."""
        seed = group[0].seed
        if not (folds := self._folds(trial, split)):
            return self.outputs(trial, group, trial.splits(seed)[split])
        parts = [fold.fitting(seed)["next"] for fold in folds]
        found = (
            self.outputs(trial, [replace(spec, fold=fold.fold) for spec in group], part)
            for fold, part in zip(folds, parts, strict=True)
        )
        return [in_order(each, parts) for each in zip(*found, strict=True)]

    def outputs(self, trial: Trial, group: Sequence[ProbeSpec], examples: Any) -> list[np.ndarray]:
        """For each of the group, `Task.outputs`: for a probe, each target's logits."""
        world, task = self.activations.placement.world, self.sweep.task
        if task.given_head(self.activations):
            return [world.on_rank_zero(lambda: task.own_outputs(self.activations, examples))]
        feed = self._feed(trial, group, examples)
        batches = feed.scoring_batches(self.sweep.training)
        found = outputs_of_all([*map(self.module, group)], feed, batches, world)
        return world.on_rank_zero(lambda: found)

    def _folds(self, trial: Trial, split: str) -> list[Trial]:
        """The trials that score the split between them, if it is cross-validated."""
        names = [trial.in_fold(fold + 1).name for fold in range(self.sweep.fold_count)]
        return [each for each in self.trials if each.name in names] if split == "val" else []

    def _feed(self, trial: Trial, specs: Sequence[ProbeSpec], examples: Any) -> Feed:
        saved, activations = self.saved[specs[0]], self.activations.under(trial.encoder)
        if not saved.frozen:
            activations.release()
            return TokenFeed(self.sweep.task, examples.in_full(), activations.placement)
        request = request_for(self.sweep.probed, examples, specs)
        request = request._replace(lexical_pooling=saved.lexical_pooling)
        activations.prepare([request])
        return VectorFeed(self.sweep.probed, examples, activations, request)

    def module(self, spec: ProbeSpec) -> nn.Module:
        if spec not in self._latest:
            self._latest.clear()  # first, so that one fine-tuned encoder is held at a time
            saved, placement = self.saved[spec], self.activations.placement
            tuned = None if saved.frozen else self.tuned_encoder(spec)
            encoder = tuned or self.activations.encoder
            probe = build_probe(self.sweep.task, spec, self.sweep.view, encoder, saved.frozen)
            saved.restore(probe)
            placement = placement.for_probes() if saved.frozen else placement
            self._latest[spec] = placement.wrap(ProbeSet([probe], tuned))
        return self._latest[spec]


def in_order(outputs: Sequence[np.ndarray], parts: Sequence[Examples]) -> np.ndarray:
    """Those for the parts of a split, in the order of its targets."""
    return np.concatenate(outputs)[np.argsort(np.concatenate([part.in_split for part in parts]))]
