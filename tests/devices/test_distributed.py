"""Two processes give one process's gradients, scores and predictions."""

import json
import random
import re
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from probing import load_results
from probing.cli import main
from tests import texts, tiny
from tests.processes import ROOT, Script, arguments, free_port, rank_environment

SENTENCES = "se-probing-bigram-shift"
# One step of plain SGD at rate 1 moves each weight by exactly its gradient, whose scale an
# adaptive optimizer would hide. Batches of 3 split unevenly, and those of 1 leave a rank idle.
STEP = {"optimizer": "sgd", "lr": 1, "max_grad_norm": 0, "transfer_paradigm": "finetune"}
STEP |= {"target_train_max_vals": 1, "target_train_val_interval": 1, "accumulation_steps": 2}
STEP |= {"keep_all_checkpoints": 1}
MIXTURE = {"pretrain_tasks": ["uneven", SENTENCES], "target_tasks": ["uneven", SENTENCES]}
MIXTURE |= {"do_target_task_training": 0, "scaling_method": "max_inverse"}
TRAINING = {"transfer_paradigm": "finetune", "lr": 0.003, "max_epochs": 4, "accumulation_steps": 2}
GRADIENTS = {
    "edge": STEP | {"target_tasks": "uneven", "batch_size": 3},
    "idle-rank": STEP | {"target_tasks": "uneven", "batch_size": 1},
    "sentence": STEP | {"target_tasks": SENTENCES, "batch_size": 3},
    "mixture": STEP | MIXTURE | {"batch_size": 3, "max_vals": 1, "val_interval": 6, "lr": 0.05},
}
NEW = texts.NEW_TRANSFORMER | {"tokenizer": "MODEL"}
GRADIENTS |= {
    "mlm": STEP | {"target_tasks": "mlm", "next_sentence": 1, "batch_size": 3},
    "qa": STEP | {"target_tasks": "qa", "batch_size": 3},
    "translation": STEP | NEW | {"target_tasks": "mt", "batch_tokens": 21},
}
SCORES = {
    "tuned": TRAINING | {"target_tasks": ["uneven", SENTENCES], "batch_size": 5},
    "pretrained": TRAINING | MIXTURE | {"batch_size": 5, "optimizer": "lamb"},
    "pretrained-then-probed": {
        "pretrain_tasks": "uneven",
        "target_tasks": SENTENCES,
        "max_epochs": 1,
    },
    "sweep": {
        "target_tasks": ["uneven", SENTENCES],
        "layers": "all",
        "dropout": 0.2,
        "max_epochs": 2,
    }
    | {"analyses": ["control", "mdl", "baselines"], "l2_grid": [0, 0.01], "batch_size": 16},
    "one-probe": {"target_tasks": "uneven", "max_epochs": 3},
}


