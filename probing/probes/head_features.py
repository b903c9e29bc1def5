"""`Features` that can also feed a head, which may learn how to pool a target's pieces itself."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from probing.core.features import Features
from probing.core.site import Site
from probing.core.targets import Targets
from probing.encoder.view import Scales
from probing.training.feeds import Feed

Need = tuple[Features, Sequence[Site], np.ndarray]
"""Features, and the sites and rows that will be read of them."""


class HeadFeed(Feed):
    @abstractmethod
    def scales(self) -> Scales:
        """What standardises the vectors that the head reads, from a sample of the texts."""


class HeadFeatures(Features):
    @property
    @abstractmethod
    def encoder(self) -> Any:
        """The `Encoder` that the vectors come from, or None if the user gave them."""

    @property
    def fingerprint(self) -> str | None:
        """The encoder's, if it is known already."""
        return None

    @abstractmethod
    def feed(self, sites: Sequence[Site], targets: Targets, rows: np.ndarray) -> HeadFeed:
        """Batches of those rows. `targets` are the whole split's, perhaps with other labels."""

    @classmethod
    def prepare(cls, needs: Iterable[Need]) -> None:
        """Hear all that will be read of features of this class, before any is."""
