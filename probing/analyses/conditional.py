"""Conditional probing (Hewitt et al. 2021): what a layer tells of the label beyond layer 0."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from probing.analyses.base import Analysis
from probing.analyses.mdl import target_bits
from probing.analyses.measurements import Key, Measure
from probing.core.intervals import estimate
from probing.errors import UserError
from probing.probes.fitted import FittedProbes
from probing.probes.specs import ProbeSpec
from probing.probes.trial import Sweep, Trial
from probing.results.uncertainty import groups_of

_NAME, _METRIC = "conditional", "conditional_bits"


class Conditional(Analysis):
    """A probe on layer 0 alone, and one on layer 0 beside each layer."""

    def trials(self, sweep: Sweep) -> Iterator[Trial]:
        if not sweep.probed.labels or any(spec.mixes for spec in sweep.specs):
            raise UserError(
                f"{sweep.task.name}: the conditional analysis needs classes, and layers that "
                "aren't mixed; leave it out of this task's `analyses`"
            )
        alone = [ProbeSpec(0, (0,), seed, "unconditional") for seed in sweep.seeds]
        beside = [replace(spec, layers=(0, *spec.layers)) for spec in sweep.specs_for(_NAME)]
        yield Trial(sweep, _NAME, alone + beside, is_scored=False)

    def rows(self, fitted: FittedProbes) -> Iterator[Measure]:
        task, trial = fitted.sweep.probed, next(t for t in fitted.trials if t.name == _NAME)
        for split in task.scored_splits:
            examples = task.splits[split]
            groups = groups_of(examples.unit_keys())
            for seed, specs in trial.by_seed().items():
                bits = {
                    spec: target_bits(logits, examples, task.schema)
                    for group in fitted.groups(specs)
                    for spec, logits in zip(
                        group, fitted.held_out(trial, group, split), strict=True
                    )
                }
                alone = bits.pop(specs[0])
                for spec, own in bits.items():
                    terms = examples.by_unit(np.stack([alone - own, np.ones(len(own))], axis=1))
                    key, found = (
                        Key.at(split, _NAME, spec.place, seed),
                        estimate([terms], _METRIC, groups),
                    )
                    yield Measure.of_estimate(
                        key, len(own), _METRIC, found, layer_0_bits=alone.mean()
                    )
