import gzip
import os
import shutil
import tracemalloc

import pytest
from pydantic import ValidationError

from probing.data.opening import open_corpus
from probing.data.settings import DataSettings
from probing.errors import UserError
from tests.data.examples import CONLLU, EXAMPLES, json_lines


def corpus(folder, kind="edge", **settings):
    return open_corpus("mine", kind, DataSettings(**settings), folder)


def write_table(path, texts):
    path.write_text("text\tlabel\n" + "".join(f"{t}\t{i % 2}\n" for i, t in enumerate(texts)))


def texts(opened, split):
    return [record.text for record in opened.read(split)]


def test_globs_lists_alternatives_and_gzip(tmp_path):
    for name in "abc":
        write_table(tmp_path / f"{name}.tsv", [name])
    for name in "ab":
        packed = gzip.compress((tmp_path / f"{name}.tsv").read_bytes())
        (tmp_path / f"{name}.tsv.gz").write_bytes(packed)
    (tmp_path / "b.tsv").unlink()
    opened = corpus(tmp_path, "sentence", train="*.tsv", val="c.tsv, b.tsv", test="x.tsv | a.tsv")
    assert [texts(opened, split) for split in opened.splits] == [["a", "b", "c"], ["c", "b"], ["a"]]


def test_missing_validation_set_is_a_seeded_share_with_no_text_on_both_sides(tmp_path):
    sentences = [f"sentence {i % 150}" for i in range(300)]
    write_table(tmp_path / "all.tsv", sentences)
    opened = corpus(tmp_path, "sentence", file="all.tsv")
    train, val = texts(opened, "train"), texts(opened, "val")
    assert opened.splits == ("train", "val")
    assert "a seeded 10% of the training set" in opened.notices[0]
    # A tenth of each class is 15 rows, which takes 8 texts with their copies.
    assert sorted(int(text.split()[1]) % 2 for text in val) == [0] * 16 + [1] * 16
    assert sorted(train + val) == sorted(sentences)
    assert not set(train) & set(val)
    assert texts(corpus(tmp_path, "sentence", train="all.tsv"), "val") == val
    assert opened.digest("train") != opened.digest("val")


def test_one_sentence_cannot_be_divided(tmp_path):
    write_table(tmp_path / "a.tsv", ["alone"])
    with pytest.raises(UserError, match=r"a\.tsv: too little data to hold out"):
        texts(corpus(tmp_path, "sentence", train="a.tsv"), "val")


def test_senteval_file_has_the_splits_that_it_has_rows_for(tmp_path):
    (tmp_path / "a.txt").write_text("tr\tO\ta\ntr\tI\tb\nva\tO\tc\n")
    opened = corpus(tmp_path, "sentence", file="a.txt")
    assert {split: texts(opened, split) for split in opened.splits} == {
        "train": ["a", "b"],
        "val": ["c"],
    }
    assert opened.digest("train") != opened.digest("val")


def test_digest_follows_content_and_settings_but_not_paths_or_times(tmp_path):
    def digest(name, annotation="upos"):
        return corpus(tmp_path, val=name, annotation=annotation).digest("val")

    path = tmp_path / "a.conllu"
    path.write_text(CONLLU, encoding="utf-8")
    shutil.copyfile(path, tmp_path / "b.conllu")
    before, status = digest("a.conllu"), path.stat()
    assert digest("b.conllu") == before != digest("a.conllu", "xpos")
    path.write_text(CONLLU.replace("Owls", "Cats"), encoding="utf-8")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert digest("a.conllu") != before


def test_declared_labels(tmp_path):
    (tmp_path / "a.json").write_text(EXAMPLES["edge-json"].text, encoding="utf-8")
    assert corpus(tmp_path, val="a.json").declared_labels is None
    (tmp_path / "labels.txt").write_text("@@PADDING@@\n@@UNKNOWN@@\nmoved\naware\n\n")
    assert corpus(tmp_path, val="a.json").declared_labels == ("moved", "aware")


