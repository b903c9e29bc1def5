"""Every scenario on the simulated GPU, and on a real one where there is one."""

import json
import subprocess
import sys

import pytest

from tests import tiny
from tests.devices import scenarios
from tests.processes import ROOT


@pytest.fixture(scope="module")
def outcomes():
    command = [sys.executable, "-m", "tests.devices.scenarios"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    lines = (line for line in done.stdout.splitlines() if line.startswith("{"))
    return {key: value for line in lines for key, value in json.loads(line).items()}


@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_on_the_simulated_gpu(outcomes, name):
    assert outcomes[name] is None, outcomes[name]


def test_a_batch_left_on_the_host_is_caught(outcomes):
    assert "device" in outcomes["unmoved"].splitlines()[-1]


def test_an_encoding_batch_waits_twice_at_most(outcomes):
    counts, weights = outcomes["counts"], len([*tiny.model().parameters(), *tiny.model().buffers()])
    batches = counts["_on_device"]["calls"]
    assert batches > 20
    assert counts["prepare"]["syncs"] - weights <= 2 * batches


def test_nothing_waits_within_a_trees_batch_or_a_rising_batch(outcomes):
    assert len(outcomes["trees"]["waits"]) > 3
    assert not any(outcomes["trees"]["waits"])
    assert outcomes["trees"]["rising"] == 0


def test_a_copy_overlaps_the_next_batch_where_one_batch_overfills_a_chunk(outcomes):
    sweep = outcomes["overlap"]
    assert sweep["batches"] == sweep["chunks"] > 5
    assert sweep["overlapped"] == [True] * (sweep["chunks"] - 1)


def test_fitting_sends_each_vector_once_at_most(outcomes):
    counts = outcomes["counts"]
    fitting = counts["run"]["h2d_bytes"] - counts["prepare"]["h2d_bytes"]
    assert fitting < 1.25 * counts["stored"]  # with the labels and the indices


@pytest.mark.gpu
@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_on_a_real_gpu(name, tmp_path):
    scenarios.check(name, tmp_path, scenarios.prepare(tmp_path), tmp_path)
