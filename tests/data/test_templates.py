"""Pairs drawn from templates: CausalGym's, and the generated swap task."""

import gzip
import json
import re
from collections import defaultdict

import pytest

from probing import UserError
from probing.config.build import load_tasks
from probing.data.locate import SPLITS
from probing.data.opening import open_corpus
from probing.data.settings import DataSettings
from tests.samples import shared_data

PETS = {
    "templates": ["{opening}{the} {pet} of my {home.owner} in {home.town} often"],
    "label": ["opening", "the"],
    "labels": {"open": [","], "closed": [".", "!"]},
    "variables": {
        "opening": {"open": ["If", "When"], "closed": [""]},
        "the": {"open": [" the"], "closed": ["The"]},
        "pet": [f"cat{number}" for number in range(150)],
        "home.owner": ["aunt", "uncle"],
        "home.town": ["Oslo", "Lima"],
    },
    "result_prepend_space": False,
}


def corpus_of(template, folder, name="pets"):
    (folder / "templates.json").write_text(json.dumps({"pets": template}, indent=2))
    files = dict.fromkeys(SPLITS, ("templates.json",))
    settings = DataSettings(format="causalgym", annotation=f"task.{name}", **files)
    return open_corpus("t", "swap", settings, folder)


def as_read(record):
    """The fields of a row, from the texts that the model will be given."""
    fields = {}
    for side, text in zip(("base", "src"), record.swap, strict=True):
        fields |= {side: list(text.regions), f"{side}_label": text.label, f"{side}_type": text.type}
    return fields


def test_the_catalogues_pairs_are_causalgyms():
    data = shared_data()
    published = defaultdict(list)
    for split, stem in zip(SPLITS, ("train", "dev", "test"), strict=True):
        with gzip.open(data / "causalgym" / f"{stem}.jsonl.gz") as file:
            for row in map(json.loads, file):
                published[f"causalgym-{row.pop('task')}", split].append(row)
    _, tasks = load_tasks(["causalgym"], [], [])
    assert len(tasks) == 29
    for task in tasks:
        corpus = task.open_corpus(data)
        assert task.sweep.overlap == "keep"
        for split in SPLITS:
            pairs = list(map(as_read, corpus.read(split)))
            assert pairs == published[task.name, split], (task.name, split)
        assert len(task.head.region_names) == len(pairs[0]["base"]), task.name


def test_a_template_gives_mirrored_pairs_that_differ_only_in_its_contrast(tmp_path):
    corpus = corpus_of(PETS, tmp_path)
    splits = {split: [record.swap for record in corpus.read(split)] for split in SPLITS}
    assert [len(pairs) for pairs in splits.values()] == [400, 100, 100]
    assert len({corpus.digest(split) for split in SPLITS}) == 3
    trained = {base.text for base, _ in splits["train"]}
    for split, pairs in splits.items():
        for number, (base, src) in enumerate(pairs):
            assert pairs[number ^ 2] == (src, base)
            opened, closed = (base, src) if base.type == "open" else (src, base)
            assert opened.regions[:2] in [("If", " the"), ("When", " the")]
            assert closed.regions[:2] == ("", "The")
            assert opened.label == "," and closed.label in ".!"
            assert base.regions[2:] == src.regions[2:]
            rest = "|".join(base.regions[2:])
            assert re.fullmatch(
                r" cat\d+\| of my\| (aunt\| in\| Oslo|uncle\| in\| Lima)\| often", rest
            )
            is_drawn = number % 4 < 2
            assert split == "train" or not is_drawn or base.text not in trained


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"templates": ["{opening}{the} {pet"]}, "pets: .* unmatched brace"),
        ({"templates": ["{opening}{the} {dog}"]}, "pets: `variables` has no 'dog'"),
        ({"label": "the"}, "'opening' should be by class just if it is in `label`"),
        ({"label": "mood"}, "`label` should name variables"),
        ({"labels": {"open": [","]}}, r"pets\.labels: .* at least 2"),
        ({"labels": {"open": [","], "closed": []}}, "no word for 'closed'"),
        ({"variables": PETS["variables"] | {"home.town": ["Oslo"]}}, "'home.town' .* its family"),
    ],
)
def test_a_faulty_template_is_refused(change, message, tmp_path):
    with pytest.raises(UserError, match=rf"templates\.json: .*{message}"):
        corpus_of(PETS | change, tmp_path).check_start()


def test_a_misspelt_task_is_refused(tmp_path):
    with pytest.raises(UserError, match="no task 'pest'; did you mean 'pets'"):
        corpus_of(PETS, tmp_path, "pest").check_start()


def test_in_the_generated_task_only_the_subject_tells_the_verb(tmp_path):
    _, (task,) = load_tasks(["generated-swap"], [], [])
    corpus = task.open_corpus(tmp_path)
    seen = set()
    for split in SPLITS:
        pairs = [record.swap for record in corpus.read(split)]
        for base, src in pairs:
            assert len(base.regions) == len(task.head.region_names)
            assert base.regions[2:] == src.regions[2:]
            assert {base.label, src.label} == {" is", " are"}
            assert (base.label == " are") == base.regions[1].endswith("s")
        assert len({(base.label, base.text.endswith("s")) for base, _ in pairs}) == 4
        texts = {text.text for pair in pairs for text in pair}
        assert seen.isdisjoint(texts)
        seen |= texts
