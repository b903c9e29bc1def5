"""Control tasks (Hewitt and Liang 2019): labels that can only be memorised."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from probing.analyses.base import Analysis
from probing.analyses.measurements import Measurements
from probing.core.job import Job
from probing.core.targets import Targets
from probing.core.work import PLAIN
from probing.errors import UserError

_CONDITION = "control"


class Control(Analysis):
    def check(self) -> None:
        """A control with one class is always right, which would make any probe look unselective."""
        task = self.setup.task
        for seed in self.setup.seeds:
            control = self._targets("train", seed)
            if any(count % len(control) for count in control.label_counts().values()):
                continue
            words = Counter(task.words("train"))
            ((commonest, _),) = words.most_common(1)
            raise UserError(
                f"{task.name}: a control task gives each word a label, and its training targets "
                f"have just {len(words)} distinct words, such as {commonest!r}, which all draw "
                f"one label under seed {seed}; leave control out of this task's `analyses`"
            )

    def jobs(self) -> Iterator[Job]:
        splits = "train", *self.setup.task.scored_splits
        for seed in self.setup.seeds:
            targets = {split: self._targets(split, seed) for split in splits}
            yield from self.setup.jobs(_CONDITION, seeds=[seed], targets=targets)

    def summarize(self, measurements: Measurements) -> dict[str, Any]:
        """Selectivity is the plain probe's score less the control's."""
        metric = self.setup.task.metric
        for (split, label), row in measurements.rows.items():
            if label.condition == _CONDITION:
                real = measurements.rows[split, label._replace(condition=PLAIN)]["metrics"][metric]
                control = row["metrics"][metric]
                row["metrics"]["selectivity"] = None if None in (real, control) else real - control
        return {}

    def _targets(self, split: str, seed: int) -> Targets:
        task = self.setup.task
        return control_targets(task.targets[split], task.words(split), task.targets["train"], seed)


def control_targets(targets: Targets, words: Iterable[str], train: Targets, seed: int) -> Targets:
    """Each word takes the labels of one training target, drawn by a hash of the word and the seed:
    so they follow the task's label distribution, and are the same in every split."""
    hashes = (xxhash.xxh3_64_intdigest(word.encode(errors="replace"), seed) for word in words)
    drawn = (np.fromiter(hashes, np.uint64) % np.uint64(len(train))).astype(np.int64)
    return replace(
        targets,
        labels=train.labels.take(drawn),
        label_names=train.label_names,
        label_values=train.label_values,
    )
