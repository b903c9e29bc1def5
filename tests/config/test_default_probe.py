"""Which classifier and solver a task gets when the user doesn't say."""

import pytest

from probing.config.build import load_config

OWN_TASKS = (
    "input_module=m, s { kind = sentence, train = a.csv }, e { kind = edge, train = a.json }"
)


def probe_of(task, overrides="", file="base.conf"):
    config = load_config([file], [OWN_TASKS, f"target_tasks={task}", overrides]).tasks[task]
    return config.head.classifier, config.sweep.solver


@pytest.mark.parametrize("task", ["s", "e", "ewt-upos", "se-probing-tree-depth"])
def test_a_probe_is_linear_and_solved_exactly(task):
    assert probe_of(task) == ("log_reg", "exact")


@pytest.mark.parametrize(
    ("task", "file"),
    [
        ("edges-spr2", "base.conf"),
        ("s", "defaults.conf"),
        ("se-probing-tree-depth", "defaults.conf"),
        ("e", "base_edgeprobing.conf"),
        ("edges-spr2", "tenney2019.conf"),
    ],
)
def test_jiants_and_the_papers_probes_are_mlps(task, file):
    assert probe_of(task, file=file) == ("mlp", "sgd")


@pytest.mark.parametrize(
    ("overrides", "solver"),
    [
        ("batch_size=64", "exact"),
        ("batch_size=8, max_epochs=2, patience=1, dropout=0.1", "exact"),
        ("lr=none, lr_grid=[]", "exact"),
        ("pretraining.lr=0.1", "exact"),
        ("lr=0.1", "sgd"),
        ("s.lr_grid=[0.1, 0.01]", "sgd"),
        ("optimizer=adamw", "sgd"),
    ],
)
def test_only_a_rate_or_an_optimizer_asks_for_gradient_descent(overrides, solver):
    assert probe_of("s", f"classifier=log_reg, {overrides}") == ("log_reg", solver)
