"""Rows that are bags of pieces: a probe is fitted on the pieces, and scored on the rows.

All that divides or scores the data sees only the rows, so a row's pieces are never parted. They
are unpacked for an estimator, and its logits are packed again.
"""

from dataclasses import dataclass, field

import numpy as np

from probing.core.aggregation import Aggregation
from probing.core.ragged import Ragged, ranges
from probing.core.splitter import Subset
from probing.core.targets import Targets


@dataclass(frozen=True, eq=False)
class Bags:
    offsets: np.ndarray
    """Row i, which is a whole text, has the pieces from `offsets[i]` up to `offsets[i + 1]`."""
    marks: np.ndarray | None
    """Each piece's class, 0 or 1. With None, it has its row's."""
    aggregation: Aggregation
    positive: int
    """The class whose logits' lead is aggregated."""
    _targets: dict[str, Targets] = field(default_factory=dict, init=False)
    _subsets: dict[tuple[str, str], Subset] = field(default_factory=dict, init=False)

    def sizes(self, rows: np.ndarray) -> np.ndarray:
        return self.offsets[rows + 1] - self.offsets[rows]

    def subset(self, of_rows: Subset) -> Subset:
        """Those rows' pieces."""
        key = of_rows.split, of_rows.key
        if key not in self._subsets:
            pieces = ranges(self.offsets[of_rows.rows], self.sizes(of_rows.rows))
            self._subsets[key] = Subset(of_rows.split, pieces)
        return self._subsets[key]

    def targets(self, of_rows: Targets) -> Targets:
        """A target for each piece of the split. Each row's weigh 1 between them."""
        if of_rows.key not in self._targets:
            sizes = np.diff(self.offsets)
            owners = np.repeat(np.arange(len(sizes)), sizes)
            labels = of_rows.labels.take(owners)
            if self.marks is not None:
                labels = Ragged(self.marks, np.arange(len(owners) + 1))
            self._targets[of_rows.key] = Targets(
                labels,
                of_rows.label_names,
                self.offsets,
                of_rows.copies,
                None if of_rows.groups is None else of_rows.groups[owners],
                is_labelled=of_rows.is_labelled,
                weights=1 / sizes[owners],
            )
        return self._targets[of_rows.key]

    def packed(self, logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """From the logits of those rows' pieces, the rows' own."""
        offsets = np.append(0, np.cumsum(self.sizes(rows)))
        return self.aggregation.of_logits(logits, offsets, self.positive)
