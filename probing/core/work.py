"""Work that is scheduled: it has a key, and its outcome is kept under that key.

The key is a digest of all that decides the outcome. So a stored outcome is current if its key is
equal, and no work need say anything more about being stale, saved or resumed. Files from before
there were keys are matched by `files/upgrade.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol
from urllib.parse import quote

from torch import Tensor

from probing.core.site import Site
from probing.core.world import World

PLAIN = "probe"
"""The condition of a task's plain probes. An analysis has words of its own for its rows."""


class Label(NamedTuple):
    """What tells a row of results from the others of its task and split."""

    condition: str
    site: Site
    seed: int
    details: tuple[tuple[str, Any], ...] = ()
    """Further fields, by name, such as `k`."""

    def with_details(self, **details: Any) -> "Label":
        return self._replace(details=(*self.details, *details.items()))

    @property
    def kind(self) -> str:
        """The condition with its details, as in `mdl3` or `erased-agreement`."""
        suffixes = (
            str(value) if isinstance(value, int) else f"-{quote(str(value), safe='')}"
            for _, value in self.details
        )
        return self.condition + "".join(suffixes)

    @property
    def name(self) -> str:
        """For a file: `layer3_seed1` for a plain probe, or `control_layer3_seed1`."""
        prefix = "" if self.condition == PLAIN else f"{self.kind}_"
        return f"{prefix}{self.site.name}_seed{self.seed}"

    def name_in(self, fold: int | None) -> str:
        """For one fold's file. Folds are numbered from 1."""
        return f"fold{fold}_{self.name}" if fold else self.name


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What a piece of work leaves: a fitted value, or a model's scores."""

    weights: dict[str, Tensor]
    merit: float | None = None
    """How well it did on its validation rows; higher is better. It is 0 if it had none, and None
    if nothing was trained."""
    converged: bool = True
    chosen: dict[str, float] = field(default_factory=dict)
    """The hyperparameters that it ended with."""
    without_part: dict[int, dict[str, Tensor]] = field(default_factory=dict)
    """By each of its partition's `parts`: the weights that the other parts alone would have chosen,
    if those aren't `weights`. They have another penalty, rate or moment to stop. A fine-tuned
    encoder keeps its logits in their place."""
    notices: tuple[str, ...] = ()
    """What a reader of its scores should know."""
    key: str = ""
    """The key of the work that made it. The scheduler fills this in."""


class Checkpoint(Protocol):
    """Where long work keeps its unfinished state. Only rank 0 reads and writes it."""

    @property
    def keeps_steps(self) -> bool:
        """Whether the run keeps a copy of every state."""

    def read(self) -> dict[str, Any] | None:
        """The state that the same work last wrote, if any."""

    def write(self, state: dict[str, Any]) -> None: ...

    def keep(self, step: int) -> None:
        """Keep a copy of the state at this step. Step 0 says that the work starts afresh."""

    def discard(self) -> None: ...


class Workplace(Protocol):
    """What the scheduler offers to running work."""

    @property
    def world(self) -> World: ...

    def needed(self, work: "Work") -> Outcome:
        """The outcome of something that the running work `needs`."""

    def checkpoint(self, together: Sequence["Work"], name: str) -> Checkpoint:
        """For pieces of work that advance together."""


Round = Mapping[Any, Outcome]
"""By its `Work`, each outcome that this process has to contribute."""
Runner = Callable[[Sequence[Any], Workplace], Iterator[Round]]
"""Does many pieces of work of one type, sharing what it can between them. Every process yields the
same number of rounds, and each round is saved before the runner goes on."""


class Work(ABC):
    task: str
    label: Label
    given: Outcome | None = None
    """Its outcome, if that was made elsewhere, as by another run, and so nothing is to be done."""

    @property
    def name(self) -> str:
        """Unique within its task."""
        return self.label.name

    @property
    @abstractmethod
    def key(self) -> str: ...

    @property
    @abstractmethod
    def runner(self) -> Runner:
        """Work with the same runner is given to it in one call."""

    @property
    def needs(self) -> Sequence["Work"]:
        """What must be done first."""
        return ()

    @property
    def shelf(self) -> Literal["probes", "pretraining", "jobs"]:
        """Whether its outcome is a probe that users can load, from target training or from
        pretraining, or only a step on the way to a score."""
        return "jobs"


Outcomes = Mapping[str, Outcome]
"""By their keys."""
