"""Fine-tuning: each head is trained with its own copy of the encoder, and scored with that."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import torch
from torch import Tensor, nn

from probing.activations.frozen import Activations
from probing.analyses.breakdowns import Breakdowns
from probing.analyses.cross_selected import cross_select_outputs
from probing.analyses.measurements import Measure, Measurements
from probing.analyses.merit import Merit, best_of, merit_on
from probing.analyses.pictures import pictures
from probing.core.predictions import check_finite
from probing.core.scoring import SplitScore
from probing.core.site import NOWHERE, Reading, Site
from probing.core.splitter import Splitter
from probing.core.work import Label, Outcomes, Round, Runner, Work, Workplace
from probing.encoder.encoder import Encoder
from probing.encoder.saving import save_encoder
from probing.encoder.task_module import ProbeSet, TaskModule
from probing.experiment.assessment import Assessment
from probing.experiment.folder import ProbeFiles, RunFolder
from probing.experiment.saved_weights import other_encoder
from probing.files.hashing import digest
from probing.notice_table import Notice
from probing.probes.recipe import Recipe, outcome_of
from probing.probes.saved import SavedProbe
from probing.results.steps import step_name, step_of
from probing.tasks.examples import LabelledSplit
from probing.training.checkpoints import Checkpoints
from probing.training.evaluation import compute_outputs, score
from probing.training.feeds import TokenFeed
from probing.training.learner import Learner
from probing.training.schedule import for_encoder, plan_schedule
from probing.training.stream import Stream, steps_per_epoch
from probing.training.trainer import train

_LOGITS = "logits"


@dataclass(frozen=True, eq=False, kw_only=True)
class TunedHead(Work):
    """A head that runs the encoder: one to be trained, or one that is `given`."""

    task: str
    label: Label
    reading: Reading
    recipe: Recipe
    model: Activations
    folder: RunFolder
    files: ProbeFiles | None
    """Where its encoder is, or will be. None for the head that the model came with."""
    splitter: Splitter | None = None
    """None for a task that keeps its splits apart by itself."""
    texts: np.ndarray | None = None
    """The training texts in use, if not all."""
    dropout: float | None = None
    """The run's `encoder_dropout`, which is no part of an encoder's fingerprint."""
    given: SavedProbe | None = None

    @cached_property
    def key(self) -> str:
        if self.given:
            return self.given.key
        recipe = self.recipe
        trained = recipe.key, recipe.trained_on, self.dropout
        return digest(self.name, self.reading, *trained, self.parts)

    @property
    def parts(self) -> np.ndarray | None:
        """Those of the validation rows, if its headline is to be cross-selected. That keeps a copy
        of the encoder for each part, which a test set makes needless."""
        splitter = self.splitter
        if not (splitter and self.recipe.task.scores_outputs) or "test" in splitter.held_out:
            return None
        return splitter.partitions(self.label.seed)[0].parts

    @property
    def runner(self) -> Runner:
        return _fine_tune_each

    @property
    def shelf(self) -> Literal["probes"]:
        return "probes"


def _fine_tune_each(heads: Sequence[TunedHead], workplace: Workplace) -> Iterator[Round]:
    for head in heads:
        yield from _fine_tune(head, workplace)


def _fine_tune(head: TunedHead, workplace: Workplace) -> Iterator[Round]:
    """The devices and the processes divide each batch."""
    assert head.files is not None
    head.model.release()
    recipe = head.recipe
    task = recipe.task
    settings = recipe.training
    placement = recipe.placement
    training, choosing = to_train_on(task, head.splitter, head.texts)
    feed = TokenFeed(task, training, placement)
    val = TokenFeed(task, choosing, placement)
    encoder = deepcopy(head.model.encoder)
    defaults = for_encoder(pretrained=bool(encoder.origins))
    schedule = plan_schedule(settings, steps_per_epoch(feed, settings), defaults)
    module = recipe.untrained(head.label, head.reading, encoder, frozen=False)
    learner = Learner(head.name, ProbeSet([module], encoder), settings, schedule, placement)
    streams = [Stream(feed, val, settings, head.label.seed, [learner])]
    if (parts := head.parts) is not None:
        streams[0].val_parts = _feeds_of_parts(val, parts, settings.val_data_limit)
    file = workplace.checkpoint([head], head.name)
    keep = exporting(head.folder, head.files.steps(head.name), encoder, [module])
    checkpoints = Checkpoints(file, workplace.world, keep if file.keeps_steps else None)
    train(task.name, streams, lambda _: streams, schedule, checkpoints, recipe.log)

    without_part = _outputs_without_parts(learner, head, val)

    # The encoder goes first, since the head's file marks the work as done.
    folder = head.files.encoder(head.name)
    workplace.world.on_rank_zero(partial(save_encoder, encoder, [module], folder))
    outcomes = {}
    if workplace.world.rank == 0:
        outcome = replace(outcome_of(module, learner), without_part=without_part)
        saved = recipe.pack(head.label, head.reading, outcome, encoder, frozen=False)
        outcomes[head] = saved.trained_with(folder)
    yield outcomes
    checkpoints.discard()


def _feeds_of_parts(val: TokenFeed, parts: np.ndarray, limit: int) -> dict[int, TokenFeed]:
    """By part, the rows that a validation reads."""
    examples = cast(LabelledSplit, val.examples)
    read = examples.targets.rows_of(np.sort(val.sample(limit)))
    return {
        part: TokenFeed(val.task, examples.select(read[parts[read] == part]), val.placement)
        for part in np.unique(parts[read]).tolist()
    }


def _outputs_without_parts(
    learner: Learner, head: TunedHead, val: TokenFeed
) -> dict[int, dict[str, Tensor]]:
    """For each part, the logits on validation at the step that the other parts chose. They stand in
    for the weights, which are a whole encoder's. A part that no validation read chose nothing."""
    if head.parts is None:
        return {}
    batches = val.scoring_batches(head.recipe.training)
    at_step: dict[int, dict[str, Tensor]] = {}
    outputs = {}
    for part in np.unique(head.parts).tolist():
        step = learner.without_part.get(part, learner.stopping).best_step
        if step not in at_step:
            if part in learner.without_part:
                learner.restore_best_without(part)
            logits = compute_outputs(learner.evaluated, val, batches, val.placement.world)
            at_step[step] = {_LOGITS: torch.from_numpy(logits)}
            learner.restore_best()
        outputs[part] = at_step[step]
    return outputs


