import json

import numpy as np
import pytest
import sacrebleu
import torch
import transformers as hf
from safetensors.torch import load_file

import probing
from probing import UserError
from probing.cli import main
from probing.devices.placement import Placement
from probing.training.feeds import TokenFeed
from probing.training.settings import TrainingSettings
from probing.training.stream import Stream, steps_per_epoch
from tests import tiny
from tests.heads import MODELS
from tests.texts import NEW_TRANSFORMER, TRANSLATION

LEARN = {"lr": 0.005, "max_epochs": 25, "batch_tokens": 140}


@pytest.fixture(scope="module", params=[0, 1], ids=["post-norm", "pre-norm"])
def trained(request, bert, data_dir, tmp_path_factory):
    place = {"data_dir": data_dir, "project_dir": tmp_path_factory.mktemp("runs"), "cuda": -1}
    model = NEW_TRANSFORMER | {"tokenizer": bert, "pre_norm": request.param, "encoder_dropout": 0}
    phases = {"pretrain_tasks": "t", "target_tasks": "edges-dpr", "keep_all_checkpoints": 1}
    block = TRANSLATION | {"source_prefix": "run"}
    return probing.run(
        **place, **model, **phases, t=block, pretraining=LEARN, max_epochs=1, write_preds=1
    )


def directly(folder, lines, prefix, **search):
    model, tokenizer = (
        hf.AutoModelForSeq2SeqLM.from_pretrained(folder),
        hf.AutoTokenizer.from_pretrained(folder),
    )
    for line in lines:
        ids = tokenizer(prefix + line, return_tensors="pt").input_ids
        yield tokenizer.decode(model.generate(ids, **search)[0], skip_special_tokens=True)


def test_the_scores_are_those_of_generate_and_sacrebleu(trained, data_dir):
    sources, references = (
        (data_dir / name).read_text().splitlines() for name in TRANSLATION["test"]
    )
    folder = trained.folder / "pretrain/encoder"
    theirs = list(directly(folder, sources, "run ", num_beams=4, max_new_tokens=15))
    lines = (trained.folder / "t_test.json").read_text().splitlines()
    assert [json.loads(line)["preds"]["text"] for line in lines] == theirs
    row, bleu = trained.headlines("test")["t"], sacrebleu.BLEU()
    scores = bleu.corpus_score(theirs, [references]), sacrebleu.corpus_chrf(theirs, [references])
    assert row["metrics"] == pytest.approx({"bleu": scores[0].score, "chrf": scores[1].score})
    assert (row["n"], row["sacrebleu"]["bleu"]) == (80, str(bleu.get_signature()))
    assert 30 < row["interval"][0] <= row["metrics"]["bleu"] <= row["interval"][1]


def test_the_command_translates_as_evaluation_did(trained, data_dir, tmp_path, capsys):
    source, reference = (data_dir / name for name in TRANSLATION["test"])
    command = ["translate", str(trained.folder), "--input"]
    assert main([*command, str(source), "--reference", str(reference)]) == 0
    found, errors = capsys.readouterr()
    assert f"bleu {trained.headlines('test')['t']['metrics']['bleu']:.2f} nrefs:1" in errors
    (tmp_path / "in").write_text("\n" + "\n\n".join(source.read_text().split("\n")[:2]))
    assert main([*command, str(tmp_path / "in"), "--output", str(tmp_path / "out")]) == 0
    first, second = found.split("\n")[:2]
    assert (tmp_path / "out").read_text() == f"\n{first}\n\n{second}\n"
    assert main([*command, str(tmp_path / "in"), "--reference", str(reference)]) == 2
    assert "has 4 lines" in capsys.readouterr().err


def test_averaging(trained, run, tmp_path):
    steps = sorted(trained.folder.glob("pretrain/steps/*"))
    first, last = (int(step.name.removeprefix("step-")) for step in (steps[-3], steps[-1]))
    ways = {
        "last": [trained.folder, "--last", 3],
        "range": [trained.folder, "--steps", f"{first}:{last}"],
        "named": [steps[-3] / "model.safetensors", *steps[-2:]],
    }
    parts = [load_file(step / "model.safetensors") for step in steps[-3:]]
    mean = {
        key: torch.stack([part[key].double() for part in parts]).mean(0).float() for key in parts[0]
    }
    for name, arguments in ways.items():
        assert main(["average", *map(str, arguments), "--output", str(tmp_path / name)]) == 0
        torch.testing.assert_close(load_file(tmp_path / name / "model.safetensors"), mean)
    block = TRANSLATION | {"source_prefix": "run"}
    found = run(
        input_module=tmp_path / "last", t=block, target_tasks="t", do_target_task_training=0
    )
    assert found.headlines()["t"]["metrics"]["bleu"] > 30


