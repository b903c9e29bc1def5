"""What a job would have chosen without a part of its choosing rows, against a job that lacks it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import probing
from probing.core.splitter import Subset
from probing.core.world import SOLO
from probing.estimators.linear import rows
from probing.experiment.folder import RunFolder
from probing.experiment.scheduler import Scheduler
from probing.experiment.shelves import FolderShelves, MemoryShelves
from probing.training.checkpoints import Checkpoints

PARTS = np.arange(40) % 5 - 1
"""Four parts, and some rows in none."""
DESCENT = {"lr_grid": [0.003, 0.1], "max_epochs": 10, "batch_size": 100}


class StopError(Exception):
    pass


def plain_jobs(monkeypatch, count=200, width=30, classes=3, **settings):
    """On two layers with a weak signal, so that a few validation rows can turn the choice."""
    random = np.random.default_rng(1)
    vectors = random.normal(size=(count + len(PARTS), 2, width))
    noise = random.normal(size=(len(vectors), classes))
    labels = (vectors[:, 0, :classes] + vectors[:, 1, :classes] + 2 * noise).argmax(1)
    jobs = []

    def note(self, wanted):
        jobs.extend(wanted)
        raise StopError

    with monkeypatch.context() as patch, pytest.raises(StopError):
        patch.setattr(Scheduler, "run", note)
        probing.fit(vectors, labels, val=np.arange(len(labels)) >= count, cuda=-1, **settings)
    return [replace(job, partition=replace(job.partition, parts=PARTS)) for job in jobs]


def outcomes(jobs, shelves=None):
    scheduler = Scheduler(shelves or MemoryShelves(), SOLO)
    scheduler.run(jobs)
    return [scheduler.shelves.load(job) for job in jobs]


def lacking(job, part):
    choose = Subset("val", job.choose.rows[part != PARTS])
    return replace(job, partition=replace(job.partition, choose=choose, parts=None))


def probabilities(job, outcome, weights):
    given = {job.key: replace(outcome, weights=weights)}
    (logits,) = job.estimator.predict([job], given, job.fit)
    return torch.from_numpy(logits).softmax(1).numpy()


@pytest.mark.parametrize(
    ("settings", "held", "tolerance"),
    [
        ({}, None, 0.03),
        ({"classes": 2, "count": 60, "width": 130}, None, 0.03),
        ({"classes": 2, "count": 600, "width": 12}, 100, 0.03),
        ({"count": 400, "l2_grid": [1, 0.1, 0.01, 0.001]}, 100, 0.03),
        (DESCENT, None, 1e-6),
        (
            DESCENT
            | {"classifier": "mlp", "classifier_hid_dim": 8, "metric": "auroc", "classes": 2},
            None,
            1e-6,
        ),
    ],
)
def test_it_is_the_probe_of_a_job_that_lacks_the_part(monkeypatch, settings, held, tolerance):
    if held:
        monkeypatch.setattr(rows, "HELD", held * settings.get("width", 30))
    jobs = plain_jobs(monkeypatch, **settings)
    found = outcomes(jobs)
    assert any(outcome.without_part for outcome in found)
    for part in None, 0, 1, 2, 3:
        alone = outcomes([lacking(job, part) for job in jobs])
        for job, outcome, expected in zip(jobs, found, alone, strict=True):
            assert not expected.without_part
            assert expected.chosen == outcome.chosen or part in outcome.without_part
            ours = probabilities(job, outcome, outcome.without_part.get(part, outcome.weights))
            assert ours == pytest.approx(
                probabilities(job, expected, expected.weights), abs=tolerance
            )


@pytest.mark.parametrize(
    "settings", [{"classifier": "mass_mean"}, {"label_type": "real"}, {"l2": 1}]
)
def test_where_validation_chooses_nothing_it_is_empty(monkeypatch, settings):
    assert not any(each.without_part for each in outcomes(plain_jobs(monkeypatch, **settings)))


@pytest.mark.parametrize("settings", [{}, DESCENT])
def test_it_is_saved_with_the_probe_and_equal_choices_once(monkeypatch, tmp_path, settings):
    jobs = plain_jobs(monkeypatch, **settings)
    stored = outcomes(jobs, FolderShelves(RunFolder(tmp_path)))
    for saved, made in zip(stored, outcomes(jobs), strict=True):
        torch.testing.assert_close(saved.without_part, made.without_part)
        first = [next(iter(weights.values())) for weights in saved.without_part.values()]
        assert len({id(each) for each in first}) == len({id(w) for w in made.without_part.values()})


def test_interrupted_training_remembers_each_parts_best(monkeypatch, tmp_path):
    jobs = plain_jobs(monkeypatch, **DESCENT)
    save = Checkpoints.save

    def interrupt(self, step, *state):
        save(self, step, *state)
        if step >= 16:
            raise StopError

    with monkeypatch.context() as patch, pytest.raises(StopError):
        patch.setattr(Checkpoints, "save", interrupt)
        outcomes(jobs, FolderShelves(RunFolder(tmp_path)))
    resumed = outcomes(jobs, FolderShelves(RunFolder(tmp_path)))
    for outcome, unbroken in zip(resumed, outcomes(jobs), strict=True):
        torch.testing.assert_close(outcome.without_part, unbroken.without_part)
