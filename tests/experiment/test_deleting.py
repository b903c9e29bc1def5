"""With its probes deleted, a run isn't repeated, yet no earlier score stands in for a new one."""

import json
import shutil

import pytest

from probing.training.learner import Learner
from tests import texts

NER, DPR = "edges-ner-ontonotes", "edges-dpr"
DELETE = {"delete_checkpoints_when_done": 1, "run_name": "r", "lr": 0.02}


def metrics(results):
    return {(row["task"], row["split"]): row["metrics"] for row in results.results}


@pytest.fixture
def own_data(data_dir, tmp_path):
    return shutil.copytree(data_dir, tmp_path / "data")


def test_the_run_is_not_repeated(run, monkeypatch):
    first = run(target_tasks=NER, **DELETE)
    assert not list(first.folder.glob("probes/*/*"))
    monkeypatch.delattr(Learner, "step")
    assert run(target_tasks=NER, **DELETE) == first


def test_a_further_task_is_trained_alone(run, caplog):
    first = run(target_tasks=NER, **DELETE)
    both = run(target_tasks=[NER, DPR], **DELETE)
    assert list(both.tasks) == [NER, DPR]
    assert both.rows(NER, "val") == first.rows(NER, "val")
    assert (both.folder / "log.log").read_text().count(f"Training {NER} took") == 1


def test_another_runs_probes_are_scored_again_once_they_change(run):
    def scored(lr):
        folder = run(target_tasks=NER, run_name="source", lr=lr).folder
        found = run(target_tasks=NER, load_eval_checkpoint=folder, **only_scoring)
        assert metrics(found) == metrics(run(target_tasks=NER, run_name="source", lr=lr))
        shutil.rmtree(folder)
        return metrics(found)

    only_scoring = DELETE | {"do_target_task_training": 0}
    assert scored(1e-5) != scored(0.02)


def test_the_score_of_pretrainings_head_is_not_taken_for_target_trainings(run):
    both = {"pretrain_tasks": NER, "target_tasks": NER, "pretraining": {"lr": 1e-6}} | DELETE
    before = metrics(run(**both, do_target_task_training=0))
    assert before != metrics(run(**both)) == metrics(run(**both | {"run_name": "fresh"}))


def test_a_borrower_follows_its_lenders_data(run, own_data):
    folder = own_data / "edges/ontonotes/ner"
    other = {"kind": "edge", "val": folder / "test.json", "use_classifier": NER}
    settings = {"data_dir": own_data, "other": other} | DELETE
    before = metrics(run(**settings, target_tasks=[NER, "other"]))
    lines = (folder / "train.json").read_text().splitlines(keepends=True)
    (folder / "train.json").write_text("".join(lines[:8]))
    run(**settings, target_tasks=NER)
    after = metrics(run(**settings, target_tasks=[NER, "other"]))
    assert before["other", "val"] != after["other", "val"] == after[NER, "test"]


def test_a_further_gold_answer_is_noticed(run, own_data):
    settings = {"data_dir": own_data, "target_tasks": "q", "q": texts.QA | {"test": "none"}}
    settings |= DELETE | {"max_epochs": 1, "lr": 1e-6, "null_threshold": 1e9}
    before = run(**settings).rows("q", "val")[0]["metrics"]
    path = own_data / texts.QA["val"]
    squad = json.loads(path.read_text())
    for paragraph in squad["data"][0]["paragraphs"]:
        if answers := paragraph["qas"][0]["answers"]:
            answers.append({"text": paragraph["context"], "answer_start": 0})
    path.write_text(json.dumps(squad))
    assert run(**settings).rows("q", "val")[0]["metrics"]["f1"] > before["f1"]
