"""The phases, and what a run writes."""

import json
import logging
import re
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import f1_score

import probing
from probing import UserError
from probing.core.site import Site
from probing.encoder.encoder import Encoder
from tests import tiny
from tests.samples import TASK_NAMES
from tests.work import watch_texts

NER, SENTENCES = "edges-ner-ontonotes", "se-probing-bigram-shift"
LEARN = {"lr": 0.02, "max_epochs": 20, "pool_type": "mean"}


def metrics(results, task=None):
    return [row["metrics"] for row in results.results if task in (None, row["task"])]


@pytest.mark.parametrize("name", TASK_NAMES)
def test_each_of_jiants_tasks_learns_its_sample(run, name):
    results = run(target_tasks=name, transformers_output_mode="only", **LEARN)
    assert [row["split"] for row in results.results] == ["val", "test"]
    assert results.averages("test")["macro_avg"] >= 0.9


@pytest.mark.parametrize("family", ["roberta", "gpt2", "llama", "t5"])
@pytest.mark.parametrize("paradigm", ["frozen", "finetune"])
def test_each_family_of_encoders(run, tmp_path, family, paradigm):
    folder = tiny.save_model(family, tmp_path / family)
    settings = {"transformers_output_mode": "mix", "transfer_paradigm": paradigm, "lr": 0.01}
    results = run(input_module=folder, target_tasks=NER, max_epochs=25, **settings)
    assert tiny.scores(results)["mix"] >= 0.9


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"top": [2]}),
        ({"transformers_output_mode": "only"}, {"only": [-1]}),
        ({"transformers_output_mode": "cat", "transformers_max_layer": 1}, {"cat": [-1, 1]}),
        ({"transformers_output_mode": "mix"}, {"mix": [-1, 1, 2]}),
        ({"layers": "all", "transformers_max_layer": 1}, {0: [0], 1: [1]}),
        ({"layers": [2, 0]}, {0: [0], 2: [2]}),
    ],
)
def test_which_layers_are_read_from_a_frozen_encoder(run, bert, monkeypatch, settings, expected):
    calls, forward = [], Encoder.forward

    def watching(self, batch, layers):
        calls.append((self, tuple(layers), any(module.training for module in self.modules())))
        return forward(self, batch, layers)

    monkeypatch.setattr(Encoder, "forward", watching)
    results = run(target_tasks=NER, **settings)
    assert list(tiny.scores(results)) == list(expected)
    encoder, layers, _ = calls[-1]
    assert list(layers) == sorted({Site(n) for read in expected.values() for n in read})
    audited = tuple(sorted({min(Site(1), layers[-1]), layers[-1]}))
    assert set(calls) == {(encoder, layers, False), (encoder, audited, False)}
    assert encoder.fingerprint() == tiny.load(bert).fingerprint()
    assert not list(results.folder.rglob("model.safetensors"))


def test_the_files_of_a_sweep(run):
    results = run(
        target_tasks=["edges-spr2", SENTENCES],
        layers="all",
        seeds=[5, 6],
        write_preds="val",
        lr=0.02,
        **{"exp_name": "e", "run_name": "007", "tensorboard": 1, "list_params": 1},
    )
    folder = results.folder
    assert folder.parts[-2:] == ("e", "007")
    assert "head.classifier.0.weight [16, 32]" in (folder / "log.log").read_text()
    assert "edges-spr2" in (folder / "report.html").read_text()
    assert b"edges-spr2/layer2_seed6/val_score" in next(folder.glob("tensorboard/*")).read_bytes()
    stored = json.loads((folder / "results.json").read_text())
    assert stored["format_version"] == 2
    assert len(stored["results"]) == 2 * 2 * 3 * 2
    assert len(list(folder.glob("probes/*/*"))) == 2 * 3 * 2

    (best,) = tiny.rows(results, task="edges-spr2", seed=5, layer=results.best_layer("edges-spr2"))
    lines = (folder / "edges-spr2_val.json").read_text().splitlines()
    targets = [target for line in lines for target in json.loads(line)["targets"]]
    gold = [
        [label in t["label"] for label in stored["tasks"]["edges-spr2"]["labels"]] for t in targets
    ]
    predicted = np.array([target["preds"]["proba"] for target in targets]) >= 0.5
    assert f1_score(gold, predicted, average="micro") == pytest.approx(best["metrics"]["f1"])
    names = np.array(stored["tasks"]["edges-spr2"]["labels"])
    assert [target["preds"]["label"] for target in targets] == [list(names[p]) for p in predicted]

    def best_mean(task, metric):
        seeds = stored["tasks"][task]["cross_selected"]["val"]
        return np.mean([seed["metrics"][metric] for seed in seeds])

    f1, accuracy = best_mean("edges-spr2", "f1"), best_mean(SENTENCES, "accuracy")
    line = (folder.parent / "results.tsv").read_text()
    start = f"007\tmicro_avg: {(2 * f1 + accuracy) / 3:.3f}, macro_avg: {(f1 + accuracy) / 2:.3f}, "
    assert re.fullmatch(rf"{start}edges-spr2_mcc: .*edges-spr2_f1: {f1:.3f}, .*\n", line)


