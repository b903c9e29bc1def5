"""`delete_checkpoints_when_done`: weights go once they are scored, and aren't trained again."""

from collections.abc import Iterable, Mapping

from probing.atomic import remove
from probing.experiment.folder import RunFolder
from probing.experiment.sources import Source
from probing.experiment.workspace import Workspace
from probing.hashing import digest


def origin(space: Workspace, name: str, source: Source) -> str | None:
    """A digest of what a task's scores follow from, settings apart. None unless this command trains
    its probes: any others may change while their encoder and their data don't."""
    if not source.is_trained_here:
        return None
    lender = [] if source.owner == name else [space.target_signature(source.owner)]
    splits = [each.digest() for each in space.tasks[name].splits.values()]
    return digest(space.fingerprint, splits, *lender)


def settled_tasks(space: Workspace, sources: Mapping[str, Source]) -> set[str]:
    """Those that need no probes any more, and whose probes no other task needs."""
    entries = space.folder.load_results().tasks

    def is_scored(name: str) -> bool:
        task, entry, now = space.tasks[name], entries.get(name), origin(space, name, sources[name])
        written = (split for split in space.phases.write_preds if split in task.splits)
        return (
            entry is not None
            and now is not None
            and entry.get("origin") == now
            and all(entry["splits"][s]["data"] == task.corpus.digest(s) for s in task.splits)
            and all(space.folder.predictions(name, split).exists() for split in written)
        )

    needed = {source.owner for name, source in sources.items() if not is_scored(name)}
    return {name for name, source in sources.items() if source.owner not in needed}


def delete_weights(folder: RunFolder, tasks: Iterable[str]) -> None:
    for shelf in map(folder.target_shelf, tasks):
        remove(shelf.probes)
        remove(shelf.encoders)
