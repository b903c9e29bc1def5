"""The one scheduler: every job is run, saved, resumed and divided among the processes here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from probing.core.job import Job, Predictor, Sample
from probing.core.site import Site
from probing.core.work import Checkpoint, Outcome, Round, Runner, Work
from probing.core.world import World
from probing.estimators.rounds import rows_in_use
from probing.experiment.shelves import Shelves
from probing.probes.head_features import HeadFeatures, Need


@dataclass
class Scheduler:
    """Every process calls its methods alike. Only rank 0 touches the shelves."""

    shelves: Shelves
    world: World
    _needed: dict[str, Outcome] = field(default_factory=dict, init=False)

    def run(self, wanted: Iterable[Work], to_score: Iterable[Work] = ()) -> list[Work]:
        """Do the work, and all that it needs, unless its outcome is there already. Returns what was
        done. The vectors that `to_score` will read are stored in the same pass as the rest."""
        every = [work for work in with_needs(wanted) if work.given is None]
        is_done = self.world.on_rank_zero(lambda: self.shelves.clear_for(every))
        pending = [work for work, done in zip(every, is_done, strict=True) if not done]
        _prepare_vectors(pending, to_score)
        waiting = pending
        while waiting:
            runner, ready = _next_batch(waiting)
            self._needed = self.outcomes(need for work in ready for need in work.needs)
            for outcomes in runner(ready, self):
                self._save(ready, outcomes)
            finished = set(ready)
            waiting = [work for work in waiting if work not in finished]
        self._needed = {}
        return pending

    def outcomes(self, done: Iterable[Work]) -> dict[str, Outcome]:
        """By their keys, with those of all that the work needs."""
        every = with_needs(done)
        stored = [work for work in every if work.given is None]
        loaded = (
            self.world.on_rank_zero(lambda: [*map(self.shelves.load, stored)]) if stored else []
        )
        outcomes = {work.key: outcome for work, outcome in zip(stored, loaded, strict=True)}
        return outcomes | {work.key: work.given for work in every if work.given is not None}

    def needed(self, work: Work) -> Outcome:
        return self._needed[work.key]

    def checkpoint(self, together: Sequence[Work], name: str) -> Checkpoint:
        return self.shelves.checkpoint(together, name)

    def _save(self, ready: Sequence[Work], mine: Round) -> None:
        # Work holds models and data, so what travels between processes is its number.
        numbers = {work: number for number, work in enumerate(ready)}
        shares = self.world.gather({numbers[work]: outcome for work, outcome in mine.items()})
        self.world.on_rank_zero(partial(self._shelve, ready, shares))

    def _shelve(self, ready: Sequence[Work], shares: list[dict[int, Outcome]]) -> None:
        for share in shares:
            for number, outcome in share.items():
                self.shelves.save(ready[number], replace(outcome, key=ready[number].key))


def with_needs(wanted: Iterable[Work]) -> list[Work]:
    """The work and all that it needs, each piece once, and after its own needs."""
    every: dict[tuple[str, str, str], Work] = {}

    def add(work: Work) -> None:
        if (name := (work.shelf, work.task, work.name)) not in every:
            for need in work.needs:
                add(need)
            every[name] = work

    for work in wanted:
        add(work)
    return list(every.values())


def _next_batch(waiting: Sequence[Work]) -> tuple[Runner, list[Work]]:
    """A runner, and its work that can start. One whose work can all start comes first, since work
    that runs together shares its passes."""
    undone = {work.key for work in waiting}
    by_runner: dict[Runner, list[Work]] = {}
    for work in waiting:
        by_runner.setdefault(work.runner, []).append(work)
    partly_ready = []
    for runner, its_work in by_runner.items():
        ready = [work for work in its_work if not any(need.key in undone for need in work.needs)]
        if len(ready) == len(its_work):
            return runner, ready
        if ready:
            partly_ready.append((runner, ready))
    return partly_ready[0]


def _prepare_vectors(pending: Iterable[Work], to_score: Iterable[Work]) -> None:
    """Tell each kind of features all that will be read of it."""
    sites: dict[HeadFeatures, dict[Site, None]] = {}
    samples: dict[HeadFeatures, dict[str, Sample]] = {}

    def note(predictor: Predictor, sample: Sample) -> None:
        if isinstance(features := sample.features, HeadFeatures):
            sites.setdefault(features, {}).update(dict.fromkeys(predictor.reading.sources))
            samples.setdefault(features, {})[sample.subset.key] = sample

    for job in (work for work in pending if isinstance(work, Job)):
        note(job, job.sample(job.partition.training))
        note(job, job.fit)
        note(job, job.choose)
    for predictor in (work for work in to_score if isinstance(work, Predictor)):
        for sample in predictor.scored.values():
            note(predictor, sample.unpacked)
    needs: dict[type[HeadFeatures], list[Need]] = {}
    for features, its_sites in sites.items():
        rows = rows_in_use(list(samples[features].values()))
        needs.setdefault(type(features), []).append((features, list(its_sites), rows))
    for kind, its_needs in needs.items():
        kind.prepare(its_needs)
