"""A run on given vectors that writes nothing: the same jobs and rows, with no folder."""

import logging
from collections.abc import Mapping

from probing.data.corpus import Corpus
from probing.data.notices import log_notices
from probing.devices.placement import placed
from probing.experiment.building import build_tasks
from probing.experiment.config import ExperimentConfig
from probing.experiment.evaluate import evaluate
from probing.experiment.planning import Planner
from probing.experiment.saved_weights import ProbeOrigin
from probing.experiment.scheduler import Scheduler
from probing.experiment.shelves import MemoryShelves
from probing.results.file import Results
from probing.training.log import TrainingLog

logger = logging.getLogger(__name__)


def run_in_memory(config: ExperimentConfig, corpora: Mapping[str, Corpus]) -> Results:
    """Train and score the target tasks. The results hold their probes and their statistics."""
    log_notices(config.notices)
    for remark in config.remarks:
        logger.info("%s", remark)
    folder = config.folder  # It is only named, and never looked at.
    results = Results(config.paths.run_name, {**config.identity.run})
    with placed(config.devices) as placement:
        tasks = build_tasks(config, corpora, None, {})
        origins = {
            name: ProbeOrigin(name, folder, folder.target_files(name), True) for name in tasks
        }
        planner = Planner(config, tasks, origins, placement, None, TrainingLog(None, False))
        assessments = planner.assessments()
        for assessment in assessments.values():
            assessment.check()
        scheduler = Scheduler(MemoryShelves(), placement.world)
        scheduler.run(work for assessment in assessments.values() for work in assessment.work)
        for name, assessment in assessments.items():
            outcomes = scheduler.outcomes(assessment.work)
            evaluation = evaluate(assessment, planner, outcomes)
            results.put(name, evaluation.entry, evaluation.measurements.rows.values(), list(tasks))
            results.held.statistics[name] = evaluation.measurements.statistics()
            results.held.probes[name] = {
                each.name: outcomes[each.key] for each in assessment.probes
            }
    return results.as_if_saved()