def test_params_conf_repeats_the_run_with_the_tasks_added_later(run, data_dir, tmp_path):
    run(target_tasks=NER, run_name="r", layers=[0, 1], dropout=0.1, lr=0.01)
    run(
        target_tasks=NER,
        run_name="r",
        layers=[0, 1],
        dropout=0.1,
        lr=0.01,
        do_target_task_training=0,
    )
    moved = shutil.copytree(data_dir, tmp_path / "moved")
    (moved / "bigram_shift.txt").write_text((data_dir / "subj_number.txt").read_text())
    both = run(target_tasks=SENTENCES, run_name="r", classifier="log_reg", data_dir=moved)
    assert list(both.tasks) == [NER, SENTENCES]
    again = probing.run(both.folder / "params.conf", run_name="again")
    assert again.folder != both.folder
    assert again.results == both.results


def test_a_named_run_refuses_other_training_settings_and_loses_nothing(run):
    folder = run(target_tasks=NER, run_name="r").folder
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    with pytest.raises(
        UserError, match=r"random_seed was 1234 and is now 1.*\.lr was null and is now 0.5"
    ):
        run(target_tasks=NER, run_name="r", lr=0.5, random_seed=1)
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before
    run(target_tasks=NER, run_name="r", write_preds="test", cuda="auto", load_model=0)
    assert (folder / f"{NER}_test.json").exists()


def test_a_run_that_saved_nothing_does_not_hold_its_name(run):
    with pytest.raises(probing.ProbingError, match="lower `lr`"):
        run(target_tasks=NER, run_name="r", optimizer="sgd", lr=1e38, max_grad_norm=0)
    assert run(target_tasks=NER, run_name="r").results


def test_two_commands_cannot_use_one_folder_at_once(run):
    from filelock import FileLock

    with FileLock(run(target_tasks=NER).folder / ".lock"), pytest.raises(UserError, match="in use"):
        run(target_tasks=NER)


@pytest.mark.parametrize("change", ["train", "test", "weights", "tokenizer"])
def test_inputs_changed_in_place_give_a_fresh_runs_result(run, tmp_path, change):
    model = tiny.save_model("bert", tmp_path / "model")
    records = [tiny.tagged(tiny.WORDS[i : i + 4], "ABAB" if i % 3 else "BBAA") for i in range(40)]
    files = {s: tiny.write_edges(tmp_path / f"{s}.json", records) for s in ("train", "val", "test")}
    settings = {
        "overlap": "keep",
        "input_module": model,
        "tasks": {"t": {"kind": "edge", **files}},
        "write_preds": "test",
    }
    old = run(**settings)
    if change == "weights":
        tiny.save_model("bert", model, seed=1)
    elif change == "tokenizer":
        tiny.tokenizer([*tiny.VOCABULARY[:5], *tiny.VOCABULARY[:4:-1]]).save_pretrained(model)
    else:
        files[change].write_text(files[change].read_text().replace("w1", "w2"))
    warm, fresh = run(**settings), run(**settings, project_dir=tmp_path / "fresh")
    assert warm.folder == old.folder
    assert metrics(warm) == metrics(fresh) != metrics(old)
    assert metrics(probing.load_results(old.folder / "superseded" / "1")) == metrics(old)
    assert len((old.folder.parent / "results.tsv").read_text().splitlines()) == 1


def test_each_target_is_fine_tuned_from_the_same_encoder(run, bert):
    settings = {"transfer_paradigm": "finetune", "lr": 0.01}
    both, alone = (
        run(target_tasks=[NER, SENTENCES], **settings),
        run(target_tasks=SENTENCES, **settings),
    )
    path = f"encoders/{SENTENCES}/top_seed1234"
    prints = [
        tiny.load(folder).fingerprint()
        for folder in (both.folder / path, alone.folder / path, bert)
    ]
    assert prints[0] == prints[1] != prints[2]


def test_target_probes_read_the_pretrained_encoder(run):
    probes = {"target_tasks": "edges-dpr", "layers": "all", "lr": 0.01}
    shaped = run(pretrain_tasks=[NER, SENTENCES], run_name="r", **probes)
    assert metrics(shaped) != metrics(run(**probes))
    assert metrics(shaped) == metrics(
        run(input_module=shaped.folder / "pretrain/encoder", **probes)
    )
    pattern = shaped.folder.parent / "r*"
    assert metrics(shaped) == metrics(run(load_target_train_checkpoint=pattern, **probes))
    assert run(pretrain_tasks=[NER, SENTENCES], do_pretrain=0, run_name="r", **probes) == shaped
    assert probing.run(shaped.folder / "params.conf", run_name="again").results == shaped.results


@pytest.mark.parametrize("paradigm", ["frozen", "finetune"])
def test_jiants_way_to_train_one_task_honours_the_paradigm(run, paradigm):
    phases = {"pretrain_tasks": NER, "target_tasks": NER, "do_target_task_training": 0}
    results = run(**phases, transfer_paradigm=paradigm, **LEARN)
    assert tiny.scores(results)["top"] >= 0.9
    assert (results.folder / "pretrain" / "encoder").exists() == (paradigm == "finetune")


