"""Whole runs on data whose labels are its files or its columns."""

import json

import pandas as pd
import pytest

import probing
from probing import UserError
from tests import tiny

WORDS = tiny.WORDS[2:26]
FIRST = [f"{tiny.WORDS[0]} {word} {word}" for word in WORDS]
SECOND = [f"{tiny.WORDS[1]} {word} {word}" for word in WORDS]


@pytest.fixture
def keys(bert, tmp_path):
    return {"model": bert, "project_dir": tmp_path / "runs", "layers": [1], "pool_type": "mean"}


def predictions(results, split):
    (path,) = results.folder.rglob(f"*{split}*.json*")
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_file_or_a_frame_for_each_class_runs_as_one_labelled_table_does(keys, tmp_path):
    (tmp_path / "my texts").mkdir()
    (tmp_path / "my texts" / "a.txt").write_text("\n".join(FIRST))
    classes = {"b.2": pd.DataFrame({"text": SECOND}), "a": tmp_path / "my texts" / "a.txt"}
    table = pd.DataFrame({"text": FIRST + SECOND, "label": ["a"] * 24 + ["b.2"] * 24})
    by_file, by_label = (
        probing.run(tasks={"t": {"kind": "sentence", "train": train}}, write_preds="val", **keys)
        for train in (classes, table)
    )
    assert predictions(by_file, "val") == predictions(by_label, "val")
    shared = (by_file.folder / "results.json").read_text()
    assert "a.txt" in shared and "my texts" not in shared and str(tmp_path) not in shared
    probe = probing.load_probe(by_file.folder, "t")
    assert probe.labels == ["a", "b.2"]
    assert (probe.score(FIRST) == by_label.probe().score(FIRST)).all()
    assert probing.run(by_file.folder / "params.conf").best() == by_file.best()


def test_the_texts_of_a_row_share_a_group_under_folds(keys):
    frame = pd.DataFrame({"p": FIRST, "q": SECOND, "topic": ["x", "y", "z"] * 8})
    task = {"kind": "sentence", "train": frame, "text_column": {"a": "p", "b": "q"}, "folds": 3}
    results = probing.run(tasks={"t": task}, breakdowns=["topic"], write_preds="val", **keys)
    written = [(row["p"], row["label"]) for row in predictions(results, "val")]
    assert written == [(text, label) for text in FIRST for label in "ab"]
    vectors = probing.get_vectors("t", config=results.folder / "params.conf")
    assert vectors.rows.tolist() == [row for row in range(24) for _ in "ab"]
    assert (vectors.groups[::2] == vectors.groups[1::2]).all() and len(set(vectors.groups)) == 24


def test_a_dict_of_columns_is_not_taken_for_classes(keys):
    with pytest.raises(UserError, match=r"t\.train is a dict of columns"):
        probing.run(tasks={"t": {"kind": "sentence", "train": {"text": FIRST}}}, **keys)
