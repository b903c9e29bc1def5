"""A task may be named as a setting is, so that a new setting breaks no stored run."""

import pytest

import probing
from probing.config.build import load_config
from tests.decoders import statements


def test_tasks_with_the_names_of_settings_run_and_load(linear):
    names = ["window", "ask", "overlap", "positions"]
    tasks = {
        name: {"kind": "sentence", "train": statements(40), "val": statements(10, seed=2)}
        for name in names
    }
    results = probing.run(**linear, tasks=tasks | {"plain": tasks["ask"]}, layers=[1])
    texts = [row["text"] for row in statements(4, seed=1)]
    expected = probing.load_probe(results.folder, "plain").predict_proba(texts)
    for name in names:
        found = probing.load_probe(results.folder, name).predict_proba(texts)
        assert found == pytest.approx(expected, abs=1e-4)


def test_a_global_value_is_not_dropped_for_a_task_of_its_name():
    with pytest.raises(probing.UserError, match="window"):
        load_config(
            [], ["window = 3, target_tasks = window, window { kind = sentence, train = a }"]
        )
