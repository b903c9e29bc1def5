"""Which records `max_examples` keeps."""

import json
import random
from collections import Counter

import pytest

from probing.data.opening import open_corpus
from probing.data.sample import Candidate, draw
from probing.data.settings import DataSettings


def corpus_of(folder, rows, **settings):
    (folder / "t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return open_corpus("t", "sentence", DataSettings(train="t.jsonl", **settings), folder)


def texts(corpus, split):
    return [record.text for record in corpus.read(split)]


ROWS = [{"text": f"line {n}", "label": "ab"[n >= 300], "by": f"p{n % 150}"} for n in range(600)]


def test_a_sample_is_part_of_its_own_split_whatever_the_order_of_the_rows(tmp_path):
    whole = corpus_of(tmp_path, ROWS)
    sampled = corpus_of(tmp_path, ROWS, max_examples=40)
    chosen = {split: texts(sampled, split) for split in ("train", "val")}
    for split, own in chosen.items():
        assert len(own) == 40
        assert own == [text for text in texts(whole, split) if text in own]
        assert sampled.digest(split) != whole.digest(split)
        assert all(ROWS[n]["text"] == record.text for n, record in sampled.numbered(split))
    shuffled = corpus_of(tmp_path, random.Random(0).sample(ROWS, 600), max_examples=40)
    assert set(texts(shuffled, "train")) == set(chosen["train"])


@pytest.mark.parametrize(("limit", "groups"), [(43, 10), (2, 3)])
def test_groups_stay_whole_and_fill_the_folds(tmp_path, limit, groups):
    corpus = corpus_of(tmp_path, ROWS, max_examples=limit, group_column="by", folds=3)
    sizes = Counter(record.original["by"] for record in corpus.read("train"))
    assert list(sizes.values()) == [4] * groups
    assert texts(corpus, "val") == texts(corpus, "train")


def test_training_keeps_every_class_and_a_scored_sample_keeps_their_shares():
    labels = ["usual"] * 5000 + [f"rare {n}" for n in range(30)]
    rows = [Candidate(f"text {n}", labels=[label]) for n, label in enumerate(labels)]
    kept = {split: draw(rows, 50, split, None).places for split in ("train", "test")}
    assert len(kept["train"]) == len(kept["test"]) == 50
    assert {labels[place] for place in kept["train"]} == set(labels)
    assert sum(place >= 5000 for place in kept["test"]) <= 2
    assert 5000 in draw(rows[:5001], 10, "test", None).places  # It is one of only two classes.


def test_every_part_of_a_file_and_every_copy_has_an_equal_chance():
    rows = [Candidate("a copy" if n < 2000 else f"text {n}") for n in range(8000)]
    quarters = Counter(place // 2000 for place in draw(rows, 800, "test", None).places)
    assert all(abs(quarters[quarter] - 200) < 40 for quarter in range(4))  # 3.4 deviations


def test_raw_text_is_counted_in_sentences_and_keeps_its_neighbours(tmp_path):
    (tmp_path / "t.txt").write_text("".join(f"{n}\n" for n in range(800)))
    corpus = open_corpus("t", "mlm", DataSettings(val="t.txt", max_examples=24), tmp_path)
    runs = list(corpus.read("val"))
    assert len({run.place for run in runs}) == len(runs) == 3
    for run in runs:
        first = int(run.sentences[0])
        assert run.sentences == tuple(map(str, range(first, first + 8)))


def test_a_row_with_a_text_for_each_class_stays_whole(tmp_path):
    rows = [{"kind": f"thanks {n}", "curt": f"no {n}"} for n in range(100)]
    columns = {"polite": "kind", "rude": "curt"}
    corpus = corpus_of(tmp_path, rows, max_examples=20, text_column=columns)
    numbers = Counter(text.split()[1] for text in texts(corpus, "train"))
    assert list(numbers.values()) == [2] * 10
