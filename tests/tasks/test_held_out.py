"""Held-out splits that can't give an honest score, or that change under a run."""

import numpy as np
import pytest

from probing import UserError
from probing.core.splitter import Splitter
from probing.data.opening import open_corpus
from probing.data.settings import DataSettings
from probing.devices.placement import Placement
from probing.hocon.parse import dump
from probing.tasks.sentence import SentenceTask
from probing.training.feeds import TokenFeed
from probing.training.settings import TrainingSettings
from tests import texts, tiny


def write(path, kind, labels, first=0):
    """A text for each label; texts from different `first` numbers differ."""
    words = [[f"w{i % 300}", f"w{i // 300}"] for i in range(first, first + len(labels))]
    records = [
        tiny.tagged(each, [label]) if kind == "edge" else {"text": " ".join(each), "label": label}
        for each, label in zip(words, labels, strict=True)
    ]
    return str(tiny.write_edges(path, records))


def block(folder, kind, **labels):
    places = enumerate(labels.items())
    files = {s: write(folder / f"{s}.jsonl", kind, each, 1000 * i) for i, (s, each) in places}
    return {"kind": kind, **files}


@pytest.fixture
def build(bert, data_dir):
    return lambda task: tiny.task_and_probe(bert, data_dir, "t", dump({"t": task}))[0]


@pytest.mark.parametrize("kind", ["sentence", "edge"])
@pytest.mark.parametrize(
    ("label_type", "known", "test", "is_hidden"),
    [
        ("class", [0, 1], [-1, -1], True),
        ("class", ["a", "b"], ["?", "?"], True),
        ("class", [-1, 1], [-1, -1], False),
        ("class", [0, 1], [-1, 1], False),
        ("real", [0.5, 4], [-1.0, -1.0], True),
        ("real", [-1, 0.5], [-1, -1], False),
        ("real", [0.5, 4], [2.5], False),
    ],
)
def test_a_test_set_of_placeholders_is_unlabelled(
    build, tmp_path, kind, label_type, known, test, is_hidden
):
    task = build(
        block(tmp_path, kind, train=known, val=known, test=test) | {"label_type": label_type}
    )
    assert task.scored_splits == (["val"] if is_hidden else ["val", "test"])
    if is_hidden:
        assert ["counts as unlabelled" in notice for notice in task.notices] == [True]


@pytest.mark.parametrize(("kind", "label_type"), [("edge", "class"), ("sentence", "real")])
def test_hidden_labels_get_predictions_and_no_score(run, tmp_path, kind, label_type):
    task = block(tmp_path, kind, train=[0, 1] * 4, val=[0, 1], test=[-1] * 3)
    results = run(tasks={"t": task}, label_type=label_type, write_preds="test", max_epochs=1)
    assert [row["split"] for row in results.results] == ["val"]
    assert (results.folder / "t_test.json").read_text().count('"preds"') == 3


def test_blank_references_are_not_scored(bert, data_dir, tmp_path):
    (tmp_path / "blank").write_text("\n" * 4 * texts.SIZES["test"])
    task = texts.TRANSLATION | {"test": ["texts/test.src", str(tmp_path / "blank")]}
    settings = dump(texts.NEW_TRANSFORMER | {"tokenizer": "MODEL", "t": task})
    built = tiny.task_and_probe(bert, data_dir, "t", settings)[0]
    assert built.scored_splits == ["val"]
    assert "t: the test set's translations are all blank, so it is not scored" in built.notices


@pytest.mark.parametrize("kind", ["sentence", "edge"])
def test_a_label_that_a_split_lacks_is_named(build, tmp_path, kind):
    task = build(block(tmp_path, kind, train="aabc", val="aa", test="ab"))
    val, test = task.notices
    assert "every target in val has the label 'a' and none has the labels 'b', 'c'" in val
    assert "no target in test has the label 'c'" in test
    assert not build(block(tmp_path, kind, train="aabc", val="cab")).notices


