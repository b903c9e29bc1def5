"""The task kinds that a config can name. Looking one up imports no model code."""

from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from probing.analyses import settings_groups
from probing.data.settings import RowSettings
from probing.encoder.settings import ViewSettings
from probing.errors import UserError
from probing.interventions.swaps.settings import SwapSettings
from probing.probes.settings import (
    EdgeSettings,
    LabellingSettings,
    PairsSettings,
    SentenceSettings,
    SolverSettings,
    StructuralSettings,
    TokenSettings,
    VectorsSettings,
)
from probing.shaping.mlm.settings import MlmSettings
from probing.shaping.qa.settings import QaSettings
from probing.shaping.translation.settings import TranslationSettings
from probing.training.settings import KindSettings, TrainingSettings

if TYPE_CHECKING:
    from probing.training.task import Task

Records = Literal[
    "edge", "sentence", "mlm", "qa", "translation", "tree", "pairs", "swap", "vectors"
]
_OF_PROBES = {*ViewSettings.model_fields, "analyses", *SolverSettings.model_fields}


@dataclass(frozen=True)
class Kind:
    task: "type[Task[Any]] | str"
    """The class, or where it lives, as `module:name`."""
    settings: type[KindSettings]
    records: Records
    """What its files are read as."""
    head_in_model: bool = False
    """Whether its head is part of a transformers model, and so is trained and saved with the
    encoder, and may come with a checkpoint. If not, its head is a probe on the layers."""
    trains: bool = True
    """False if it has no head to train, and only runs the model as it is."""
    assessment: str | None = None
    """If it doesn't train: where its `Assessment` lives."""
    probe_keys: tuple[str, ...] = ()
    """If it doesn't train, yet fits something at each site: the keys of probes that it reads."""
    needs_model: bool = True
    """False if its data are vectors already."""
    has_rows: bool = False
    """Whether its records are rows with labels, which can be selected, grouped and folded."""
    row_keys: tuple[str, ...] = ()
    """If it has no such rows, the keys of `RowSettings` that it reads even so."""
    analyses: tuple[str, ...] | None = None
    """Those that apply to it, if not all."""
    by_piece: bool = False
    """Whether its probes are fitted on each piece of a row, which only the exact solver does."""

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.task, str)

    @property
    def has_labelled_text(self) -> bool:
        """Whether it labels spans or sentences, whose vectors an encoder gives."""
        return self.has_rows and self.needs_model

    @property
    def fixed(self) -> list[tuple[str, str, str]]:
        """The config keys that it sets itself, each with its value and the reason."""
        if not self.needs_model:
            return [("transfer_paradigm", "frozen", "has no encoder to train")]
        if not self.trains:
            return [("transfer_paradigm", "frozen", "trains nothing")]
        if self.by_piece:
            return [("transfer_paradigm", "frozen", "probes a frozen encoder")]
        if self.head_in_model:
            return [("transfer_paradigm", "finetune", "trains the encoder")]
        return []

    @property
    def ignored(self) -> set[str]:
        """The config keys that mean nothing to it."""
        ignored = set() if self.has_rows else RowSettings.model_fields.keys() - self.row_keys
        if self.head_in_model:
            ignored |= _OF_PROBES
            ignored.update(key for group in settings_groups() for key in group.model_fields)
        if self.by_piece:
            ignored |= TrainingSettings.model_fields.keys() - {"l2", "training_data_fraction"}
        return ignored - {*self.probe_keys}

    @property
    def task_class(self) -> Any:
        return resolve_name(self.task) if isinstance(self.task, str) else self.task


KINDS = {
    "edge": Kind("probing.tasks.edge:EdgeTask", EdgeSettings, "edge", has_rows=True),
    "sentence": Kind(
        "probing.tasks.sentence:SentenceTask", SentenceSettings, "sentence", has_rows=True
    ),
    "token": Kind(
        "probing.tasks.token:TokenTask",
        TokenSettings,
        "sentence",
        has_rows=True,
        analyses=("baselines", "transfer", "ranking", "steering"),
        by_piece=True,
    ),
    "structural": Kind(
        "probing.tasks.structural:StructuralTask",
        StructuralSettings,
        "tree",
        analyses=("baselines",),
    ),
    "vectors": Kind(
        "probing.tasks.precomputed:VectorsTask",
        VectorsSettings,
        "vectors",
        needs_model=False,
        has_rows=True,
    ),
    "pairs": Kind(
        "probing.interventions.pairs:PairsTask",
        PairsSettings,
        "pairs",
        head_in_model=True,
        trains=False,
        assessment="probing.experiment.preferences:Preferences",
        row_keys=("where", "group_column", "strip", "label_case"),
    ),
    "swap": Kind(
        "probing.interventions.swaps.task:SwapTask",
        SwapSettings,
        "swap",
        head_in_model=True,
        trains=False,
        assessment="probing.experiment.swap_sweep:SwapSweep",
        probe_keys=("layers", "sites", "standardize", "l2", "seeds", "overlap"),
        row_keys=("where", "group_column", "strip", "label_case"),
    ),
    "mlm": Kind("probing.shaping.mlm.task:MlmTask", MlmSettings, "mlm", head_in_model=True),
    "qa": Kind("probing.shaping.qa.task:QaTask", QaSettings, "qa", head_in_model=True),
    "translation": Kind(
        "probing.shaping.translation.task:TranslationTask",
        TranslationSettings,
        "translation",
        head_in_model=True,
    ),
}


_BUILT_IN = dict(KINDS)


def register_kind(
    name: str, task: "type[Task[Any]]", settings: type[LabellingSettings] | None = None
) -> None:
    """Let task blocks say `kind = name`.

    Args:
        name: Any but a built-in kind's.
        task: A subclass of `EdgeTask` or `SentenceTask`. It reads the same formats.
        settings: A subclass of that kind's settings, whose new fields become config keys.

    Example:
        >>> probing.register_kind("narrow", NarrowTask, NarrowSettings)
    """
    if name in _BUILT_IN:
        raise UserError(f"the kind {name!r} is built in; choose another name")
    for base in (
        kind for kind in _BUILT_IN.values() if kind.has_labelled_text and not kind.by_piece
    ):
        if isinstance(task, type) and issubclass(task, base.task_class):
            if settings is not None and not issubclass(settings, base.settings):
                raise UserError(f"{settings.__name__} must subclass {base.settings.__name__}")
            KINDS[name] = replace(base, task=task, settings=settings or base.settings)
            return
    raise UserError(f"{task!r} must be a subclass of probing.EdgeTask or probing.SentenceTask")
