"""What counts as one text, one word of a control task, and one word of a score."""

import json

import numpy as np
import pytest
import sacrebleu
import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer

import probing
from probing import UserError
from probing.analyses.baselines import guess
from probing.cli import main
from probing.shaping.scorers import (
    AnswerMetrics,
    answer_units,
    bleu_notice,
    bleu_tokenizer_for,
    lacks_spaces,
)
from tests import texts, tiny

CHINESE = ["我们明天去图书馆看书。", "他的妹妹喜欢在河边画画。"]


def test_a_control_has_one_word_for_spellings_with_the_same_pieces(bert, tmp_path):
    tiny.write_edges(tmp_path / "a.json", [tiny.tagged(["cat", "dog", "DOG", "λ", "Run"], "NVVNV")])
    tiny.write_edges(tmp_path / "b.json", [tiny.tagged(["CAT", "Dog", "ж", "Bird"], "NVNV")])
    task = tiny.task_and_probe(bert, tmp_path, "t", "t {kind=edge, train=a.json, val=b.json}")[0]
    assert list(task.words("train")) == ["cat", "DOG", "DOG", "λ", "Run"]
    assert list(task.words("val")) == ["cat", "DOG", "λ", "Bird"]
    _, words = np.unique([*task.words("train"), *task.words("val")], return_inverse=True)
    logits = guess(task.scheme, task.targets["train"], words[:5], words[5:])
    assert task.score_outputs(task.splits["val"], logits).metrics["acc"] == 1


@pytest.mark.parametrize("kind", ["sentence", "pair", "edge"])
def test_predict_prepares_text_as_training_does(tmp_path, kind):
    bytes_ = ByteLevelBPETokenizer()
    bytes_.train_from_iterator([], special_tokens=["<e>"], show_progress=False)
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=bytes_._tokenizer, eos_token="<e>")
    words = ["cat\n", " dog \r\n"] * 4
    given = {"sentence": words, "pair": [(w, w) for w in words], "edge": [[w] for w in words]}[kind]
    if kind == "edge":
        data = "".join(f"{word.strip()}\t{word.strip().upper()}\n\n" for word in words)
        task = {"kind": "edge", "format": "bio", "annotation": "tags"}
    else:
        names = ["text", "pair"] if kind == "pair" else ["text"]
        rows = (dict.fromkeys(names, word) | {"label": word.strip()} for word in words)
        data, task = "\n".join(map(json.dumps, rows)), {"kind": "sentence"}
    (path := tmp_path / "data").write_text(data)
    model = {"model": tiny.model("gpt2"), "tokenizer": tokenizer}
    results = probing.run(
        tasks={"t": task | {"train": path, "val": path, "overlap": "keep"}},
        **{"project_dir": tmp_path, "max_epochs": 3, "cuda": -1},
        **{"write_preds": "val", "cache_dtype": "fp32", **model},
    )
    lines = map(json.loads, (results.folder / "t_val.json").read_text().splitlines())
    written = [line.get("targets", [line])[0]["preds"]["proba"] for line in lines]
    probe = probing.load_probe(results.folder, "t", cuda=-1, **model)
    found = probe.predict_proba(given, [[(0, 1)]] * len(words) if kind == "edge" else None)
    assert found == pytest.approx(np.array(written), abs=1e-4)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CHINESE[0], True),
        ("きのう友だちと映画を見ました。", True),
        ("ฉันชอบกินข้าวผัด", True),
        ("我们 明天 去 图书馆 看书 。", False),
        ("나는 어제 도서관에 갔습니다", False),
        ("The sign at the gate read 中华人民共和国 in gold letters.", False),
        ("", False),
    ],
)
def test_text_without_spaces_is_told_from_other_text(text, expected):
    assert lacks_spaces([text]) == expected


@pytest.mark.parametrize(
    ("given", "answer", "em", "f1"),
    [
        ("河边", "河边上", 0, 0.8),
        ("《红楼梦》。", "红楼 梦", 1, 1),
        ("A型", "a型", 1, 1),
        ("。", "河", 0, 0),
    ],
)
def test_answers_by_characters(given, answer, em, f1):
    metrics = AnswerMetrics([given], [[answer]], "character")
    metrics.counts += metrics.terms(torch.tensor([0]), torch.tensor([[0, len(given)]]))[0]
    assert metrics.compute() == pytest.approx({"em": em, "f1": f1})


