"""Pretraining: several tasks train one encoder, a task a step."""

import logging
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, cast

import numpy as np

from probing.activations.frozen import Activations
from probing.analyses.transfer import suits
from probing.core.site import RESIDUAL, Reading
from probing.core.splitter import Splitter, sample_texts
from probing.core.work import PLAIN, Label, Round, Runner, Work, Workplace
from probing.encoder.saving import save_encoder
from probing.encoder.task_module import ProbeSet, TaskModule
from probing.experiment.fine_tuning import exporting, to_train_on
from probing.experiment.folder import PRETRAINING
from probing.experiment.planning import Planner, data_digest
from probing.experiment.scheduler import Scheduler
from probing.experiment.seen_rows import SeenRows
from probing.experiment.shelves import FolderShelves
from probing.experiment.splitting import scored_rows
from probing.files.hashing import digest
from probing.files.upgrade import Inheritance
from probing.probes.heads import Probe
from probing.probes.recipe import Recipe, outcome_of
from probing.shaping.mixture import draw, loss_scales, sampling_weights
from probing.training.checkpoints import Checkpoints
from probing.training.feeds import Feed, TokenFeed
from probing.training.learner import Learner
from probing.training.schedule import for_encoder, for_probe, plan_schedule
from probing.training.stream import Stream, steps_per_epoch
from probing.training.trainer import train

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Head(Work):
    """One task's head. All are trained together, so each has the key of the whole."""

    task: str
    label: Label
    reading: Reading
    recipe: Recipe
    whole: "Pretraining"

    @property
    def key(self) -> str:
        return digest(self.task, self.whole.key)

    @property
    def runner(self) -> Runner:
        return self.whole.train

    @property
    def shelf(self) -> Literal["pretraining"]:
        return "pretraining"


