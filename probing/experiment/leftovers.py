"""Saved scores of tasks that a command doesn't name, which must not outlive what they came from."""

import logging
from collections.abc import Collection

from probing.experiment.signatures import weights_mark
from probing.experiment.workspace import Workspace

logger = logging.getLogger(__name__)


def retire_leftovers(
    space: Workspace, evaluated: Collection[str], trained: Collection[str]
) -> None:
    """Those whose encoder, or whose lender's data, has changed in place are superseded. Those from
    an encoder that was named on purpose stay, with a warning."""
    results, stale = space.folder.load_results(), []
    for name, entry in results.tasks.items():
        if name in evaluated:
            continue
        same_weights = weights_mark(space) in results.rows(name, "val")[0]["signature"]
        lender = entry["settings"].get("use_classifier")
        if not same_weights and entry["model"] != space.encoder_name:
            logger.warning(
                "this run's scores of %s are from %s, and not from %s; its averages mix the two",
                *(name, entry["model"], space.encoder_name),
            )
        elif not same_weights or (
            lender in trained
            and entry.get("trained_from") not in (None, space.target_signature(lender))
        ):
            stale.append(name)
    if stale:
        space.folder.supersede([], stale, space.summary)
