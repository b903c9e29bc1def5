"""Whether a task's saved scores are still the ones that this command would give."""

from collections.abc import Mapping

from probing.analysis.statistics import statistics_path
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


def has_files(space: Workspace, name: str) -> bool:
    """Whether all that evaluation writes beside a task's scores is there."""
    paths = (space.folder.predictions(name, split) for split in space.written_splits(name))
    return all(path.exists() for path in [*paths, statistics_path(space.folder.root, name)])


def settled_tasks(space: Workspace, sources: Mapping[str, Source]) -> set[str]:
    """For a run that deletes its probes: the tasks that are scored, and whose probes no other task
    still needs."""
    entries = space.folder.load_results().tasks

    def is_scored(name: str) -> bool:
        task, entry, now = space.tasks[name], entries.get(name), origin(space, name, sources[name])
        return (
            entry is not None
            and now is not None
            and entry.get("origin") == now
            and all(entry["splits"][s]["data"] == task.corpus.digest(s) for s in task.splits)
            and has_files(space, name)
        )

    needed = {source.owner for name, source in sources.items() if not is_scored(name)}
    return {name for name, source in sources.items() if source.owner not in needed}


def is_evaluated(space: Workspace, name: str, source: Source, inputs: str) -> bool:
    results = space.folder.load_results()
    if (entry := results.tasks.get(name)) is None:
        return False
    if entry["inputs"] != inputs:
        space.folder.supersede([], [name], space.summary)
        return False
    if (now := origin(space, name, source)) and entry.get("origin") != now:
        entry["origin"] = now  # the same probes, now known to be this run's
        results.save(space.folder.results)
    return has_files(space, name)