@dataclass(frozen=True, eq=False)
class Pretraining:
    planner: Planner

    def check(self) -> None:
        """Build each task's head, so that a setting that doesn't suit the model fails early."""
        for head in self._heads:
            is_frozen = self.planner.config.tasks[head.task].frozen
            head.recipe.build(head.reading, head.label.seed, self._model.encoder, frozen=is_frozen)

    def run(self, shelves: FolderShelves, inheritance: Inheritance) -> None:
        """Leave the best encoder, and each task's head, in the run's folder."""
        config = self.planner.config
        world = self.planner.placement.world
        for head in self._heads:
            former_key = inheritance.of_training(head.task, self._trained_on, None)
            shelves.former_keys["pretraining", head.task] = former_key

        def retire() -> None:
            if shelves.outdated(self._heads):
                whole = config.folder.pretrained.parent
                config.folder.supersede([whole], list(config.pretrained_tasks))
                shelves.forget()

        world.on_rank_zero(retire)
        if not Scheduler(shelves, world).run(self._heads):
            logger.info("pretraining is already done")
            world.on_rank_zero(shelves.checkpoint(self._heads, PRETRAINING).discard)
        world.on_rank_zero(self._record_seen_rows)

    def _record_seen_rows(self) -> None:
        config = self.planner.config
        for name, splitter in self._splitters.items() if config.pretrains_encoder else ():
            seen = SeenRows.of(self.planner.tasks[name], splitter, self._trained_on)
            seen.save(config.folder.seen_in_pretraining / f"{name}.safetensors")

    @cached_property
    def key(self) -> str:
        config = self.planner.config
        heads = [(head.task, head.reading, head.recipe.key) for head in self._heads]
        run = config.run.random_seed, config.run.cache_dtype, config.encoder.encoder_dropout
        how = config.mixture.model_dump(mode="json"), config.pretraining.training_data_fraction
        return digest(self._trained_on, heads, run, how, config.pretrains_encoder)

    def train(self, pending: Sequence[_Head], workplace: Workplace) -> Iterator[Round]:
        """All the heads are trained, though an interruption may have left only some unsaved."""
        config = self.planner.config
        settings = config.pretraining
        mixture = config.mixture
        seed = config.run.random_seed
        heads = self._heads
        folder = config.folder
        tuned = deepcopy(self._model.encoder) if config.pretrains_encoder else None
        encoder = tuned or self._model.encoder
        modules = [
            head.recipe.untrained(head.label, head.reading, encoder, frozen=tuned is None)
            for head in heads
        ]
        feeds = [self._feeds(head, module) for head, module in zip(heads, modules, strict=True)]
        sizes = [len(feed.examples) for feed, _ in feeds]
        batches = [steps_per_epoch(feed, settings) for feed, _ in feeds]
        file = workplace.checkpoint(heads, PRETRAINING)
        checkpoints = Checkpoints.of(file, workplace.world)
        if tuned is None:
            targets = sum(feed.examples.count() for feed, _ in feeds)
            is_linear = all(head.recipe.task.is_linear for head in heads)
            defaults = for_probe(is_linear, targets / sum(batches))
        else:
            defaults = for_encoder(pretrained=bool(tuned.origins))
            if file.keeps_steps:
                keep = exporting(folder, folder.pretraining_steps, tuned, modules)
                checkpoints = Checkpoints(file, workplace.world, keep)
        schedule = plan_schedule(settings, sum(batches), defaults)
        placement = feeds[0][0].placement
        learner = Learner("encoder", ProbeSet(modules, tuned), settings, schedule, placement)

        scales = loss_scales(mixture.scaling_method, sizes)
        streams = []
        for i, head in enumerate(heads):
            decides = mixture.early_stopping_method in ("auto", head.task)
            streams.append(
                Stream(*feeds[i], settings, seed, [learner], i, float(scales[i]), decides)
            )
        shares = sampling_weights(mixture.weighting_method, sizes, batches)
        logger.debug(
            "tasks %s are drawn by %s, and scaled by %s", config.pretrained_tasks, shares, scales
        )

        def drawn(step: int) -> list[Stream]:
            return [streams[draw(shares, seed, step)]]

        train("pretraining", streams, drawn, schedule, checkpoints, self.planner.log)

        # The encoder goes first, since the heads' files mark the work as done.
        if tuned is not None:
            workplace.world.on_rank_zero(partial(save_encoder, tuned, modules, folder.pretrained))
        outcomes = {}
        for head, module in zip(heads, modules, strict=True):
            if workplace.world.rank == 0 and head in pending:
                outcome = outcome_of(module, learner)
                saved = head.recipe.pack(
                    head.label, head.reading, outcome, encoder, frozen=tuned is None
                )
                outcomes[head] = saved if tuned is None else saved.trained_with(folder.pretrained)
        yield outcomes
        checkpoints.discard()

    @property
    def _model(self) -> Activations:
        assert self.planner.model is not None
        return self.planner.model

    @cached_property
    def _trained_on(self) -> str:
        tasks = [self.planner.tasks[name] for name in self.planner.config.pretrained_tasks]
        data = data_digest(self._model, tasks)
        divided = [splitter.key([0]) for splitter in self._splitters.values()]
        return digest(data, divided) if any(divided) else data

    @cached_property
    def _splitters(self) -> dict[str, Splitter]:
        """Pretraining teaches its labels to the encoder. So it leaves out the relatives of every
        scored row that has the same labels."""
        config = self.planner.config
        tasks = self.planner.tasks
        splitters = {}
        for name in (name for name in config.pretrained_tasks if tasks[name].targets):
            alike = [
                other
                for other in config.phases.target_tasks
                if other != name
                and config.tasks[other].records == config.tasks[name].records
                and config.tasks[other].trains
                and suits(tasks[name].schema, tasks[other].schema)
            ]
            splitters[name] = Splitter(
                name,
                tasks[name].targets,
                training_texts=self._texts(name),
                drops=config.tasks[name].drops_overlap,
                foreign=scored_rows(tasks, alike),
            )
        return splitters

    def _texts(self, name: str) -> np.ndarray | None:
        """The training texts in use, if not all."""
        config = self.planner.config
        count = len(self.planner.tasks[name].splits["train"])
        return sample_texts(
            count, config.pretraining.training_data_fraction, config.run.random_seed
        )

    @cached_property
    def _heads(self) -> list[_Head]:
        """One for each task, on its output mode's layers."""
        planner = self.planner
        config = planner.config
        encoder = self._model.encoder
        heads = []
        for name in config.pretrained_tasks:
            task = planner.tasks[name]
            task_config = config.tasks[name]
            view = task_config.view.model_copy(update={"layers": None, "sites": (RESIDUAL,)})
            recipe = Recipe(
                task=task,
                head=task_config.head,
                view=view,
                training=config.pretraining,
                solving=task_config.sweep,
                structure=task_config.structure,
                width=encoder.width,
                placement=planner.placement,
                log=planner.log,
                trained_on=self._trained_on,
            )
            (reading,) = task.readings(view, encoder)
            label = Label(PLAIN, reading.site, config.run.random_seed)
            heads.append(_Head(name, label, reading, recipe, self))
        return heads

    def _feeds(self, head: _Head, module: TaskModule) -> tuple[Feed, Feed]:
        """For training, and for validation."""
        config = self.planner.config
        placement = self.planner.placement
        task: Any = head.recipe.task
        splitter = self._splitters.get(head.task)
        training, choosing = to_train_on(task, splitter, self._texts(head.task))
        if config.pretrains_encoder:
            return TokenFeed(task, training, placement), TokenFeed(task, choosing, placement)
        # With a frozen encoder the work isn't worth dividing: every process does all of it.
        feeds = []
        for split in training, choosing:
            features = task.features(split, placement, self._model)
            rows = np.arange(split.count())
            features.prepare([(features, head.reading.sources, rows)])
            feeds.append(features.feed(head.reading.sources, split.targets, rows))
        cast(Probe, module).view.fit(feeds[0].scales())
        return feeds[0], feeds[1]
