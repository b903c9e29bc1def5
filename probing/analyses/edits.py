"""What all analyses that edit the model share: each edit is measured on each behaviour, and tested
against the untouched model."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from probing.activations.frozen import Activations
from probing.analyses.base import Analysis
from probing.analyses.measurements import Measure, Measurements
from probing.analyses.scoresheet import Scoresheet
from probing.analyses.trials import Trials, Tried
from probing.core.edit import Edit
from probing.core.intervals import Estimate
from probing.core.site import LEXICAL, Site
from probing.core.work import Label, Outcomes, Work
from probing.errors import UserError
from probing.interventions.behaviours import Behaviour
from probing.interventions.passes import EditJob, LearntEdit
from probing.notice_table import Notice

Edits = Iterable[tuple[Label, Edit | LearntEdit]]
"""Each with the label of its rows."""


class Effect(NamedTuple):
    """A behaviour's scores under one edit, or under none."""

    label: Label
    score: Estimate
    """By the main metric."""
    sheet: Scoresheet


class EditAnalysis(Analysis):
    """A subclass says which `edits`. Its `Listing` has `EditSettings`, or a subclass of those."""

    def edits(self) -> Edits:
        raise NotImplementedError

    def edits_without(self, fold: int) -> Edits:
        """The same, as they are fitted on `trials.partitions[fold]`. A subclass whose edits are
        learnt from the task's rows overrides this in place of `edits`."""
        return self.edits()

    def describe(self, edit: Edit) -> dict[str, Any]:
        """What else an edit's rows hold."""
        return {}

    def main_metric(self, untouched: Scoresheet) -> str:
        """That of the edits' rows, among a behaviour's."""
        return next(iter(untouched.terms))

    def compare(
        self, behaviour: Behaviour, effects: Sequence[Effect], outcomes: Outcomes
    ) -> dict[Label, dict[str, Any]]:
        """Further fields of some effects' rows, from tests between the edits. The untouched
        model's effect is the first."""
        return {}

    @property
    def spares_first(self) -> bool:
        """Whether the edits leave each text's first position alone."""
        return self.model.encoder.windows.causal and not self.settings.edit_first_position

    @property
    def model(self) -> Activations:
        assert self.setup.model is not None
        return self.setup.model

    @property
    def sites(self) -> list[Site]:
        """Those that the plain probes read."""
        return [reading.sources[0] for reading in self.setup.readings]

    @cached_property
    def trials(self) -> Trials:
        return Trials(self.setup)

    def check(self) -> None:
        name = self.setup.task.name
        what = type(self).__name__.lower()
        if self.setup.model is None:
            raise UserError(
                f"{name}: {what} measures what a model does, and its vectors came without one; "
                "leave it out of `analyses`. probing.Leace erases a concept from arrays"
            )
        if any(each.sources[1:] or each.sources == (LEXICAL,) for each in self.setup.readings):
            raise UserError(f"{name}: {what} is at single layers; set `layers`")
        encoder = self.model.encoder
        for site in self.sites:
            encoder.tap(site)  # which refuses a site that can't be edited
        if not (encoder.windows.causal or encoder.tokenizer.mask_token_id is not None):
            raise UserError(f"{name}: {what} needs a decoder, or a model with a mask token")
        _ = self.model.language_model  # which refuses a model without its head
        _ = self.trials.partitions  # which refuses pairs that repeat most of the training set
        for tried in self._tried:
            if self.settings.positions == "last":
                self._check_last_positions(tried.behaviour)

    def jobs(self) -> Iterator[Work]:
        for by_label in self._passes.values():
            for passes in by_label.values():
                yield from passes

    def rows(self, jobs: Sequence[Any], outcomes: Outcomes) -> Iterator[Measure]:
        """For each behaviour that is named, alone or in a group; and for each group, with its
        members' rows pooled."""
        reported = set()
        for name, members in self.trials.by_name.items():
            for member in members:
                if member.behaviour.name not in reported:
                    reported.add(member.behaviour.name)
                    yield from self._measures(member.behaviour.name, [member], outcomes)
            if name not in reported:
                yield from self._measures(name, members, outcomes)

    def summarize(self, measurements: Measurements) -> dict[str, Any]:
        name = self.setup.task.name
        notices = list(self.model.language_model.notices)
        if count := self.trials.left_out:
            notices.append(Notice.PAIRS_LEFT_OUT(count=count))
        for notice in notices:
            if f"{name}: {notice}" not in measurements.notices:
                measurements.notices.append(f"{name}: {notice}")
        return {}

    def _check_last_positions(self, behaviour: Behaviour) -> None:
        positions = behaviour.last_positions(behaviour.questions(self.model.language_model))
        if not (positions >= int(self.spares_first)).any():
            raise UserError(
                f"{self.setup.task.name}: in every pair of {behaviour.name} the sentences part "
                "after the decoder's first position, which edits leave alone; set positions = all"
            )

    @property
    def _tried(self) -> list[Tried]:
        return [tried for members in self.trials.by_name.values() for tried in members]

    @cached_property
    def _passes(self) -> dict[str, dict[Label, list[EditJob]]]:
        """By behaviour and then by edit, the untouched model first: a job for each part."""
        untouched = Label("untouched", Site("top"), self.setup.seeds[0])
        edits_without = cache(lambda fold: [(untouched, None), *self.edits_without(fold)])
        passes: dict[str, dict[Label, list[EditJob]]] = {}
        for tried in self._tried:
            name = tried.behaviour.name
            by_label = passes[name] = {}
            for part in tried.parts:
                for label, edit in edits_without(part.fold):
                    job = EditJob(
                        self.setup.task.name,
                        label.with_details(behaviour=name),
                        part.behaviour,
                        edit,
                        self.model,
                        self.spares_first,
                        self.settings.positions,
                        part.fold,
                    )
                    by_label.setdefault(label, []).append(job)
        return passes

    def _measures(
        self, name: str, members: Sequence[Tried], outcomes: Outcomes
    ) -> Iterator[Measure]:
        behaviour = members[0].behaviour
        n = sum(member.behaviour.n for member in members)
        bins = {} if members[1:] else members[0].bins
        labels = self._passes[behaviour.name]
        sheets = {label: self._scoresheet(label, members, outcomes) for label in labels}
        untouched = next(iter(sheets.values()))
        metric = self.main_metric(untouched)
        compared = {}
        if untouched.can_show_effects_on(metric):
            effects = [Effect(label, own.estimate(metric), own) for label, own in sheets.items()]
            compared = self.compare(behaviour, effects, outcomes)
        for label, sheet in sheets.items():
            jobs = [job for each in members for job in self._passes[each.behaviour.name][label]]
            signed = behaviour.signed
            if edit := jobs[0].the_edit(lambda work: outcomes[work.key]):
                fields = sheet.fields(metric, untouched, bins) | self.describe(edit)
                signed += "|positions:last" if self.settings.positions == "last" else ""
            else:
                fields = sheet.fields(behaviour.metric, None, bins)
            fields |= compared.get(label, {})
            named = label.with_details(behaviour=name)
            yield Measure("val", named, n, sheet.metrics, jobs, fields, signed=signed)

    def _scoresheet(self, label: Label, members: Sequence[Tried], outcomes: Outcomes) -> Scoresheet:
        outputs = []
        for member in members:
            jobs = self._passes[member.behaviour.name][label]
            by_part = [outcomes[job.key].weights["outputs"].numpy() for job in jobs]
            outputs.append(member.joined(by_part))
        return Scoresheet.of([member.behaviour for member in members], outputs)
