"""A run on a sample: it equals a run on just those rows, and is never taken for the full run."""

import json

import numpy as np
import pytest

import probing
from probing import UserError
from probing.config.build import load_config
from probing.encoder.pieces import PieceEncoder
from probing.report.content import content_of
from tests.tiny import WORDS


def reviews(start, count):
    return [
        {"id": n, "text": f"{WORDS[n % 7]} {WORDS[n // 7 % 20]} {WORDS[n // 140]}", "label": n % 2}
        for n in range(start, start + count)
    ]


def predictions(results, task, split):
    lines = (results.folder / f"{task}_{split}.json").read_text().splitlines()
    return list(map(json.loads, lines))


def test_a_sampled_run_is_a_run_on_those_rows_and_says_so(linear, monkeypatch):
    tokenized = set()
    encode = PieceEncoder.encode_texts

    def noting(self, firsts, *arguments, **keywords):
        tokenized.update(firsts)
        return encode(self, firsts, *arguments, **keywords)

    monkeypatch.setattr(PieceEncoder, "encode_texts", noting)
    splits = {"train": reviews(0, 200), "val": reviews(200, 100)}
    settings = linear | {"layers": [1], "write_preds": list(splits)}
    sampled = probing.run(tasks={"t": {"kind": "sentence", **splits}}, max_examples=20, **settings)
    kept = {split: predictions(sampled, "t", split) for split in splits}
    rows = {split: [splits[split][line["row"]] for line in kept[split]] for split in splits}
    for split in splits:
        assert [row["id"] for row in rows[split]] == [line["id"] for line in kept[split]]
        assert len(rows[split]) == 20
    offered = {row["text"] for split in splits.values() for row in split}
    assert tokenized & offered == {row["text"] for split in rows.values() for row in split}

    alone = probing.run(tasks={"t": {"kind": "sentence", **rows}}, **settings)
    expected = [line["preds"] for line in predictions(alone, "t", "val")]
    assert [line["preds"] for line in kept["val"]] == expected

    for results, is_sample in (sampled, True), (alone, False):
        report = (results.folder / "report.html").read_text()
        assert ("_sample_" in results.run) == is_sample
        assert ("max_examples = 20" in str(results).splitlines()[0]) == is_sample
        assert ("only a seeded sample of each split is used" in report) == is_sample
        assert ("max_examples = 20" in content_of([results]).tables[0].basis) == is_sample
        assert ("|sample:20|" in results.results[0]["signature"]) == is_sample
        assert ("t_max_examples: 20" in results.summary_line()) == is_sample


def test_two_models_vectors_get_one_sample_which_shares_no_folder_with_a_full_run(tmp_path):
    generator = np.random.default_rng(0)
    labels = generator.choice(["no", "yes"], 120)
    groups = np.arange(120) // 4
    one, other = generator.normal(size=(2, 120, 3))
    np.savez(tmp_path / "a.npz", labels=labels, groups=groups, **{"0": one})
    saved = {"project_dir": tmp_path, "data_dir": tmp_path, "run_name": "mine", "folds": 2}
    saved["tasks"] = {"t": {"kind": "vectors", "train": "a.npz"}}
    sampled = probing.run(max_examples=42, write_preds="val", **saved)
    rows = [line["row"] for line in predictions(sampled, "t", "val")]
    assert np.unique(groups[rows], return_counts=True)[1].tolist() == [4] * 10

    in_memory = probing.fit(other, labels, groups, folds=2, max_examples=42)
    alone = probing.fit(other[rows], labels[rows], groups[rows], folds=2)
    assert in_memory.best() == alone.best()

    before = (sampled.folder / "results.json").read_bytes()
    with pytest.raises(UserError, match=r"t\.max_examples was 42 and is now null"):
        probing.run(**saved)
    assert (sampled.folder / "results.json").read_bytes() == before


def test_a_label_that_the_sample_lacks_may_still_be_named():
    labels = [f"class {n % 30}" for n in range(90)]
    vectors = np.random.default_rng(0).normal(size=(90, 3))
    results = probing.fit(vectors, labels, folds=2, max_examples=20, exclude_labels=labels[:29])
    assert len(results.tasks["vectors"]["labels"]) <= 20
    assert results.tasks["vectors"]["metric"] == "micro_f1"


def test_a_doubtful_label_is_refused_although_the_sample_lacks_it(linear):
    val = reviews(200, 100)
    val[57]["label"] = "N/A"
    tasks = {"t": {"kind": "sentence", "train": reviews(0, 20), "val": val}}
    with pytest.raises(UserError, match=r"t\.val, row 57: the label 'N/A'"):
        probing.run(tasks=tasks, max_examples=4, **linear)


def test_a_global_value_reaches_behaviours_and_a_block_has_its_own():
    blocks = """
        t { kind = sentence, train = a.csv, analyses = [erasure], behaviours = [p] }
        u { kind = sentence, train = a.csv, max_examples = none }
        p { kind = pairs, val = b.csv }"""
    config = load_config([], [f"max_examples = 9, target_tasks = [t, u] {blocks}"])
    limits = {name: task.data.max_examples for name, task in config.tasks.items()}
    assert limits == {"t": 9, "u": None, "p": 9}
