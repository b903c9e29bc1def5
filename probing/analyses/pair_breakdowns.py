"""The bins of a `pairs` task: by length, or by a column such as an experiment's condition."""

import numpy as np

from probing.analyses.breakdowns import EDGES, Bins, by_amount, by_value
from probing.data.fields import values_of
from probing.errors import UserError
from probing.interventions.pairs import PairsTask


def pair_bins(task: PairsTask, split: str) -> dict[str, Bins]:
    """For each of its `breakdowns`. One that the data can't give is refused."""
    return {name: _divide(task, name, split) for name in task.settings.breakdowns}


def _divide(task: PairsTask, name: str, split: str) -> Bins:
    records = list(task.corpus.read(split))
    if name == "length":
        lengths = [len(record.text.split()) for record in records]
        return by_amount(np.array(lengths), EDGES[name])
    if name in EDGES and name not in (records[0].original or ()):
        raise UserError(
            f"{task.name}: pairs have no {name}; set its `breakdowns` to length or to names of "
            "columns"
        )
    return by_value([values_of(record, name, "breakdowns")[0] for record in records])
