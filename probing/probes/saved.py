"""A trained probe's file."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from probing.core.site import Reading, Site
from probing.core.work import PLAIN, Label, Outcome
from probing.encoder.task_module import TaskModule
from probing.errors import UserError
from probing.estimators.linear.map import LinearMap
from probing.files import archive
from probing.files.checksums import are_intact, checksums
from probing.probes.heads import Probe

_CONTENT = "probe"


@dataclass(frozen=True, kw_only=True)
class SavedProbe(Outcome):
    reading: Reading
    seed: int
    frozen: bool
    solver: str
    settings: dict[str, Any]
    """Those that the probe can't be built without."""
    schema: dict[str, Any]
    encoder: str
    """The fingerprint of the encoder that it reads; empty for given vectors."""
    trained_on: str
    """A digest of the encoder that it started from, and of its training and validation data."""
    described_encoder: str | None = None
    """If the encoder runs hooks or patches: its fingerprint less what makes that unique."""
    encoder_files: dict[str, str] | None = None
    """Checksums of the folder of the encoder that was trained with it."""
    lexical_pooling: str | None = None
    """How it pools the lexical layer, if it reads that, and not as it does the other layers."""
    functions: dict[str, Any] = field(default_factory=dict)
    """By the name of each site that it reads through one of the user's `features`: that function's
    `record`."""

    @property
    def site(self) -> Site:
        return self.reading.site

    @property
    def plain_name(self) -> str:
        """The name of its file if it is a plain probe, and not an analysis's or a fold's."""
        return Label(PLAIN, self.site, self.seed).name

    def trained_with(self, encoder: Path) -> "SavedProbe":
        """With checksums of the folder of the encoder that was trained with it."""
        files = [path for path in sorted(encoder.rglob("*")) if path.is_file()]
        return replace(self, encoder_files=checksums(encoder, files))

    def checked_with(self, encoder: Path) -> "SavedProbe":
        """Itself, if it needs no trained encoder or that folder holds it undamaged."""
        recorded = self.encoder_files or {}
        is_there = (encoder / "config.json").is_file()
        paths = (encoder / name for name in recorded)
        if not (self.frozen or (is_there and are_intact(encoder, paths, recorded))):
            raise archive.DamagedArchiveError(
                f"{encoder} is missing, damaged or changed since it was trained; run the command "
                "that trained it again, or name it as input_module to use it as it is"
            )
        return self

    @classmethod
    def load(cls, path: Path) -> "SavedProbe":
        state = archive.load(path, _CONTENT)
        try:
            site, sources, mixes = state["reading"]
            reading = Reading(Site(*site), tuple(Site(*source) for source in sources), mixes)
            return cls(**state | {"reading": reading})
        except (TypeError, KeyError, ValueError) as error:
            raise archive.DamagedArchiveError(
                f"{path}: not a whole probe ({error}); delete it to have it made again"
            ) from error

    def save(self, path: Path) -> None:
        archive.save(path, _CONTENT, vars(self))

    def restore(self, probe: TaskModule) -> None:
        """Make a newly built probe compute what this one did."""
        if LinearMap.is_in(self.weights):
            cast(Probe, probe).make_linear(LinearMap.from_weights(self.weights))
        probe.load_own_weights(self.weights)
        probe.lexical_pooling = self.lexical_pooling

    def initialize(self, probe: TaskModule, task: str) -> None:
        """Start another probe from these parameters. Its standardisation stays its own."""
        saved = _without_standardizers(self.weights)
        shapes = {name: weight.shape for name, weight in saved.items()}
        fresh = _without_standardizers(probe.own_weights())
        if shapes != {name: weight.shape for name, weight in fresh.items()}:
            raise UserError(
                f"{task}: its head from pretraining has another shape than its probe; "
                "set allow_reuse_of_pretraining_parameters=0"
            )
        probe.load_own_weights(probe.own_weights() | saved)


def _without_standardizers(weights: dict[str, Any]) -> dict[str, Any]:
    return {name: weight for name, weight in weights.items() if "standardizers" not in name}
