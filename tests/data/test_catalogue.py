"""The catalogue's tasks find their files in each layout."""

import pytest

from probing.config.build import load_tasks
from probing.config.catalogue import load_catalogue
from probing.data.locate import public_sources
from probing.data.opening import open_corpus
from probing.data.sources import sources
from tests import samples
from tests.data.examples import EXAMPLES, outline


def opened(names, data_dir):
    _, tasks = load_tasks(names, [], [])
    return {task.name: open_corpus(task.name, task.kind, task.data, data_dir) for task in tasks}


def test_jiants_names_read_jiants_layouts(tmp_path):
    samples.write_catalogue_data(tmp_path)
    corpora = opened(["edges", "senteval"], tmp_path)
    assert len(corpora) == 21 and set(corpora) == set(samples.TASK_NAMES)
    for corpus in corpora.values():
        assert tuple(len(list(corpus.read(split))) for split in corpus.splits) == samples.SIZES
    for stem, (labels, _) in samples.SENTEVAL_TASKS.items():
        records = list(corpora[f"se-probing-{stem.replace('_', '-')}"].read("test"))
        assert {record.label for record in records} == set(labels)
        assert all(len(record.text.split()) == 7 for record in records)


ONTONOTES = "conll-formatted-ontonotes-5.0/data/{}/data/english/annotations/bc/a.v4_gold_conll"


@pytest.mark.parametrize(
    ("task", "example", "pattern"),
    [
        ("edges-pos-ontonotes", "conll-2012 pos", ONTONOTES),
        ("edges-nonterminal-ontonotes", "conll-2012 constituents", ONTONOTES),
        ("edges-ner-ontonotes", "conll-2012 entities", ONTONOTES),
        ("edges-srl-ontonotes", "conll-2012 roles", ONTONOTES),
        ("edges-coref-ontonotes", "conll-2012 coref", ONTONOTES),
        ("edges-dep-ud-ewt", "conllu deprel", "edges/dep_ewt/en_ewt-ud-{}.conllu"),
        ("edges-dep-ud-ewt", "conllu deprel", "ud_english_ewt/en_ewt-ud-{}.conllu"),
        ("edges-rel-tacred", "tacred", "tacred/data/json/{}.json"),
    ],
)
def test_publishers_own_files_need_no_conversion(task, example, pattern, tmp_path):
    for split in ("train", "dev", "development", "test"):
        path = tmp_path / pattern.format(split)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(EXAMPLES[example].text, encoding="utf-8")
    corpus = opened([task], tmp_path)[task]
    for split in ("train", "val", "test"):
        assert list(map(outline, corpus.read(split))) == EXAMPLES[example].expected


def test_open_tasks_can_be_downloaded_and_every_source_is_used():
    _, tasks = load_tasks(list(load_catalogue().tasks), [], [])
    found = {task.name: public_sources(task.data) for task in tasks}
    assert all(len(found[name]) == 3 for name in load_catalogue().groups["open"])
    assert {source for each in found.values() for source in each} == set(sources().values())