@pytest.mark.parametrize("kind", ["sentence", "edge"])
def test_one_text_in_both_held_out_splits_chooses_nothing(build, tmp_path, kind):
    task = block(tmp_path, kind, train="ab", val="ab")
    task["test"] = write(tmp_path / "test.jsonl", kind, "ba" * 100, first=1001)
    assert Splitter("t", build(task).targets).choosing.rows.tolist() == [0]


@pytest.mark.parametrize("task", [texts.QA, texts.TRANSLATION], ids=lambda t: t["kind"])
def test_every_kind_refuses_a_test_set_that_is_another_split(bert, data_dir, tmp_path, task):
    model = {}
    if task is texts.TRANSLATION:
        model = texts.NEW_TRANSFORMER | {"tokenizer": "MODEL"}
        # The shared files' splits have sentences in common, which would be refused first.
        for split, first in ("train", 0), ("val", 10):
            paths = [tmp_path / f"{split}.{side}" for side in ("src", "tgt")]
            for path in paths:
                path.write_text("".join(f"w{n} w{n + 1}\n" for n in range(first, first + 8)))
            task = task | {split: paths}
    for other in "train", "val":
        settings = dump(model | {"t": task | {"test": task[other]}})
        targets = tiny.task_and_probe(bert, data_dir, "t", settings)[0].targets
        with pytest.raises(UserError, match=f"rows of {other} are copies of scored rows"):
            Splitter("t", targets).partitions(0)


@pytest.mark.parametrize("cycle", ["ab", "abcd", "a" * 1000 + "b" * 1000], ids=len)
def test_no_order_of_the_file_defeats_the_sample(build, tmp_path, cycle):
    labels = list(cycle * (2000 // len(cycle)))
    task = build(block(tmp_path, "sentence", train="abcd", val=labels))
    feed = TokenFeed(task, task.splits["val"], Placement())

    def sample(limit):
        return np.sort(np.concatenate(feed.scoring_batches(TrainingSettings(), limit))).tolist()

    rows = sample(500)
    assert len(set(rows)) == 500 and rows == sample(500)
    share = np.mean([labels[row] == "a" for row in rows])
    assert share == pytest.approx(labels.count("a") / 2000, abs=0.06)
    assert sample(2000) == sample(-1) == list(range(2000))


@pytest.mark.parametrize("edited", ["bbaa", "a", "ababab"])
def test_a_file_edited_during_training_is_refused(run, tmp_path, monkeypatch, edited):
    task = block(tmp_path, "sentence", train="abab", val="abab")
    build_head = SentenceTask.build_head

    def edit_and_build(*given):
        write(tmp_path / "val.jsonl", "sentence", edited)
        return build_head(*given)

    monkeypatch.setattr(SentenceTask, "build_head", edit_and_build)
    with pytest.raises(UserError, match=r"val\.jsonl has changed since this run first read it"):
        run(tasks={"t": task}, write_preds="val", max_epochs=1)
    assert not [*tmp_path.rglob("t_val.json"), *tmp_path.rglob("results.json")]


def test_a_digest_is_of_the_bytes_that_were_read(tmp_path):
    def corpus():
        return open_corpus("t", "sentence", DataSettings(val="a.jsonl"), tmp_path)

    write(tmp_path / "a.jsonl", "sentence", "ab")
    before, early, midway = corpus().digest("val"), corpus(), corpus().read("val")
    list(early.read("val"))
    next(midway)
    write(tmp_path / "a.jsonl", "sentence", "ba")
    assert early.digest("val") == before != corpus().digest("val")
    with pytest.raises(UserError, match="has changed"):
        list(midway)


def test_a_test_set_alone_is_a_corpus_and_takes_a_lenders_labels(build, bert, tmp_path):
    lender = build(block(tmp_path, "sentence", train="abc", val="abc"))
    for labels, scored in ("cb", ["test"]), ([-1, -1], []):
        settings = DataSettings(test=write(tmp_path / "test.jsonl", "sentence", labels))
        corpus = open_corpus("u", "sentence", settings, tmp_path)
        task = SentenceTask("u", corpus, lender.settings, tiny.load(bert), lender.schema)
        assert (corpus.splits, corpus.notices) == (("test",), ())
        assert (task.labels, task.scored_splits) == (["a", "b", "c"], scored)
