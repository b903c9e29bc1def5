import json

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file

import probing
from probing import UserError
from probing.shaping.scorers import AnswerMetrics
from tests import tiny
from tests.heads import MODELS
from tests.texts import MLM, QA, SIZES

LEARN = {"lr": 0.005, "max_epochs": 25, "encoder_dropout": 0}


@pytest.mark.parametrize(
    ("given", "answers", "em", "f1"),
    [
        ("The  Cat!", ["a cat"], 1, 1),
        ("red cat", ["dog", "big red cat"], 0, 0.8),
        ("cat cat", ["cat"], 0, 2 / 3),
        ("theatre", ["atre"], 0, 0),
        ("", [], 1, 1),
        ("cat", [], 0, 0),
        ("", ["cat"], 0, 0),
        ("", ["the", "cat"], 0, 0),
    ],
)
def test_the_official_scores(given, answers, em, f1):
    metrics = AnswerMetrics([given], [answers])
    metrics.counts += metrics.terms(torch.tensor([0]), torch.tensor([[0, len(given)]]))[0]
    assert metrics.compute() == pytest.approx({"em": em, "f1": f1})


def test_windows_are_the_tokenizers_own_and_labels_point_at_the_answer(bert, data_dir):
    task, _, encoder = tiny.task_and_probe(
        bert, data_dir, MODELS[2][0], f"{MODELS[2][1]}\nwindow_overlap=4"
    )
    examples = task.splits["train"]
    batch = task.batch(examples, np.arange(len(examples)))
    assert batch["target_mask"].sum(dim=1).max() > 3
    for i, question in enumerate(examples.questions):
        record, real = question.record, batch["target_mask"][i]
        theirs = encoder.tokenizer(
            record.question,
            record.context,
            truncation="only_second",
            max_length=16,
            stride=4,
            return_overflowing_tokens=True,
        )
        for key in "input_ids", "token_type_ids":
            rows = zip(batch[key][i][real], batch["attention_mask"][i][real], strict=True)
            assert [values[mask].tolist() for values, mask in rows] == theirs[key]
        spans = zip(batch["offsets"][i][real], batch["labels"][i][real], strict=True)
        found = {record.context[at[first, 0] : at[last, 1]] for at, (first, last) in spans if first}
        assert found == {answer.text for answer in record.answers}


@pytest.mark.parametrize("threshold", [None, 0.0, -3.0])
def test_the_best_span_equals_an_exhaustive_search(bert, data_dir, threshold):
    task, probe, encoder = tiny.task_and_probe(bert, data_dir, *MODELS[2], frozen=False)
    probe.longest, probe.null_threshold = 3, threshold
    batch = task.batch(task.splits["val"], np.arange(20))
    for i, ours in enumerate(probe.eval()(batch, encoder)["predictions"].tolist()):
        real, spans = batch["target_mask"][i], []
        keys = "input_ids", "token_type_ids", "attention_mask"
        found = probe.model(**{key: batch[key][i][real] for key in keys})
        for starts, ends, at in zip(
            found.start_logits, found.end_logits, batch["offsets"][i], strict=False
        ):
            inside = (at[:, 0] >= 0).nonzero()[:, 0].tolist()
            pairs = ((a, b) for a in inside for b in inside if a <= b < a + 3)
            spans += [((starts[a] + ends[b]).item(), [at[a, 0], at[b, 1]]) for a, b in pairs]
        score, span = max(spans, key=lambda each: each[0])
        null = (found.start_logits[:, 0] + found.end_logits[:, 0]).min()
        assert ours == ([0, 0] if threshold is not None and null - score > threshold else span)