def to_train_on(task: Any, splitter: Splitter | None, texts: np.ndarray | None) -> tuple[Any, Any]:
    """The task's examples that train, and those that choose when to stop."""
    train = task.splits["train"]
    if splitter is None:
        return train if texts is None else train.take(texts), task.choosing()
    return train.select(splitter.training.rows), task.splits["val"].select(splitter.choosing.rows)


def exporting(
    folder: RunFolder, steps: Path, encoder: Encoder, modules: Sequence[TaskModule]
) -> Callable[[int], None]:
    """What keeps each step of an encoder in training, as a Hugging Face folder in `steps`."""

    def keep(step: int) -> None:
        if not step and any(step_of(kept.name) for kept in steps.glob("*")):
            folder.set_aside([steps], Notice.STEPS_MOVED)
        save_encoder(encoder, modules, steps / step_name(step))

    return keep


@dataclass(frozen=True, eq=False, kw_only=True)
class TunedHeads(Assessment):
    model: Activations
    recipe: Recipe
    heads: Sequence[TunedHead]
    splitter: Splitter | None
    _scores: dict[tuple[Label, str], SplitScore] = field(default_factory=dict, init=False)

    @property
    def probes(self) -> Sequence[TunedHead]:
        return self.heads

    @property
    def paradigm(self) -> str:
        return "finetune" if self.heads[0].files else "given"

    def check(self) -> None:
        self.recipe.build(self.heads[0].reading, self.seeds[0], self.model.encoder, frozen=False)
        if self._breakdowns:
            self._breakdowns.check(self.seeds[0])

    def measure(self, measurements: Measurements) -> None:
        task = self.task
        for head in self.heads:
            saved = cast(SavedProbe, measurements.outcomes[head.key])
            module = self._module(head, saved)
            for split in task.scored_splits:
                scored = self._score(head, module, split)
                self._scores[head.label, split] = scored
                fields = dict(scored.details)
                if head.reading.mixes:
                    fields["mix_weights"] = saved.weights["view.mix.weights"].softmax(0).tolist()
                measure = Measure.of(split, head.label, scored, [head], **fields)
                measurements.add(
                    self._breakdowns.added_to(measure) if self._breakdowns else measure
                )
            del module  # so that one fine-tuned encoder is held at a time
        self._cross_select(measurements)
        for split in task.scored_splits:
            for condition, outputs in task.plain_baselines(task.splits[split]).items():
                scored = task.score_outputs(task.splits[split], outputs)
                measurements.add(
                    Measure.of(split, Label(condition, NOWHERE, self.seeds[0]), scored)
                )

    def best_site(self, measurements: Measurements) -> Site:
        sites = list(dict.fromkeys(head.label.site for head in self.heads))
        if len(sites) == 1 or self.splitter is None:
            return sites[0]
        merits: dict[Site, list[Merit]] = {site: [] for site in sites}
        for head in self.heads:
            scored = self._scores[head.label, "val"]
            targets = self.splitter.targets["val"]
            merit = merit_on(self.task, targets, scored, self.splitter.may_choose)
            merits[head.label.site].append(merit)
        return best_of(merits)

    def outputs(self, outcomes: Outcomes, label: Label, split: str) -> np.ndarray:
        if (label, split) in self._scores:
            return cast(np.ndarray, self._scores[label, split].outputs)
        head = next(head for head in self.heads if head.label == label)
        return self._predict(self._module(head, cast(SavedProbe, outcomes[head.key])), split)

    def pictures(self, site: Site, outputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        if self.config.head_in_model or self.placement.world.rank:
            return {}
        return pictures(cast(Any, self.task), self.heads[0].reading, outputs, None)

    @cached_property
    def _breakdowns(self) -> Breakdowns | None:
        if self.config.head_in_model or self.splitter is None:
            return None
        return Breakdowns(cast(Any, self.task), self.splitter)

    def _cross_select(self, measurements: Measurements) -> None:
        """If the heads were trained on this very data, and kept their logits for that."""
        saved = [cast(SavedProbe, measurements.outcomes[head.key]) for head in self.heads]
        is_kept = all(x.without_part and x.trained_on == self.recipe.trained_on for x in saved)
        if not (is_kept and self.splitter):
            return
        for seed in self.seeds:
            outputs: dict[int, dict[Site, np.ndarray]] = {}
            for probe in (probe for probe in saved if probe.seed == seed):
                for part, kept in probe.without_part.items():
                    outputs.setdefault(part, {})[probe.site] = kept[_LOGITS].numpy()
            selected = cross_select_outputs(self.task, self.splitter, seed, outputs)
            measurements.add_cross_selected("val", selected)

    def _module(self, head: TunedHead, saved: SavedProbe) -> nn.Module:
        """The head with the encoder that was trained with it."""
        self.model.release()
        encoder = self.model.encoder
        if head.files:
            tuned = self.model.with_weights(head.files.encoder(head.name))
            if tuned.fingerprint != saved.encoder:
                raise other_encoder(head.files.probe(head.name), tuned.name)
            encoder = tuned.encoder
        module = self.recipe.build(head.reading, head.label.seed, encoder, frozen=False)
        saved.restore(module)
        return self.placement.wrap(ProbeSet([module], encoder))

    def _score(self, head: TunedHead, module: nn.Module, split: str) -> SplitScore:
        task = self.recipe.task
        if task.scores_outputs:
            logits = self._predict(module, split)
            check_finite(logits, task.name, head.name)
            return task.score_outputs(task.splits[split], logits)
        feed = self._feed(split)
        batches = feed.scoring_batches(self.recipe.training)
        scores = score({head.name: module}, feed, batches, self.placement.world, by_text=True)
        return scores[head.name]

    def _predict(self, module: nn.Module, split: str) -> np.ndarray:
        world = self.placement.world
        feed = self._feed(split)
        outputs = compute_outputs(module, feed, feed.scoring_batches(self.recipe.training), world)
        return world.on_rank_zero(lambda: outputs)

    def _feed(self, split: str) -> TokenFeed:
        task = self.recipe.task
        return TokenFeed(task, task.splits[split].in_full(), self.placement)
