"""What a run asks of a way to fit probes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from probing.activations.frozen import Activations
from probing.probes.saved import SavedProbe
from probing.probes.specs import ProbeSpec
from probing.probes.trial import Trial
from probing.training.checkpoints import Checkpoints
from probing.training.log import TrainingLog

Fits = dict[ProbeSpec, SavedProbe]


@dataclass(frozen=True)
class Solver(ABC):
    """Fits probes on a frozen encoder. It knows no folder: the run saves what it returns."""

    log: TrainingLog
    checkpoints: Callable[[Trial], Checkpoints]
    """Where a long fit keeps its unfinished state."""

    @abstractmethod
    def fit(self, trial: Trial, activations: Activations) -> Fits:
        """This process's share of the trial's probes. `activations` are of the trial's encoder."""

    def fit_all(
        self, trials: Sequence[Trial], activations: Activations
    ) -> Iterator[tuple[Trial, Fits]]:
        """Each trial as it is done. A solver that can share work between trials overrides this."""
        return ((trial, self.fit(trial, activations)) for trial in trials)
