import math

import numpy as np
import pytest

from probing.analyses import mdl
from probing.analyses.control import control_targets
from probing.core.splitter import Splitter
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
        for split, targets in task.targets.items():
            control = control_targets(targets, task.words(split), task.targets["train"], seed)
            pairs |= set(zip(task.words(split), control.labels.values.tolist(), strict=True))
        assert len(pairs) == len(dict(pairs))
        return dict(pairs)

    assert np.mean(list(labels(1).values())) == pytest.approx(0.25, abs=0.06)
    assert labels(1) == labels(1) != labels(2)


def test_a_block_is_coded_by_a_probe_that_has_seen_just_the_blocks_before_it(task):
    blocks = Splitter("t", task.targets).online_blocks(7, mdl.FRACTIONS)
    sentences = [1, 2, 3, 6, 13, 26, 50, 100, 200, 400]  # each with four targets
    assert [len(block.fit.rows) for block in blocks] == [4 * count for count in sentences]
    sent = blocks[0].fit.rows.tolist()
    for block in blocks:
        coded = block.scored["train"]
        assert (block.fit.split, coded.split, block.choose.split) == ("train", "train", "val")
        assert block.fit.rows.tolist() == sent
        assert len(set(block.fit.rows // 4)) == len(sent) / 4
        assert block.choose.rows.tolist() == list(range(4 * 200))
        sent += coded.rows.tolist()
    assert sorted(sent) == list(range(4 * 800))


def test_bits_under_the_sigmoid_loss(task):
    block = task.targets["val"].take(np.arange(4))  # A, A, A, B
    logits = np.log(np.tile([[3.0, 1 / 3]], (4, 1)))  # sigmoids of 3/4 and 1/4
    one_label = 3 * math.log2(4 / 3) + 2
    schema = {"labels": ["A", "B"], "loss": "sigmoid", "multi_label": False}
    assert mdl.target_bits(logits, block, schema).sum() == pytest.approx(one_label)
    schema["multi_label"] = True
    assert mdl.target_bits(logits, block, schema).sum() == pytest.approx(2 * one_label)
    assert mdl.code_length([3, 1], 7, 10, schema) == {"codelength_bits": 10, "compression": 2}
