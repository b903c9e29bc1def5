"""What erasure and steering found, in the sentences that a summary leads with."""

from probing.report.behaviour_rows import (
    chance_sentence,
    is_at_chance,
    named_behaviours,
    untouched_row,
)
from probing.report.erasure_charts import erasure_verdict
from probing.report.runs import TaskScores
from probing.report.steering_charts import Steered, steering_verdicts


def edit_findings(task: TaskScores) -> list[str]:
    """Each begins with the task's name."""
    sentences = []
    for run in task.runs:
        erased = named_behaviours(run, "erased")
        steered = named_behaviours(run, "steered")
        for behaviour in dict.fromkeys([*erased, *steered]):
            if behaviour in erased:
                sentences += erasure_verdict(run, behaviour)
            if behaviour in steered:
                sentences += steering_verdicts(Steered(run, behaviour))
            if is_at_chance(untouched_row(run, behaviour)):
                sentences.append(chance_sentence(run, behaviour))
    return [f"{task.name}: {sentence}" for sentence in sentences]
