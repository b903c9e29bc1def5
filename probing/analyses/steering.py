"""Does the model follow a probe's direction? It is added to the pieces at a layer, at several
strengths, and the model's behaviour is measured beside that under random directions as long."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, cast

from probing.analyses.against_control import apart_from_controls, with_holm
from probing.analyses.edits import EditAnalysis, Effect
from probing.analyses.scoresheet import Scoresheet
from probing.core.edit import AffineEdit, Edit
from probing.core.intervals import Difference, Estimate
from probing.core.scoring import labels_called
from probing.core.site import Reading, Site
from probing.core.splitter import Partition
from probing.core.work import PLAIN, Label, Outcomes, Work
from probing.errors import UserError
from probing.files.hashing import derive_seed
from probing.interventions.behaviours import Behaviour
from probing.interventions.passes import LearntEdit
from probing.interventions.shifts import MeanGaps, Shift
from probing.probes import span_options
from probing.results.chance import MARGIN

_STEERED = "steered"
_CONTROL = "steered_control"


class Steering(EditAnalysis):
    def check(self) -> None:
        super().check()
        task = self.setup.task
        if self.setup.has_own_head:
            raise UserError(
                f"{task.name}: its kind builds a head of its own, which has no direction to steer "
                "along; take steering out of `analyses`, or use a built-in `kind`"
            )
        if obstacle := task.settings.why_not_linear():
            raise UserError(
                f"{task.name}: its probes have no direction to steer along, as {obstacle}; change "
                "that, or take steering out of `analyses`. classifier = log_reg is linear"
            )
        if cast(Any, self.setup.features()["train"]).parts > 1:
            raise UserError(
                f"{task.name}: its probes read two spans, or two ends of one, so they have no "
                "direction in a layer; take steering out of `analyses`"
            )
        _ = self._towards

    def edits_without(self, fold: int) -> Iterator[tuple[Label, LearntEdit]]:
        setup = self.setup
        task = setup.task
        seed = setup.seeds[0]
        partition = self.trials.partitions[fold]
        terms = span_options.terms(getattr(task.settings, "classifier_span_pooling", "")) or ("x",)
        is_binary = task.scheme.positive is not None
        for reading, site in zip(setup.readings, self.sites, strict=True):
            probe = self._probe(reading, partition)
            label = Label("gap", site, seed)
            means = setup.job(label, reading, partition, estimator=self._gaps).scoring({})
            seeds: dict[Label, int | None] = {Label(_STEERED, site, seed): None}
            for draw in range(1, self.settings.controls + 1):
                control = Label(_CONTROL, site, seed).with_details(draw=draw)
                seeds[control] = derive_seed("steering", seed, site.name, draw)
            for label, its_seed in seeds.items():
                for strength in self.settings.strengths:
                    shift = Shift(site, terms, self._towards, is_binary, strength, its_seed)
                    edit = LearntEdit(probe, repr(shift), shift, (means,))
                    yield label.with_details(strength=strength), edit

    def describe(self, edit: Edit) -> dict[str, Any]:
        norm = float(cast(AffineEdit, edit).shift.norm())
        return {"towards": self.setup.task.labels[self._towards], "norm": norm}

    def main_metric(self, untouched: Scoresheet) -> str:
        """A margin moves long before an answer changes."""
        return MARGIN if MARGIN in untouched.terms else super().main_metric(untouched)

    def compare(
        self, behaviour: Behaviour, effects: Sequence[Effect], outcomes: Outcomes
    ) -> dict[Label, dict[str, Any]]:
        """Test each edit against its controls. Holm's correction is over one strength's sites.

        A direction may favour the good sentence of some pairs and the bad one of as many others, as
        `plural` does in agreement. So for pairs the test is of how far each margin moves.
        """
        untouched, *edited = effects
        is_of_pairs = MARGIN in untouched.sheet.terms and behaviour.answers is None
        scores = {effect.label: effect.score for effect in edited}
        fields: dict[Label, dict[str, Any]] = {label: {} for label in scores}
        if is_of_pairs:
            scores = {effect.label: effect.sheet.movement(untouched.sheet) for effect in edited}
            fields = {label: {"movement": score.score} for label, score in scores.items()}
        controls: dict[tuple[Site, float], list[Estimate]] = {}
        for label, score in scores.items():
            if label.condition == _CONTROL:
                controls.setdefault((label.site, _strength(label)), []).append(score)
        families: dict[float, dict[Label, Difference]] = {}
        for label in (label for label in scores if label.condition == _STEERED):
            others = controls[label.site, _strength(label)]
            if test := apart_from_controls(scores[label], others, only_above=is_of_pairs):
                families.setdefault(_strength(label), {})[label] = test
        for family in families.values():
            for label, tested in with_holm(family).items():
                fields[label] |= tested
        return fields

    def _probe(self, reading: Reading, partition: Partition) -> Work:
        """The plain probe of those rows; or a new one, if some had to be left out."""
        setup = self.setup
        seed = setup.seeds[0]
        if partition not in setup.splitter.partitions(seed):
            return setup.job(Label("steering", reading.site, seed), reading, partition).scoring({})
        name = setup.job(Label(PLAIN, reading.site, seed), reading, partition).name
        return setup.plain_probes[name]

    @cached_property
    def _gaps(self) -> MeanGaps:
        return MeanGaps(self.setup.recipe.placement.for_probes().device, self._towards)

    @cached_property
    def _towards(self) -> int:
        """The place of the label that a positive strength steers towards."""
        task = self.setup.task
        if task.scheme.positive is not None:
            return task.scheme.positive
        if not task.labels:
            raise UserError(
                f"{task.name}: steering goes by the gap between class means, and its labels are "
                "real; take steering out of `analyses`"
            )
        if named := labels_called(task.settings.positive_label or "", task.labels):
            return task.labels.index(named[0])
        raise UserError(
            f"{task.name}: each of its labels has a direction; set positive_label to the one to "
            f"steer towards, of {task.labels[:20]}"
        )


def _strength(label: Label) -> float:
    return dict(label.details)["strength"]
