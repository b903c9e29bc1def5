"""What a paper should quote beside a score, in the manner of sacreBLEU's signatures.

A signature quotes the keys of the work that its row comes from, so it changes whenever the score
can.
"""

from probing.analyses.measurements import Measurements
from probing.core.job import Predictor
from probing.experiment.assessment import Assessment
from probing.experiment.config import ExperimentConfig
from probing.files.hashing import digest
from probing.version import VERSION


def sign(measurements: Measurements, assessment: Assessment, config: ExperimentConfig) -> None:
    """Give each of the task's rows its `signature`."""
    task = assessment.task
    model = assessment.model
    source = f"model:{model.name}|weights:{model.fingerprint[:8]}|" if model else ""
    if model and not config.encoder.final_norm and model.encoder.is_before_final_norm:
        source += "final_norm:0|"
    if model and model.functions:
        keys = (f"{site.name}-{each.given.key[:8]}" for site, each in model.functions.items())
        source += f"features:{'+'.join(keys)}|"
    data = digest([task.corpus.digest(split) for split in task.splits])
    sample = f"|sample:{task.corpus.max_examples}" if task.corpus.max_examples else ""
    for key, row in measurements.rows.items():
        made_by, signed = measurements.origins[key]
        trained = config.tasks[made_by[0].task if made_by else assessment.owner]
        head = getattr(trained.head, "classifier", trained.kind)
        everything = digest(assessment.scoring_key, [work.key for work in made_by])
        solver = ""
        if made_by and isinstance(made_by[0], Predictor):
            solver = f"|solver:{made_by[0].estimator.name}"
        row["signature"] = (
            f"{source}data:{data[:8]}{sample}"
            f"|probe:{head}-{assessment.paradigm}-{everything[:8]}{solver}"
            f"{task.signed()}{signed}|seed:{row['seed']}|version:{VERSION}"
        )
