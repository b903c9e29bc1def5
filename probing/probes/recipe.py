"""All that builds, fits and describes one task's probes."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from probing.core.site import LEXICAL, Reading, Site
from probing.core.work import PLAIN, Label, Outcome
from probing.devices.placement import Placement
from probing.encoder.seeding import seeded
from probing.encoder.settings import ViewSettings
from probing.encoder.task_module import TaskModule
from probing.encoder.view import LayerView, lexical_pooling_for
from probing.errors import UserError
from probing.files.hashing import derive_seed, digest
from probing.probes.saved import SavedProbe
from probing.probes.settings import SolverSettings
from probing.training.learner import Learner
from probing.training.log import TrainingLog
from probing.training.settings import KindSettings, TrainingSettings
from probing.training.task import Task

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Recipe:
    task: Task[Any]
    head: KindSettings
    view: ViewSettings
    training: TrainingSettings
    solving: SolverSettings
    structure: dict[str, Any]
    """The settings that a probe's file records."""
    width: Callable[[Site], int]
    """Of a site's vectors."""
    placement: Placement
    log: TrainingLog
    trained_on: str
    """`SavedProbe.trained_on` of its probes."""
    start: SavedProbe | None = None
    """The head from pretraining that the plain probes start from, if any."""
    functions: Mapping[Site, Any] = field(default_factory=dict)
    """The `FeatureFunction`s that some sites are read through."""

    @property
    def key(self) -> str:
        """A digest of all that decides how gradient descent trains a probe, but for its rows."""
        training = self.training.model_dump(mode="json", exclude={"training_data_fraction"})
        head = self.head.model_dump(mode="json", exclude=self.head.of_scoring)
        grids = self.solving.lr_grid, self.solving.l2_grid
        start = self.start and digest(*self.start.weights.values())
        schema = dict(self.task.schema)
        numerics = self.view.dropout, self.placement.arithmetic
        return digest(self.structure, schema, head, numerics, training, grids, start)

    def build(self, reading: Reading, seed: int, encoder: Any, *, frozen: bool) -> TaskModule:
        return build_probe(self.task, reading, seed, self.view, self.width, encoder, frozen)

    def untrained(
        self, label: Label, reading: Reading, encoder: Any, *, frozen: bool
    ) -> TaskModule:
        """The module that training starts from."""
        module = self.build(reading, label.seed, encoder, frozen=frozen)
        name = self.task.name
        if fresh := module.fresh_weights:
            listing = fresh[0] + ", ..." * (len(fresh) > 1)
            logger.info(
                "%s: %d of its head's weights start at random: %s", name, len(fresh), listing
            )
        # Only a plain probe: a head that has seen the labels would spoil a control or a code.
        if self.start and label.condition == PLAIN:
            self.start.initialize(module, name)
        return module

    def lexical_pooling(self, reading: Reading) -> str | None:
        return lexical_pooling_for(self.task.pooling) if LEXICAL in reading.sources else None

    def pack(
        self,
        label: Label,
        reading: Reading,
        outcome: Outcome,
        encoder: Any,
        *,
        solver: str = "sgd",
        frozen: bool = True,
        fingerprint: str | None = None,
    ) -> SavedProbe:
        """The outcome, with all that it takes to use it later. `encoder` is the one that it reads,
        or None for given vectors. Give its `fingerprint` if that is known, as working it out reads
        every weight."""
        is_hooked = encoder is not None and bool(encoder.alterations.code)
        return SavedProbe(
            **vars(outcome),
            reading=reading,
            seed=label.seed,
            frozen=frozen,
            solver=solver,
            settings=self.structure,
            schema=dict(self.task.schema),
            encoder="" if encoder is None else fingerprint or encoder.fingerprint(),
            trained_on=self.trained_on,
            described_encoder=encoder.fingerprint(unique=False) if is_hooked else None,
            lexical_pooling=self.lexical_pooling(reading),
            functions={
                site.name: function.record()
                for site, function in self.functions.items()
                if site in reading.sources
            },
        )


def build_probe(
    task: Task[Any],
    reading: Reading,
    seed: int,
    settings: ViewSettings,
    width: Callable[[Site], int],
    encoder: Any,
    frozen: bool,
) -> TaskModule:
    """Its initial weights depend on the seed alone, not on what else is in the run. Unless
    `frozen`, `encoder` is the very one that it will be trained, or used, with."""
    widths = [width(site) for site in reading.sources]
    if reading.mixes and len(set(widths)) > 1:
        named = {site.name: width(site) for site in reading.sources}
        raise UserError(
            f"this model's layers differ in width ({named}); "
            "choose layers of one width with `layers`"
        )
    standardize = settings.standardize and frozen
    view = LayerView(reading, widths, dropout=settings.dropout, standardize=standardize)
    with seeded(derive_seed("weights", seed)):
        return task.build_module(view, encoder, frozen)


def outcome_of(module: TaskModule, learner: Learner | None = None) -> Outcome:
    """The module's weights, and how the learner's training of them ended."""
    weights = {name: weight.cpu() for name, weight in module.own_weights().items()}
    if learner is None:
        return Outcome(weights=weights)
    chosen = {"lr": learner.lr, "l2": learner.settings.l2 or 0.0}
    return Outcome(weights=weights, merit=learner.stopping.best_score, chosen=chosen)
