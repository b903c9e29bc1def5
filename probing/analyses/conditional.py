"""Conditional probing (Hewitt et al. 2021): what a layer tells of the label beyond the words."""

from collections.abc import Iterator, Sequence

import numpy as np

from probing.analyses.base import Analysis
from probing.analyses.mdl import target_bits
from probing.analyses.measurements import Measure
from probing.core.intervals import estimate
from probing.core.job import Job, Predictor
from probing.core.site import LEXICAL, Reading, Site
from probing.core.targets import groups_of
from probing.core.work import Outcomes
from probing.encoder.view import lexical_pooling_for
from probing.errors import UserError

_BESIDE = "conditional"
_ALONE = "unconditional"
_METRIC = "conditional_bits"


class Conditional(Analysis):
    """A probe on the base alone, and one on the base beside each layer."""

    @property
    def _base(self) -> Site:
        """Layer 0. But where one piece stands for a text, that piece's layer 0 has seen no other
        word, so the base is the lexical layer, which is then pooled by its mean."""
        return LEXICAL if lexical_pooling_for(self.setup.task.pooling) else Site(0)

    def check(self) -> None:
        task = self.setup.task
        is_mixed = any(reading.mixes for reading in self.setup.readings)
        if is_mixed or not (task.labels and task.has_site(self._base)):
            raise UserError(
                f"{task.name}: the conditional analysis needs classes, a layer 0, and layers that "
                "aren't mixed; leave it out of this task's `analyses`"
            )

    def jobs(self) -> Iterator[Job]:
        setup = self.setup
        beside = [Reading(each.site, (self._base, *each.sources)) for each in setup.readings]
        yield from setup.jobs(_ALONE, [Reading(Site(0), (self._base,))], series=_BESIDE)
        yield from setup.jobs(_BESIDE, beside)

    def rows(self, jobs: Sequence[Job], outcomes: Outcomes) -> Iterator[Measure]:
        task = self.setup.task
        for split in task.scored_splits:
            targets = task.targets[split]
            groups = groups_of(targets.unit_keys())
            # By seed, the probes on the base alone, and their bits. They come first in `jobs`.
            alone: dict[int, tuple[list[Predictor], np.ndarray]] = {}
            for label, makers, logits in self.setup.predict(jobs, outcomes, split):
                bits = target_bits(logits, targets, task.schema)
                if label.condition == _ALONE:
                    alone[label.seed] = makers, bits
                    continue
                base_makers, base_bits = alone[label.seed]
                terms = targets.by_unit(np.stack([base_bits - bits, np.ones(len(bits))], axis=1))
                gain = estimate([terms], _METRIC, groups)
                made_by = [*makers, *base_makers]
                yield Measure.of_estimate(
                    split, label, len(bits), _METRIC, gain, made_by, layer_0_bits=base_bits.mean()
                )
