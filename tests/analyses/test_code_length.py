"""The online code on small sets, whose first blocks have a few rows."""

import math

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import probing
from probing.analyses import mdl
from probing.experiment.scheduler import Scheduler
from tests import tiny


def code(vectors, labels, **settings):
    results = probing.fit(vectors, labels, analyses=["mdl"], cuda=-1, **settings)
    return tiny.rows(results, "mdl", "train")


def neurons(count):
    """Nearly all are near 0 for a row, and a few fire. The labels are random."""
    random = np.random.default_rng(0)
    inputs = random.normal(size=(count, 40))
    return np.logaddexp(0, 6 * (inputs - 1)), random.integers(2, size=count)


@pytest.mark.parametrize("settings", [{}, {"classifier": "mass_mean"}])
def test_no_block_costs_much_more_than_the_uniform_code(settings):
    for row in code(*neurons(300), folds=2, seeds=[1, 2, 3], **settings):
        assert all(block["bits"] <= block["n"] + 4.001 for block in row["blocks"])
        assert row["metrics"]["compression"] == pytest.approx(1, abs=0.1)


def test_a_blocks_probe_is_scikit_learns_on_features_scaled_by_the_whole_set(monkeypatch):
    vectors, labels = neurons(220)
    blocks = []
    run = Scheduler.run

    def noting(self, wanted):
        blocks.extend(job.partition for job in run(self, wanted) if job.partition.share)

    monkeypatch.setattr(Scheduler, "run", noting)
    monkeypatch.setattr(mdl, "FRACTIONS", (0.04, 0.1, 0.3, 1))
    (row,) = code(vectors, labels, val=np.arange(220) >= 200, l2=1.0)
    scaled = vectors / vectors[:200].std(axis=0)
    assert len(blocks) == 3
    for partition, block in zip(blocks, row["blocks"], strict=True):
        seen, coded = partition.fit.rows, partition.scored["train"].rows
        probe = LogisticRegression(C=1 / len(seen), tol=1e-8).fit(scaled[seen], labels[seen])
        chances = probe.predict_proba(scaled[coded])[np.arange(len(coded)), labels[coded]]
        expected = -math.log2(15 / 16 * chances.prod() + 1 / 16 / 2.0 ** len(coded))
        assert block["bits"] == pytest.approx(expected, abs=0.02)
