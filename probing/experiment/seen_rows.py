"""The rows that made a task's probes, kept so that a later command can't score their relatives.

Only digests of the texts and of the groups' names are kept.
"""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch

from probing.core.kin import Kin
from probing.core.splitter import Splitter
from probing.errors import UserError
from probing.experiment.assessment import Assessment
from probing.experiment.planning import Planner
from probing.files import archive
from probing.probes.saved import SavedProbe

_CONTENT = "rows"


@dataclass(frozen=True)
class SeenRows:
    trained_on: str
    """As the probes record it."""
    fitted: Kin
    choosing: Kin

    @classmethod
    def of(cls, splitter: Splitter, trained_on: str) -> "SeenRows":
        fitted = splitter.targets["train"].kin.take(splitter.training.rows)
        choosing = splitter.targets["val"].kin.take(splitter.choosing.rows)
        return cls(trained_on, _distinct(fitted), _distinct(choosing))

    def save(self, path: Path) -> None:
        kins = [
            [torch.tensor(kin.copies), torch.tensor(kin.groups), kin.by_groups_alone]
            for kin in (self.fitted, self.choosing)
        ]
        archive.save(path, _CONTENT, {"trained_on": self.trained_on, "kins": kins})

    @classmethod
    def load(cls, path: Path, trained_on: str) -> "SeenRows | None":
        """None if the probes' run kept no such record."""
        if not path.exists() or (state := archive.load(path, _CONTENT))["trained_on"] != trained_on:
            return None
        fitted, choosing = (
            Kin(copies.numpy(), groups.numpy(), divides)
            for copies, groups, divides in state["kins"]
        )
        return cls(trained_on, fitted, choosing)


def record_seen_rows(planner: Planner) -> None:
    """For each task that this command trains."""
    for name in planner.config.trained_targets:
        if planner.tasks[name].targets:
            seen = SeenRows.of(planner.splitters[name], planner.trained_on(name))
            seen.save(planner.config.folder.seen_rows(name))


def refuse_seen_rows(assessment: Assessment, planner: Planner, planned: Collection[str]) -> None:
    """For a task whose probes were loaded, and which `planned` has with the command's others."""
    name = assessment.name
    owner = assessment.owner
    origin = planner.origins[name]
    task = assessment.task
    if not (origin.is_target and task.targets and assessment.config.sweep.overlap == "drop"):
        return
    trained_on = cast(SavedProbe, assessment.probes[0].given).trained_on
    if owner in planned and planner.trained_on(owner) == trained_on:
        return  # Their splitter knew of these very rows.
    seen = SeenRows.load(origin.folder.seen_rows(owner), trained_on)
    if seen is None and owner in planned and planner.has_own_probes(owner):
        # Their run kept no record, so all that the config names may have made them.
        everything = planner.tasks[owner].targets
        seen = SeenRows(trained_on, everything["train"].kin, everything["val"].kin)
    if seen is None:
        return
    for split in task.scored_splits:
        # A task's own validation set may be the one that chose, which its scores allow for.
        is_own_val = split == "val" and owner == name
        made_them = [seen.fitted] if is_own_val else [seen.fitted, seen.choosing]
        rows = task.targets[split].kin
        if count := int(rows.is_related_to(made_them).sum()):
            raise UserError(
                f"{name}: {count:,} of the {len(rows):,} rows of {split} are copies of rows that "
                f"made the saved probes of {owner}, or are in their groups. Train {owner} in the "
                "command that scores them, which leaves those out; with overlap = keep they are "
                "scored as they are"
            )


def _distinct(kin: Kin) -> Kin:
    """A text's rows mostly have the same keys."""
    is_new = np.ones(len(kin), bool)
    is_new[1:] = (np.diff(kin.copies) != 0) | (np.diff(kin.groups) != 0)
    return kin.take(is_new)