def test_averages_are_in_fp32_and_of_one_model(tmp_path, capsys):
    for name, value in ("a", 60000), ("b", 60032):
        model = tiny.model().half()
        torch.nn.init.constant_(model.pooler.dense.bias, value)
        model.save_pretrained(tmp_path / name)
        tiny.tokenizer().save_pretrained(tmp_path / name)
    a, out = str(tmp_path / "a"), str(tmp_path / "out")
    assert main(["average", a, str(tmp_path / "b"), "--output", out]) == 0
    assert set(hf.AutoModel.from_pretrained(out).pooler.dense.bias.tolist()) == {60016}
    tiny.tokenizer(tiny.VOCABULARY[::-1]).save_pretrained(tmp_path / "b")
    hf.BertModel(tiny.CONFIGS["bert"](), add_pooling_layer=False).save_pretrained(tmp_path / "c")
    tiny.tokenizer().save_pretrained(tmp_path / "c")
    (mine := tmp_path / "mine").mkdir()
    (mine / "config.json").touch()
    assert main(["average", a, a, "--output", str(mine), "--force"]) == 2
    assert "holds other things" in capsys.readouterr().err
    for arguments, message in [
        ([a, tiny.save_model("roberta", tmp_path / "r")], "architectures is"),
        ([a, tmp_path / "b"], "differ in vocabulary"),
        ([a, tmp_path / "c"], "absent in"),
        ([a], "two checkpoints or more"),
        ([a, "--last", 2], "no kept steps"),
        ([a, out], "holds one of the checkpoints"),
    ]:
        assert main(["average", *map(str, arguments), "--output", out, "--force"]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("family", ["t5", "bart", "scratch"])
def test_the_loss_is_the_smoothed_sum_over_target_pieces(bert, data_dir, tmp_path, family):
    name, overrides = MODELS[3]
    if family != "scratch":
        overrides += f'\ninput_module="{tiny.save_model(family, tmp_path)}"'
    task, probe, encoder = tiny.task_and_probe(bert, data_dir, name, overrides, frozen=False)
    batch = task.batch(task.splits["train"], np.arange(9))
    labels, real = batch["labels"], batch["target_mask"]
    theirs = probe.model.eval()(**encoder.inputs(batch), labels=labels.masked_fill(~real, -100))
    logs = theirs.logits.log_softmax(dim=-1)[real]
    smoothed = 0.9 * theirs.loss * real.sum() - 0.1 * logs.mean(dim=-1).sum()
    assert not real.all()
    assert probe.train()(batch, encoder)["loss"].item() == pytest.approx(smoothed.item(), rel=1e-5)


def test_batches_fill_the_token_budget_and_cover_each_epoch(bert, data_dir):
    task, _, _ = tiny.task_and_probe(bert, data_dir, *MODELS[3])
    feed, settings = (
        TokenFeed(task, task.splits["train"], Placement()),
        TrainingSettings(batch_tokens=50, accumulation_steps=2),
    )
    stream = Stream(feed, feed, settings, 0, [])
    epochs = [
        [rows for _ in range(steps_per_epoch(feed, settings)) for rows in stream.advance()]
        for _ in range(2)
    ]
    for batches in epochs:
        assert sorted(np.concatenate(batches)) == list(range(240))
        sizes = sorted(max(t.numel() for t in feed.batch(rows).values()) for rows in batches)
        assert 50 - 7 < sizes[1] <= sizes[-1] <= 50
    assert {frozenset(rows) for rows in epochs[0]} != {frozenset(rows) for rows in epochs[1]}


def test_a_pretrained_encoder_decoder_is_fine_tuned(run, tmp_path):
    folder = tiny.save_model("t5", tmp_path / "model")
    settings = {"input_module": folder, "t": TRANSLATION, "target_tasks": "t", "encoder_dropout": 0}
    results = run(**settings, **LEARN | {"lr": 0.01}, beam_size=1)
    assert results.headlines()["t"]["metrics"]["chrf"] > 60


def test_mistakes(run, bert, tmp_path):
    for name, count in ("a", 1200), ("b", 1199):
        (tmp_path / name).write_text("w1\n" * count)
    new = NEW_TRANSFORMER | {"tokenizer": bert}
    for settings, message in [
        (
            new | {"t": TRANSLATION | {"val": [tmp_path / "a", tmp_path / "b"]}},
            "1,200 lines, but .* 1,199",
        ),
        (new | {"t": TRANSLATION | {"val": tmp_path / "a"}}, "is two files"),
        (new | {"attention_heads": 5}, "multiple of attention_heads"),
        (new | {"do_target_task_training": 0}, "no trained head"),
        (NEW_TRANSFORMER, "set `tokenizer`"),
        ({"input_module": "scratch-transfromer"}, "did you mean 'scratch-transformer'"),
        ({}, "needs an encoder-decoder"),
    ]:
        with pytest.raises(UserError, match=message):
            run(**{"t": TRANSLATION, "target_tasks": "t"} | settings)


def test_an_output_layer_of_its_own_survives_other_training(run, tmp_path):
    sizes = tiny.CONFIGS["t5"]().to_dict() | {
        "tie_word_embeddings": False,
        "scale_decoder_outputs": False,
    }
    model = hf.T5ForConditionalGeneration(hf.T5Config(**sizes))
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight))
    model.save_pretrained(tmp_path / "model")
    tiny.tokenizer().save_pretrained(tmp_path / "model")
    settings = {"t": TRANSLATION, "target_tasks": "t", "beam_size": 1, "val_data_limit": 9}
    results = run(
        input_module=tmp_path / "model",
        pretrain_tasks="edges-dpr",
        lr=1e-9,
        max_epochs=1,
        **settings,
    )
    (saved,) = results.folder.glob("encoders/t/*/model.safetensors")
    torch.testing.assert_close(load_file(saved)["lm_head.weight"], model.lm_head.weight.data)
    with pytest.raises(UserError, match="no trained head"):
        run(input_module=results.folder / "pretrain/encoder", do_target_task_training=0, **settings)