def test_predictions_can_be_added_without_touching_the_record(tmp_path):
    original = {"id": 3, "text": "a  b", "targets": [{"span1": [0, 1], "label": 7, "info": {}}]}
    (tmp_path / "a.json").write_text(json_lines([original]))
    [record] = corpus(tmp_path, val="a.json").read("val")
    record.to_json()["targets"][0]["preds"] = {}
    assert record.to_json() == original


def test_a_notice_is_given_once_however_often_a_split_is_read(tmp_path):
    (tmp_path / "a.conllu").write_text(CONLLU.replace("VBD", "_"), encoding="utf-8")
    opened = corpus(tmp_path, val="a.conllu", annotation="xpos")
    assert list(opened.read("val")) == list(opened.read("val"))
    assert len(opened.notices) == 1


@pytest.mark.parametrize("name", ["edge-json", "conllu upos", "tsv"])
def test_memory_does_not_grow_with_the_corpus(name, tmp_path, monkeypatch):
    monkeypatch.setattr("probing.data.textfile.CHUNK", 4096)
    example, peaks = EXAMPLES[name], []
    for copies in (200, 1000):
        (tmp_path / "a").write_text((example.text + "\n") * copies, encoding="utf-8")
        opened = corpus(tmp_path, example.kind, val="a", **example.settings)
        tracemalloc.start()
        assert sum(1 for _ in opened.read("val")) == copies * len(example.expected)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Keeping the records would take hundreds of bytes for each.
    assert (peaks[1] - peaks[0]) / (800 * len(example.expected)) < 80


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"val": "a.conlu"}, r"mine: no file at .*a\.conlu; .* did you mean 'a.conllu'"),
        ({"val": "."}, "that is a folder"),
        ({"val": "wnut17/emerging.dev.conll"}, "`probing data download mine`"),
        ({}, "no training or validation data"),
        ({"train": "a.conllu", "file": "a.conllu"}, "`file` and `train` both"),
        ({"val": "a.conllu"}, "is conllu, which holds several annotations; set `annotation`"),
        ({"val": "a.conllu", "annotation": "pos"}, "is conllu, which has no 'pos'"),
        ({"val": "a.conllu", "annotation": "feats.Numbr"}, "did you mean 'feats.Number'"),
        ({"val": "a.conllu", "format": "jsonl"}, "format jsonl needs kind = sentence"),
        ({"val": "empty", "format": "edge-json"}, "empty: empty, with no records"),
    ],
)
def test_faults_of_a_task_block(settings, message, tmp_path):
    (tmp_path / "a.conllu").write_text(CONLLU, encoding="utf-8")
    (tmp_path / "empty").touch()
    with pytest.raises(UserError, match=message):
        list(corpus(tmp_path, **settings).read("val"))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"format": "conlu"}, "did you mean 'conllu'"),
        ({"format": "conllu", "annotation": "deprl"}, "did you mean 'deprel'"),
        ({"format": "conllu", "annotation": "feat.Case"}, "did you mean 'feats.Case'"),
        ({"annotation": "VerbForm"}, "did you mean 'feats.VerbForm'"),
        ({"format": "conllu", "annotation": "morphology"}, "feats.<Name>"),
        ({"format": "edge-json", "annotation": "upos"}, "no choice of annotation"),
        ({"encoding": "zip"}, "unknown encoding 'zip'"),
        ({"delimiter": "::"}, "not one character"),
    ],
)
def test_misspelt_settings(values, message):
    with pytest.raises(ValidationError, match=message):
        DataSettings(**values)


def test_settings_survive_a_dump():
    settings = DataSettings(train="a, b", val=["c,d"], delimiter="tab", header="1", text_column=2)
    assert (settings.train, settings.val, settings.delimiter) == (("a", "b"), ("c,d",), "\t")
    assert DataSettings(**settings.model_dump(mode="json", exclude_none=True)) == settings
