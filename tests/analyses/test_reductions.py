import math

import numpy as np
import pytest

from probing.analyses import mdl
from probing.analyses.control import control_examples
from probing.encoder.settings import ViewSettings
from probing.probes.settings import SolverSettings
from probing.probes.readings import ProbeSpec
from probing.probes.trial import Sweep
from probing.training.settings import TrainingSettings
from tests import tiny


@pytest.fixture
def task(bert, tmp_path):
    words = np.random.default_rng(0).choice(tiny.WORDS, (1000, 4)).tolist()
    for name, part in ("a", words[:800]), ("b", words[800:]):
        tiny.write_edges(tmp_path / f"{name}.json", [tiny.tagged(each, "AAAB") for each in part])
    return tiny.task_and_probe(bert, tmp_path, "t", "t {kind=edge, train=a.json, val=b.json}")[0]


def test_a_control_gives_each_word_one_label_from_the_tasks_distribution(task):
    def labels(seed):
        pairs = set()
        for split, examples in task.splits.items():
            control = control_examples(examples, task.words(split), task.splits["train"], seed)
            pairs |= set(zip(task.words(split), control.labels.values.tolist(), strict=True))
        assert len(pairs) == len(dict(pairs))
        return dict(pairs)

    assert np.mean(list(labels(1).values())) == pytest.approx(0.25, abs=0.06)
    assert labels(1) == labels(1) != labels(2)


def test_a_block_is_coded_by_a_probe_that_has_seen_just_the_blocks_before_it(task):
    settings = ViewSettings(), TrainingSettings(), SolverSettings()
    sweep = Sweep(task, [ProbeSpec(0, (0,), 7)], *settings, {}, top=2, random_seed=0)
    trials = list(mdl.CodeLength().trials(sweep))
    splits = [trial.splits(7) for trial in trials]
    assert [len(each["train"]) for each in splits] == [1, 2, 3, 6, 13, 26, 50, 100, 200, 400]
    sent = splits[0]["train"].texts.keys.tolist()
    for each in splits:
        assert each["train"].texts.keys.tolist() == sent
        assert each["val"] is task.splits["val"]
        sent += each["next"].texts.keys.tolist()
    assert sorted(sent) == sorted(task.splits["train"].texts.keys.tolist())


def test_bits_under_the_sigmoid_loss(task):
    block = task.splits["val"].take(np.array([0]))  # A, A, A, B
    logits = np.log(np.tile([[3.0, 1 / 3]], (4, 1)))  # sigmoids of 3/4 and 1/4
    one_label = 3 * math.log2(4 / 3) + 2
    schema = {"labels": ["A", "B"], "loss": "sigmoid", "multi_label": False}
    assert mdl.block_bits(logits, block, schema) == pytest.approx(one_label)
    schema["multi_label"] = True
    assert mdl.block_bits(logits, block, schema) == pytest.approx(2 * one_label)
    assert mdl.code_length([3, 1], 7, 10, schema) == {"codelength_bits": 10, "compression": 2}