def test_fine_tuning_learns_and_its_head_is_kept(run, data_dir):
    results = run(t=QA, target_tasks="t", write_preds="test", **LEARN)
    row = results.headlines("test")["t"]
    assert row["n"] == 20
    assert min(row["metrics"][key] for key in ("answerable_f1", "unanswerable_em")) >= 0.8
    paragraphs = json.loads((data_dir / QA["test"]).read_text())["data"][0]["paragraphs"]
    gold = {q["id"]: "".join(a["text"] for a in q["answers"]) for p in paragraphs for q in p["qas"]}
    given = json.loads((results.folder / "t_test.json").read_text())
    assert list(given) == list(gold)
    assert np.mean([given[key] == gold[key] for key in gold]) == pytest.approx(row["metrics"]["em"])

    (folder,) = results.folder.glob("encoders/t/*")
    in_memory = {
        "model": hf.AutoModelForQuestionAnswering.from_pretrained(folder),
        "tokenizer": tiny.tokenizer(),
    }

    place = {"data_dir": data_dir, "project_dir": results.folder / "more"}
    for found in (
        run(
            input_module=folder,
            t=QA | {"train": "none"},
            target_tasks="t",
            do_target_task_training=0,
        ),
        run(input_module=folder, t=QA, target_tasks="t", lr=1e-9),
        probing.run(**in_memory, **place, tasks={"t": QA}, do_target_task_training=0),
    ):
        assert found.headlines("test")["t"]["metrics"] == row["metrics"]


def test_a_model_without_a_head_is_not_scored(run):
    with pytest.raises(UserError, match="no trained head"):
        run(t=QA, target_tasks="t", do_target_task_training=0)


def answerable(data_dir, folder):
    """The task `QA`, without its unanswerable questions."""
    for split in SIZES:
        (article,) = json.loads((data_dir / QA[split]).read_text())["data"]
        kept = [each for each in article["paragraphs"] if each["qas"][0]["answers"]]
        (folder / f"{split}.json").write_text(json.dumps({"data": [{"paragraphs": kept}]}))
    return QA | {split: folder / f"{split}.json" for split in SIZES}


def test_a_decoder_is_refused_questions_without_an_answer(run, llama):
    with pytest.raises(UserError, match=r"'train0' has no answer.* set input_module to an encoder"):
        run(input_module=llama, tasks={"t": QA})


@pytest.mark.parametrize("family", ["roberta", "distilbert", "gpt2", "llama", "t5", "bart"])
def test_other_architectures(run, data_dir, tmp_path, family):
    folder = tiny.save_model(family, tmp_path / "model")
    task = answerable(data_dir, tmp_path) if family in ("gpt2", "llama") else QA
    shaped = run(
        input_module=folder, t=task, pretrain_tasks="t", target_tasks="edges-dpr", max_epochs=1
    )
    assert list(shaped.tasks) == ["t", "edges-dpr"]
    assert (
        tiny.load(shaped.folder / "pretrain/encoder").fingerprint()
        != tiny.load(folder).fingerprint()
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_mixture_of_kinds_with_lamb(run, precision):

    tasks = {"q": QA, "m": MLM, "pretrain_tasks": "q,m,edges-dpr", "target_tasks": "edges-dpr"}
    shaping = {"optimizer": "lamb", "lr": 0.015, "max_epochs": 25, "batch_size": 8}
    results = run(**tasks, pretraining=shaping, precision=precision, encoder_dropout=0)
    rows = results.headlines()
    assert rows["q"]["metrics"]["f1"] > 0.7
    assert rows["m"]["metrics"]["perplexity"] < 8


def test_a_test_set_without_answers_is_predicted_and_not_scored(run, tmp_path):
    question = {"id": "a", "question": "the red", "context": "w1 cat", "answers": []}
    (tmp_path / "hidden.json").write_text(json.dumps(question))
    results = run(t=QA | {"test": tmp_path / "hidden.json"}, target_tasks="t", write_preds="test")
    assert [row["split"] for row in results.results] == ["val"]
    assert list(json.loads((results.folder / "t_test.json").read_text())) == ["a"]


def test_a_pooler_that_the_saved_encoder_lacks_is_kept_with_its_head(run):
    results = run(q=QA, m=MLM, pretrain_tasks="q,m", target_tasks=[], next_sentence=1)
    assert not any(
        "pooler" in key for key in load_file(results.folder / "pretrain/encoder/model.safetensors")
    )
    (head,) = results.folder.glob("pretrain/probes/m/*")
    assert any("pooler" in key for key in load_file(head))
