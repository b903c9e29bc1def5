import errno
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from probing import load_results
from probing.cli import main
from probing.files import archive
from probing.training.checkpoints import Checkpoints
from probing.training.learner import Learner
from tests.processes import arguments, run_script
from tests.texts import MLM, NEW_TRANSFORMER, QA, TRANSLATION
from tests.work import forbid_work

# All three phases, both paradigms, and dropout everywhere.
EVERYTHING = {
    "pretrain_tasks": ["edges-dpr", "se-probing-odd-man-out", "m", "q"],
    **{"m": MLM, "q": QA, "keep_all_checkpoints": 1},
    "target_tasks": ["generated-pos", "edges-spr2"],
    "generated-pos": {"training_data_fraction": 0.15, "seeds": [1, 2], "max_epochs": 1},
    "edges-spr2": {"transfer_paradigm": "finetune", "optimizer": "lamb"},
    **{"dropout": 0.1, "lr": 0.003, "lr_patience": 0, "write_preds": "val", "run_name": "r"},
}


def test_a_run_killed_at_random_moments_ends_as_an_unbroken_one(defaults, tmp_path):
    runs = []
    for seed in "never", "1":
        command = arguments(defaults | EVERYTHING | {"project_dir": tmp_path / seed})
        killer = [Path(__file__).with_name("killer.py"), seed, tmp_path / "deaths"]
        run_script([*killer, *command]).check_returncode()
        runs.append(tmp_path / seed / "my-experiment" / "r")
    assert {"extraction", "training", "saving"} <= set((tmp_path / "deaths").read_text().split())
    assert "continuing from step" in (runs[1] / "log.log").read_text()
    files = [sorted(p.relative_to(run) for p in run.rglob("*") if p.is_file()) for run in runs]
    assert files[0] == files[1]
    for path in (path for path in files[0] if path.suffix == ".safetensors"):
        torch.testing.assert_close(*(load_file(run / path) for run in runs), atol=0, rtol=0)
    assert load_results(runs[0]).table() == load_results(runs[1]).table()
    for name in "../results.tsv", "edges-spr2_val.json":
        assert (runs[0] / name).read_text() == (runs[1] / name).read_text()


@pytest.fixture
def steps(monkeypatch):
    """The steps taken. Setting `stop` interrupts that one, as Ctrl-C does."""

    class Steps(list):
        stop = None

    taken, step = Steps(), Learner.step

    def counting(self, number):
        if number == taken.stop:
            taken.stop = None
            raise KeyboardInterrupt
        taken.append(number)
        step(self, number)

    monkeypatch.setattr(Learner, "step", counting)
    return taken


SHORT = {"target_tasks": "edges-dpr", "target_train_val_interval": 4, "run_name": "r"}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_ctrl_c_keeps_the_checkpoint_and_a_finished_run_is_not_repeated(
    defaults, run, steps, tmp_path, capsys, precision
):
    command = arguments(defaults | SHORT | {"precision": precision})
    steps.stop = 6
    assert main(command) == 1
    assert "run the same command to continue" in capsys.readouterr().err
    assert [main(command), main(command)] == [0, 0]
    assert steps == [*range(6), *range(4, 12)]
    folder = tmp_path / "runs" / "my-experiment"
    assert len((folder / "results.tsv").read_text().splitlines()) == 1
    assert not (folder / "r" / "checkpoints").exists()
    unbroken = run(**SHORT | {"run_name": "unbroken", "precision": precision})
    weights = [
        load_file(f / "probes/edges-dpr/top_seed1234.safetensors")
        for f in (folder / "r", unbroken.folder)
    ]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_translation_goes_on_as_if_unbroken(run, bert, steps):
    settings = NEW_TRANSFORMER | {"tokenizer": bert, "t": TRANSLATION, "pretrain_tasks": "t"}
    settings |= {"target_tasks": [], "batch_tokens": 200, "val_interval": 4, "max_epochs": 2}
    steps.stop = 10
    with pytest.raises(KeyboardInterrupt):
        run(**settings, run_name="broken")
    folders = [run(**settings, run_name=name).folder for name in ("broken", "unbroken")]
    assert steps[:12] == [*range(10), 8, 9]
    weights = (load_file(folder / "pretrain/encoder/model.safetensors") for folder in folders)
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("paradigm", ["frozen", "finetune"])
def test_a_run_that_stops_just_after_saving_leaves_no_checkpoint(run, monkeypatch, paradigm):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoints, "discard", lambda _: 1 / 0)
        run(**SHORT, transfer_paradigm=paradigm)
    forbid_work(monkeypatch)
    assert not (run(**SHORT, transfer_paradigm=paradigm).folder / "checkpoints").exists()


def test_load_model_0_starts_again(defaults, steps):
    steps.stop = 6
    assert [main(arguments(defaults | SHORT | {"load_model": 0})) for _ in range(2)] == [1, 0]
    assert steps == [*range(6), *range(12)]


def test_a_full_disk_leaves_the_last_good_checkpoint(defaults, steps, monkeypatch, capsys):
    save_file = archive.save_file

    def filling(tensors, path, metadata):
        save_file(tensors, path, metadata)
        if len(steps) == 8:
            steps.append("full")
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(archive, "save_file", filling)
    assert main(arguments(defaults | SHORT)) == 1
    assert "no space left to write it; what was saved before is intact" in capsys.readouterr().err
    assert main(arguments(defaults | SHORT)) == 0
    assert steps == [*range(8), "full", *range(4, 12)]


def test_keeping_and_deleting_checkpoints(run):
    kept = run(**SHORT, keep_all_checkpoints=1, delete_checkpoints_when_done=1).folder
    names = {path.stem for path in kept.glob("checkpoints/*/*")}
    assert names == {"probes.step4", "probes.step8", "probes.step12"}
    gone = run(
        **SHORT | {"run_name": "b"}, transfer_paradigm="finetune", delete_checkpoints_when_done=1
    )
    assert gone.results
    assert [path.parent.name for path in gone.folder.rglob("*.safetensors")] == ["statistics"]


@pytest.mark.parametrize(
    ("paradigm", "kept"),
    [("frozen", "checkpoints/*/*.step*"), ("finetune", "steps/*/*/*/model.safetensors")],
)
def test_starting_again_moves_the_kept_steps_aside(run, steps, tmp_path, paradigm, kept):
    settings = SHORT | {"keep_all_checkpoints": 1, "transfer_paradigm": paradigm, "load_model": 0}
    folder, steps.stop = tmp_path / "runs/my-experiment/r", 10
    with pytest.raises(KeyboardInterrupt):
        run(**settings)
    before = {path.relative_to(folder): path.read_bytes() for path in folder.glob(kept)}
    assert len(before) >= 2
    run(**settings)
    assert {path: (folder / "superseded/1" / path).read_bytes() for path in before} == before
    assert len(list(folder.glob(kept))) == len(before) + 1