def test_a_saved_encoder_must_be_the_configs_own(trained, run, bert, tmp_path):
    tiny.tokenizer([*tiny.VOCABULARY[:5], *tiny.VOCABULARY[:4:-1]]).save_pretrained(
        tmp_path / "other"
    )
    same = NEW_TRANSFORMER | {"tokenizer": bert, "pre_norm": trained.settings["pre_norm"]}
    same |= {"load_target_train_checkpoint": trained.folder, "target_tasks": "edges-dpr"}
    for change, message in (
        ({"attention_heads": 4}, "architecture"),
        ({"tokenizer": tmp_path / "other"}, "vocabulary"),
    ):
        with pytest.raises(UserError, match=f"another {message}"):
            run(**same | change)


def test_a_model_is_scored_with_the_prefix_that_it_was_trained_with(trained, run, bert):
    scoring = {"t": TRANSLATION, "target_tasks": "t", "do_target_task_training": 0}
    results = run(input_module=trained.folder / "pretrain/encoder", **scoring)
    metrics = results.headlines()["t"]["metrics"]
    assert metrics == pytest.approx(trained.headlines()["t"]["metrics"])
    assert results.averages()["macro_avg"] == metrics["bleu"] / 100
    same = NEW_TRANSFORMER | {"tokenizer": bert, "pre_norm": trained.settings["pre_norm"]}
    with pytest.raises(UserError, match='set source_prefix to "run"'):
        run(**same, **scoring, load_target_train_checkpoint=trained.folder)


def test_a_t5_is_not_scored_without_the_prefix_that_tells_it_to_translate(run, tmp_path):
    config = tiny.CONFIGS["t5"]()
    config.task_specific_params = {"translation_en_to_de": {"prefix": "English to German: "}}
    hf.T5ForConditionalGeneration(config).save_pretrained(tmp_path / "t5")
    tiny.tokenizer().save_pretrained(tmp_path / "t5")
    with pytest.raises(UserError, match='set source_prefix to "English to German:"'):
        run(input_module=tmp_path / "t5", tasks={"t": TRANSLATION}, do_target_task_training=0)