@pytest.fixture(scope="module")
def folder(bert, data_dir, tmp_path_factory):
    """Each case, run by one process in `one/` and by two in `two/`."""
    folder, generator = tmp_path_factory.mktemp("distributed"), random.Random(0)
    files = {}
    for split, size in ("train", 41), ("val", 5), ("test", 1):
        sentences = [
            generator.choices(tiny.WORDS[:9], k=generator.choice([1, 9])) for _ in range(size)
        ]
        records = [
            tiny.tagged(words, [tiny.WORDS.index(w) // 3 for w in words]) for words in sentences
        ]
        files[split] = tiny.write_edges(folder / f"{split}.json", records)
    shared = {"input_module": bert, "data_dir": data_dir, "uneven": {"kind": "edge", **files}}
    shared |= {"encoder_dropout": 0, "classifier_dropout": 0, "classifier_hid_dim": 16}
    shared |= {"classifier": "mlp"}
    shared |= {"write_preds": "val,test", "cuda": -1, "pool_type": "mean", "exp_name": "x"}
    shared |= {"mlm": texts.MLM, "qa": texts.QA, "mt": texts.TRANSLATION}
    one, two = (
        [
            arguments(
                shared
                | case
                | ({"tokenizer": bert} if "tokenizer" in case else {})
                | {"project_dir": folder / where, "run_name": name}
            )
            for name, case in (GRADIENTS | SCORES).items()
        ]
        for where in ("one", "two")
    )
    assert [main(command) for command in one] == [0] * len(one)
    (folder / "commands.json").write_text(json.dumps(two))
    command = [Path(__file__).with_name("distributed_worker.py"), folder / "commands.json"]
    port = free_port()
    first, second = (
        Script(command, rank_environment(n, port) | {"LOCAL_RANK": str(n), "LOCAL_WORLD_SIZE": "2"})
        for n in range(2)
    )
    with first, second:
        assert [first.wait().returncode, second.wait().returncode] == [0, 0]
    return folder


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(folder, name):
    one, two = folder / "one" / "x" / name, folder / "two" / "x" / name
    files = [
        p.relative_to(one) for p in one.rglob("*.safetensors") if p.parent.name != "statistics"
    ]
    assert len(files) >= 2
    for path in files:
        torch.testing.assert_close(load_file(one / path), load_file(two / path), atol=1e-5, rtol=0)
    before, after = map(load_file, sorted(one.rglob("step-*/model.safetensors")))
    assert max((after[key] - before[key]).abs().max() for key in before) > 1e-2


@pytest.mark.parametrize("name", GRADIENTS)
def test_the_logged_training_loss(folder, name):
    logs = ((folder / where / "x" / name / "log.log").read_text() for where in ("one", "two"))
    one, two = ([float(x) for x in re.findall(r"train_loss: ([^,]+)", log)] for log in logs)
    assert one and two == pytest.approx(one, rel=1e-4)


@pytest.mark.parametrize("name", SCORES)
def test_scores_and_predictions(folder, name, capsys):
    one, two = folder / "one" / "x" / name, folder / "two" / "x" / name
    assert main(["compare", str(one), str(two), "--tolerance", "0.002"]) == 0
    assert "2 processes, cpu" in capsys.readouterr().out
    for task in load_results(one).tasks:
        for split in "val", "test":
            records, probabilities = [], []
            for run in one, two:
                lines = (run / f"{task}_{split}.json").read_text().splitlines()
                records.append([json.loads(line) for line in lines])
                targets = [t for record in records[-1] for t in record.get("targets", [record])]
                probabilities.append([target.pop("preds")["proba"] for target in targets])
            assert records[0] == records[1]
            np.testing.assert_allclose(*probabilities, atol=5e-3)


@pytest.mark.parametrize("name", ["mlm", "qa", "translation"])
def test_a_whole_models_scores_and_predictions(folder, name):
    one, two = folder / "one" / "x" / name, folder / "two" / "x" / name
    assert main(["compare", str(one), str(two), "--tolerance", "0.002"]) == 0
    ours, theirs = ([p.read_text() for p in sorted(run.glob("*_*.json"))] for run in (one, two))
    assert len(ours) == 2
    assert ours == theirs


def test_one_process_writes(folder):
    lines = (folder / "two" / "x" / "results.tsv").read_text().splitlines()
    assert [line.split("\t")[0] for line in lines] == [*GRADIENTS, *SCORES]


@pytest.mark.parametrize(("paradigm", "victim"), [("finetune", 1), ("frozen", 0)])
def test_when_one_rank_dies_the_other_exits(defaults, tmp_path, paradigm, victim):
    endless = {"max_epochs": 10**6, "patience": 10**6, "target_train_val_interval": 5}
    settings = defaults | endless | {"target_tasks": "edges-dpr", "transfer_paradigm": paradigm}
    command, port = [ROOT / "main.py", *arguments(settings)], free_port()
    ranks = [Script(command, rank_environment(rank, port)) for rank in range(2)]
    with ranks[0], ranks[1]:
        deadline = time.monotonic() + 300
        while not list(tmp_path.glob("runs/*/*/checkpoints/*/*.safetensors")):
            assert time.monotonic() < deadline
            assert [rank.process.exitcode for rank in ranks] == [None, None]
            time.sleep(0.1)
        ranks[victim].process.kill()
        assert ranks[1 - victim].wait(timeout=120).returncode != 0