@pytest.mark.parametrize(("unit", "f1"), [("word", 0), ("character", 0.8), (None, 0.8)])
def test_a_question_task_counts_its_unit_and_names_it(bert, tmp_path, unit, f1):
    answers = {"text": ["图书馆"], "answer_start": [5]}
    record = {"id": "a", "question": "去哪里", "context": CHINESE[0], "answers": answers}
    tiny.write_edges(tmp_path / "a.jsonl", [record])
    settings = "t {kind=qa, train=a.jsonl, val=a.jsonl, overlap=keep}"
    settings += f", answer_unit={unit}" if unit else ""
    task = tiny.task_and_probe(bert, tmp_path, "t", settings)[0]
    metrics = task.build_metrics(task.splits["val"])
    batch = {"rows": torch.tensor([0])}
    task.update_metrics(metrics, {"predictions": torch.tensor([[5, 7]])}, batch)
    assert metrics.compute()["f1"] == pytest.approx(f1)
    assert any("whole phrases" in notice for notice in task.notices) == (unit == "word")
    assert task.signed() == f"|unit:{unit or 'character'}"


def test_in_a_set_of_several_languages_each_question_has_its_own_unit():
    english = "The library opens at nine, and it closes at five on every day but Sunday."
    assert answer_units([english, CHINESE[0]], "auto") == ["word", "character"]
    assert answer_units([*CHINESE, "河边", "a b"], "auto") == [*["character"] * 3, "word"]


@pytest.mark.parametrize(
    ("references", "tokenizer"),
    [
        (CHINESE, "zh"),
        (["きのう友だちと映画を見ました。"], "char"),
        (["ฉันชอบกินข้าวผัด"], "char"),
        (["Ein Hund rennt über die Wiese."], "13a"),
    ],
)
def test_by_default_an_exact_translation_gets_a_bleu_of_100(references, tokenizer):
    assert bleu_tokenizer_for(references, "auto") == tokenizer
    exact = sacrebleu.corpus_bleu(references, [references], tokenize=tokenizer)
    assert exact.score == pytest.approx(100)


def test_bleu_without_spaces_is_right_and_can_be_scored_again(run, bert, tmp_path, capsys):
    (source := tmp_path / "a.en").write_text("cat\ndog\n")
    (target := tmp_path / "a.zh").write_text("\n".join(CHINESE), encoding="utf-8")
    tiny.tokenizer([*tiny.VOCABULARY[:7], *sorted(set("".join(CHINESE)))]).save_pretrained(tmp_path)
    task = {"kind": "translation", "train": [source, target], "val": [source, target]}
    settings = texts.NEW_TRANSFORMER | {"tokenizer": tmp_path, "tasks": {"t": task}}
    settings |= {"lr": 0.01, "max_epochs": 30, "beam_size": 1, "write_preds": "val"}
    task["overlap"] = "keep"
    first = run(**settings)
    again = run(
        **settings,
        bleu_tokenizer="13a",
        do_target_task_training=0,
        load_eval_checkpoint=first.folder,
    )
    lines = (first.folder / "t_val.json").read_text(encoding="utf-8").splitlines()
    said = [json.loads(line)["preds"]["text"] for line in lines]
    expected = sacrebleu.corpus_bleu(said, [CHINESE], tokenize="zh").score
    assert tiny.scores(first, metric="bleu") == {"top": pytest.approx(expected)} and expected > 10
    assert tiny.scores(again, metric="bleu") == {"top": 0}
    for results, tokenizer, count in (first, "zh", 0), (again, "13a", 1):
        assert f"|tok:{tokenizer}|" in results.results[0]["signature"]
        assert sum("whole phrases" in each for each in results.tasks["t"]["notices"]) == count

    command = [
        "translate",
        first.folder,
        "--input",
        source,
        "--reference",
        target,
        "--beam-size",
        1,
    ]
    assert main(list(map(str, command))) == 0
    errors = capsys.readouterr().err
    assert f"bleu {expected:.2f}" in errors and "whole phrases" not in errors
    assert main([*map(str, command), "--bleu-tokenizer", "13a"]) == 0
    assert "whole phrases" in capsys.readouterr().err


def test_a_tokenizer_whose_package_is_missing_is_explained(monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    with pytest.raises(UserError, match=r"pip install \"sacrebleu\[ja\]\""):
        bleu_notice(CHINESE, "ja-mecab")
