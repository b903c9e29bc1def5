"""The table of paired tests between runs."""

import logging
from collections.abc import Sequence

from probing.analysis.statistics import statistics_path
from probing.comparison import paired_test
from probing.errors import UserError
from probing.report.scores import SPLITS, TaskScores
from probing.report.table import Cell, Table, columns_of
from probing.results import Results

logger = logging.getLogger(__name__)


def differences(runs: Sequence[Results], tasks: Sequence[TaskScores]) -> Table:
    """Each later run against the first that has the task, where both folders have statistics."""
    records: list[dict[str, Cell]] = []
    for task in tasks:
        split = task.common_split("probe")
        kept = [
            each
            for each in task.runs
            if statistics_path(runs[each.position].folder, each.task).exists()
        ]
        for other in kept[1:]:
            sides = [(runs[each.position], each.best_layer) for each in (kept[0], other)]
            try:
                test = paired_test(other.task, split, *sides)
            except UserError as error:
                logger.warning("%s", error)
                continue
            if test:
                records.append(
                    {"task": task.name, "run": other.run, "minus": kept[0].run}
                    | {"split": SPLITS[split], "difference": test.difference}
                    | {"95% interval": test.interval, "p": test.p}
                )
    note = "A paired bootstrap over sentences, of the first seeds at each run's best layer."
    return Table("differences", "Differences between runs", note, columns_of(records))
