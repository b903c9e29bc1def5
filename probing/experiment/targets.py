"""Phase two: each target task is trained on its own, from the same encoder."""

import logging
from collections.abc import Sequence
from copy import deepcopy

from probing.errors import UserError
from probing.experiment.saved import SavedProbe
from probing.experiment.workspace import Workspace
from probing.models.loading import save_encoder
from probing.models.probe import Probe, ProbeSet
from probing.sweep import ProbeSpec, build_probe
from probing.tasks.examples import Examples
from probing.training.feeds import TokenFeed
from probing.training.learner import Learner, default_lr
from probing.training.schedule import plan_schedule
from probing.training.stream import Stream, steps_per_epoch
from probing.training.trainer import train

logger = logging.getLogger(__name__)


def train_targets(space: Workspace, names: Sequence[str]) -> None:
    """Leave each task's best probes in the run's folder, skipping those that are there."""
    pending = space.placement.world.lead(lambda: {name: _untrained(space, name) for name in names})
    for name in names:
        if not pending[name]:
            logger.info("%s is already trained", name)
    sets = {
        name: space.training_set(name, space.configs[name].training.training_data_fraction)
        for name in names
        if pending[name]
    }
    swept = [name for name in sets if space.configs[name].frozen]
    if swept:
        # All at once, and with what evaluation will read, so that a text is encoded just once.
        space.frozen.prepare(
            [
                space.demand(name, examples, space.target_specs(name))
                for name in swept
                for examples in [sets[name], *_held_out(space, name)]
            ]
        )
    for name, examples in sets.items():
        if name in swept:
            _sweep(space, name, examples)
        else:
            for spec in pending[name]:
                _fine_tune(space, name, examples, spec)


def _sweep(space: Workspace, name: str, examples: Examples) -> None:
    """All layers and seeds together, from stored vectors. The processes divide the probes."""
    task, config, world = space.tasks[name], space.configs[name], space.placement.world
    specs, alone, settings = space.target_specs(name), space.placement.alone(), config.training
    feed, val = (space.vector_feed(name, e, specs, alone) for e in (examples, task.splits["val"]))
    schedule = plan_schedule(settings, steps_per_epoch(feed, settings), frozen=True)
    moments = feed.moments() if config.view.standardize else {}
    probes = {spec: _initial_probe(space, name, spec) for spec in specs}
    lr = default_lr(frozen=True, linear=task.is_linear)
    learners = {}
    for spec in world.portion(specs):
        probes[spec].view.fit(moments)
        module = ProbeSet([probes[spec]], None)
        learners[spec] = Learner(spec.name, module, settings, schedule, alone, lr)
    space.list_parameters(list(learners.values()))
    streams = [
        Stream(feed, val, settings, seed, [v for spec, v in learners.items() if spec.seed == seed])
        for seed in dict.fromkeys(spec.seed for spec in specs)
    ]
    signature = space.signature([name])
    checkpoints = space.checkpoints(name, "sweep", signature)
    train(name, streams, lambda _: streams, schedule, checkpoints, space.journal)

    parts = world.gather(
        {s.name: space.pack(name, s, probes[s], v, signature, None) for s, v in learners.items()}
    )

    def save() -> None:
        for part in parts:
            for probe_name, saved in part.items():
                saved.save(space.folder.target_shelf(name).probe(probe_name))

    world.lead(save)
    checkpoints.discard()


def _fine_tune(space: Workspace, name: str, examples: Examples, spec: ProbeSpec) -> None:
    """One probe, with its own copy of the encoder. The devices divide each batch."""
    task, settings, placement = space.tasks[name], space.configs[name].training, space.placement
    feed, val = (TokenFeed(task, each, placement) for each in (examples, task.splits["val"]))
    schedule = plan_schedule(settings, steps_per_epoch(feed, settings), frozen=False)
    probe, encoder = _initial_probe(space, name, spec), deepcopy(space.encoder)
    lr = default_lr(frozen=False, linear=task.is_linear)
    learner = Learner(spec.name, ProbeSet([probe], encoder), settings, schedule, placement, lr)
    space.list_parameters([learner])
    streams = [Stream(feed, val, settings, spec.seed, [learner])]
    signature = space.signature([name])
    checkpoints = space.checkpoints(name, spec.name, signature)
    train(name, streams, lambda _: streams, schedule, checkpoints, space.journal)

    def save() -> None:
        shelf = space.folder.target_shelf(name)
        save_encoder(encoder, shelf.encoder(spec.name))
        saved = space.pack(name, spec, probe, learner, signature, encoder.fingerprint())
        saved.save(shelf.probe(spec.name))  # last: it marks the work as done

    placement.world.lead(save)
    checkpoints.discard()


def _initial_probe(space: Workspace, name: str, spec: ProbeSpec) -> Probe:
    config = space.configs[name]
    probe = build_probe(space.tasks[name], spec, config.view, space.encoder, config.frozen)
    if space.run.allow_reuse_of_pretraining_parameters:
        path = space.folder.pretraining_shelf(name).probe(space.pretraining_spec(name).name)
        saved = space.placement.world.lead(lambda: path.exists() and SavedProbe.load(path))
        if isinstance(saved, SavedProbe):
            weights = {k: v for k, v in saved.weights.items() if "standardizers" not in k}
            shapes = {key: value.shape for key, value in probe.named_parameters()}
            if {key: value.shape for key, value in weights.items()} != shapes:
                raise UserError(
                    f"{name}'s probe {spec.name} has another shape than its pretraining head; "
                    "set allow_reuse_of_pretraining_parameters=0"
                )
            probe.load_state_dict(weights, strict=False)
    return probe


def _held_out(space: Workspace, name: str) -> list[Examples]:
    splits = space.tasks[name].splits
    wanted = ("val", "test") if space.phases.do_full_eval else ("val",)
    return [splits[split] for split in wanted if split in splits]


def _untrained(space: Workspace, name: str) -> list[ProbeSpec]:
    shelf, signature = space.folder.target_shelf(name), space.signature([name])
    if any(SavedProbe.load(path).signature != signature for path in shelf.files()):
        space.folder.supersede([shelf.probes, shelf.encoders], [name], space.summary)
    return [spec for spec in space.target_specs(name) if not shelf.probe(spec.name).exists()]
