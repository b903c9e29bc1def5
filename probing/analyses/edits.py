"""What all analyses that edit the model share: each edit is measured on each behaviour, and tested
against the untouched model."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from probing.activations.frozen import Activations
from probing.analyses.base import Analysis
from probing.analyses.measurements import Measure, Measurements
from probing.core.edit import Edit
from probing.core.intervals import Estimate, estimate
from probing.core.site import LEXICAL, Site
from probing.core.targets import groups_of
from probing.core.work import Label, Outcomes, Work
from probing.errors import UserError
from probing.interventions.behaviours import Behaviour, OwnLoss
from probing.interventions.passes import EditJob, LearntEdit


class Effect(NamedTuple):
    """A behaviour's score under one edit, or under none."""

    label: Label
    score: Estimate
    jobs: Sequence[EditJob]
    """One for each of the behaviours that are pooled."""


class EditAnalysis(Analysis):
    """A subclass says which `edits`. Its `Listing` has `EditSettings`, or a subclass of those."""

    def edits(self) -> Iterable[tuple[Label, Edit | LearntEdit]]:
        """Each edit, with the label of its rows."""
        raise NotImplementedError

    def describe(self, edit: Edit) -> dict[str, Any]:
        """What else an edit's rows hold."""
        return {}

    def compare(
        self, behaviour: Behaviour, effects: Sequence[Effect], outcomes: Outcomes
    ) -> dict[Label, dict[str, Any]]:
        """Further fields of some effects' rows, from tests between the edits."""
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

    def jobs(self) -> Iterator[Work]:
        for passes in self._passes.values():
            yield from passes

    def rows(self, jobs: Sequence[Any], outcomes: Outcomes) -> Iterator[Measure]:
        """For each behaviour that is named, alone or in a group; and for each group, with its
        members' rows pooled."""
        reported = set()
        for name, members in self._behaviours.items():
            for member in members:
                if member.name not in reported:
                    reported.add(member.name)
                    yield from self._measures(member.name, [member], outcomes)
            if name not in reported:
                yield from self._measures(name, members, outcomes)

    def summarize(self, measurements: Measurements) -> dict[str, Any]:
        name = self.setup.task.name
        for notice in self.model.language_model.notices:
            if f"{name}: {notice}" not in measurements.notices:
                measurements.notices.append(f"{name}: {notice}")
        return {}

    @cached_property
    def _behaviours(self) -> dict[str, list[Behaviour]]:
        """By each name in `behaviours`: itself, or a group's members."""
        task = self.setup.task
        behaviours: dict[str, list[Behaviour]] = {}
        for name, pairs_tasks in self.setup.behaviours.items():
            if pairs_tasks:
                behaviours[name] = [each.preference(each.scored_splits[0]) for each in pairs_tasks]
            else:
                texts = task.splits["val"].texts
                behaviours[name] = [OwnLoss(name, task.name, texts, self.model.encoder)]
        return behaviours

    @cached_property
    def _passes(self) -> dict[str, list[EditJob]]:
        """By behaviour: the untouched model's job, and then each edit's."""
        untouched = Label("untouched", Site("top"), self.setup.seeds[0])
        edits = [(untouched, None), *self.edits()]
        task = self.setup.task.name
        return {
            member.name: [
                EditJob(
                    task,
                    label.with_details(behaviour=member.name),
                    member,
                    edit,
                    self.model,
                    self.spares_first,
                )
                for label, edit in edits
            ]
            for members in self._behaviours.values()
            for member in members
        }

    def _measures(
        self, name: str, members: Sequence[Behaviour], outcomes: Outcomes
    ) -> Iterator[Measure]:
        behaviour = members[0]
        n = sum(member.n for member in members)
        effects = list(self._effects(name, members, outcomes))
        untouched = effects[0].score
        compared = self.compare(behaviour, effects, outcomes)
        for label, score, jobs in effects:
            fields: dict[str, Any] = {}
            if edit := jobs[0].the_edit(lambda work: outcomes[work.key]):
                fields |= self.describe(edit)
                if test := score.minus(untouched):
                    fields["against_untouched"] = test._asdict()
            fields |= compared.get(label, {})
            measure = Measure.of_estimate("val", label, n, behaviour.metric, score, jobs, **fields)
            yield measure._replace(signed=behaviour.signed)

    def _effects(
        self, name: str, members: Sequence[Behaviour], outcomes: Outcomes
    ) -> Iterator[Effect]:
        """The untouched model's first."""
        groups = groups_of(np.concatenate([member.unit_keys for member in members]))
        for jobs in zip(*(self._passes[member.name] for member in members), strict=True):
            terms = [
                job.behaviour.terms(outcomes[job.key].weights["outputs"].numpy()) for job in jobs
            ]
            score = estimate([np.concatenate(terms)], members[0].metric, groups)
            details = dict(jobs[0].label.details) | {"behaviour": name}
            yield Effect(jobs[0].label._replace(details=tuple(details.items())), score, jobs)
