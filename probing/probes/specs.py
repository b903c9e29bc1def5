"""Which probes a task gets, and how each is built."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from probing.core.site import HEADS, RESIDUAL, SITES, Place
from probing.encoder.encoder import Encoder
from probing.encoder.seeding import seeded
from probing.encoder.settings import ViewSettings
from probing.encoder.sites import LEXICAL, Site
from probing.encoder.task_module import TaskModule
from probing.encoder.view import LayerView
from probing.errors import UserError
from probing.files.hashing import derive_seed
from probing.training.task import Task


@dataclass(frozen=True)
class ProbeSpec:
    layer: int | str
    """A layer's number, or an output mode."""
    layers: tuple[int, ...]
    """Those that it reads."""
    seed: int
    condition: str = "probe"
    """`probe` for a plain one; otherwise an analysis's word for it, as in the rows of results."""
    block: int = 0
    """MDL only: which block of the data it encodes, from 1."""

    head: int | None = None
    """Of the site `heads`, the one that it reads."""
    fold: int = 0
    """In cross-validation, the fold that it is scored on, from 1; 0 if it is fitted on all."""

    @property
    def place(self) -> Place:
        return Place(self.layer, Site.of(self.layers[-1]).point, self.head)

    @property
    def name(self) -> str:
        prefix = "" if self.condition == "probe" else f"{self.condition}{self.block or ''}_"
        return (
            f"{f'fold{self.fold}_' if self.fold else ''}{prefix}{self.place.name}_seed{self.seed}"
        )

    @property
    def reading(self) -> "ProbeSpec":
        """What is the same for all the probes that read the same vectors."""
        return replace(self, seed=0, condition="probe", block=0, fold=0)

    def widths(self, encoder: Encoder) -> list[int]:
        """Of what it reads at each of its `layers`."""
        if self.mixes:
            return [encoder.get_output_dim(self.layers)] * len(self.layers)
        *others, last = map(encoder.width, self.layers)
        heads = 1 if self.head is None else encoder.head_count(Site.of(self.layers[-1]).layer)
        return [*others, last // heads]

    @property
    def mixes(self) -> bool:
        return self.layer == "mix" or self.condition == "cumulative"


def top_layer(view: ViewSettings, depth: int) -> int:
    top = depth if view.transformers_max_layer < 0 else view.transformers_max_layer
    if top > depth:
        raise UserError(f"transformers_max_layer is {top}, but the model's last layer is {depth}")
    return top


def plan_probes(view: ViewSettings, seeds: Sequence[int], encoder: Encoder) -> list[ProbeSpec]:
    """Seed by seed, and within a seed by site, layer and head."""
    top, mode = top_layer(view, encoder.depth), view.transformers_output_mode
    if view.layers is None and view.sites == (RESIDUAL,):
        modes = {
            "top": (top,),
            "only": (LEXICAL,),
            "cat": (LEXICAL, top),
            "mix": (LEXICAL, *range(1, top + 1)),
        }
        return [ProbeSpec(mode, modes[mode], seed) for seed in seeds]
    given = range(top + 1) if view.layers == "all" else view.layers or [top]
    if beyond := [layer for layer in given if not -top - 1 <= layer <= top]:
        limit = "the model's last layer" if top == encoder.depth else "transformers_max_layer"
        raise UserError(f"layers has {max(beyond)}, but {limit} is {top}")
    specs = []
    for site in sorted(view.sites, key=SITES.index):
        layers = sorted(
            {layer % (top + 1) for layer in given} - ({0} if site != RESIDUAL else set())
        )
        if not layers:
            raise UserError(f"the site {site} is in the blocks, from 1, and layers has only 0")
        for layer in layers:
            encoder.width(number := Site(layer, site).number)
            heads = range(encoder.head_count(layer)) if site == HEADS else [None]
            specs += [ProbeSpec(layer, (number,), 0, head=head) for head in heads]
    return [replace(spec, seed=seed) for seed in seeds for spec in specs]


def build_probe(
    task: Task[Any], spec: ProbeSpec, settings: ViewSettings, encoder: Encoder, frozen: bool
) -> TaskModule:
    """Its initial weights depend on the seed alone, not on what else is in the run. Unless
    `frozen`, `encoder` is the very one that it will be trained, or used, with."""
    view = LayerView(
        spec.layers,
        spec.widths(encoder),
        head=spec.head,
        mix=spec.mixes,
        dropout=settings.dropout,
        standardize=settings.standardize and frozen,
    )
    with seeded(derive_seed("weights", spec.seed)):
        return task.build_module(view, encoder, frozen)