def test_pretraining_stops_on_the_task_named(run):
    phases = {"pretrain_tasks": [NER, SENTENCES], "target_tasks": [NER, SENTENCES], "lr": 0.01}
    for method in NER, "auto":
        results = run(**phases, do_target_task_training=0, early_stopping_method=method)
        path = results.folder / f"pretrain/probes/{NER}/top_seed1234.safetensors"
        best = probing.probes.saved.SavedProbe.load(path).merit
        own = results.headlines()[NER]["metrics"]["f1"]
        assert best == pytest.approx(own if method == NER else results.averages()["macro_avg"])


def test_a_pretraining_head_is_reused_only_if_allowed(run):
    settings = {"pretrain_tasks": NER, "target_tasks": NER, **LEARN, NER: {"lr": 1e-9}}
    settings["seeds"] = [9]  # the encoder has adapted to the initial weights of random_seed's head
    found = [run(**settings, allow_reuse_of_pretraining_parameters=allowed) for allowed in (0, 1)]
    assert tiny.scores(found[0])["top"] < 0.9 <= tiny.scores(found[1])["top"]


def test_evaluating_with_other_probes(run, data_dir, tmp_path):
    test = data_dir / "edges/ontonotes/ner/test.json"
    other = {"kind": "edge", "val": test, "use_classifier": NER}
    trained = run(target_tasks=["other", NER], other=other, layers=[0, 2], lr=0.01)
    assert metrics(trained, "other") == [row["metrics"] for row in trained.rows(NER, "test")]

    later = {"layers": [0, 2], "load_eval_checkpoint": trained.folder, "do_target_task_training": 0}
    assert metrics(run(target_tasks=NER, **later)) == metrics(trained, NER)
    assert metrics(run(target_tasks="other", other=other, **later)) == metrics(trained, "other")
    for change, message in [
        ({"classifier_span_pooling": "max"}, "was trained with classifier_span_pooling = attn"),
        ({"layers": [1]}, "no such probe"),
        ({"input_module": tiny.save_model("bert", tmp_path / "m", seed=1)}, "other weights"),
        ({"load_eval_checkpoint": "none"}, "no probe to be evaluated with"),
        ({"do_target_task_training": 1}, "would go unscored"),
    ]:
        with pytest.raises(UserError, match=message):
            run(target_tasks=NER, **later | change)


def test_data_fractions_are_nested_and_alone_are_encoded(run, monkeypatch):
    seen = watch_texts(monkeypatch)
    for fraction, total in (0.1, 6), (0.5, 30):
        run(target_tasks=NER, target_train_data_fraction=fraction)
        assert len(seen) == total + 40


def test_the_callers_random_state_is_kept(run):
    state = torch.get_rng_state()
    folder = run(target_tasks=NER, transfer_paradigm="finetune").folder
    assert torch.equal(state, torch.get_rng_state())
    assert load_file(next(folder.glob("encoders/*/*/model.safetensors")))


def test_a_grid_goes_on_without_a_point_that_diverges(run):
    wild = {"target_tasks": NER, "optimizer": "sgd", "max_grad_norm": 0}
    results = run(**wild, lr_grid=[0.1, 1e38])
    assert metrics(results) == metrics(run(**wild, lr=0.1))
    with pytest.raises(probing.ProbingError, match="diverged at every grid point"):
        run(**wild, lr_grid=[1e38, 2e38])


def test_analyses_are_not_scored_against_other_training_data(run):
    settings = {"target_tasks": NER, "analyses": "control"}
    later = {"load_eval_checkpoint": run(**settings).folder, "do_target_task_training": 0}
    assert tiny.scores(run(**settings, **later), condition="control")
    with pytest.raises(UserError, match="the analyses need the training"):
        run(**settings, **later, target_train_data_fraction=0.5)


def test_settings_that_a_pretraining_head_cannot_honour_are_named(run, caplog):
    run(pretrain_tasks=NER, target_tasks=NER, do_target_task_training=0, layers="all", seeds=[1])
    assert "no effect: layers, seeds" in caplog.text


def test_the_log_files_detail_stays_out_of_the_callers_log(run, caplog):
    caplog.set_level(logging.INFO)
    caplog.handler.setLevel(logging.NOTSET)
    folder = run(target_tasks=NER).folder
    assert {record.levelname for record in caplog.records} == {"INFO"}
    assert "DEBUG" in (folder / "log.log").read_text()


def test_a_cache_that_cannot_be_written_is_a_clear_error(run, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="set cache_dir"):
        run(target_tasks=NER, cache_dir=tmp_path / "file")


def test_a_sweeps_store_serves_a_mix_without_another_pass(run, monkeypatch):
    run(target_tasks=NER, layers="all")
    monkeypatch.delattr(probing.encoder.windows.Windows, "encode")
    assert list(tiny.scores(run(target_tasks=NER, transformers_output_mode="mix"))) == ["mix"]
