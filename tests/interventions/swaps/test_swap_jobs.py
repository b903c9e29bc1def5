"""A sweep's work is saved as it goes, divided among processes, and cut to fit memory."""

import json
from collections import Counter
from pathlib import Path

import pytest
import torch

import probing
from probing.activations.reruns import Untouched
from probing.experiment import order
from probing.interventions import saver
from probing.interventions.swaps.settings import DIRECTIONS
from probing.interventions.swaps.swapper import Opened
from tests.processes import Script, arguments, free_port, rank_environment
from tests.work import forbid_work

WORKER = Path(__file__).with_name("swap_worker.py")


class KilledError(BaseException):
    """Nothing catches it, so nothing is saved after it."""


def watch_swaps(monkeypatch, most=None):
    """By whether DAS learns from it, and its pairs: how many swaps each batch has."""
    turns = Counter()
    under = Opened.under

    def noting(self, edits, pairs):
        batch = torch.is_grad_enabled(), *pairs.tolist()
        if batch not in turns and len(turns) == most:
            raise KilledError
        turns[batch] += sum(len(edit.questions) for edit in edits)
        return under(self, edits, pairs)

    monkeypatch.setattr(Opened, "under", noting)
    monkeypatch.setattr(order, "write_report", lambda *_: None)
    monkeypatch.setattr(saver, "_CHECKPOINT_SECONDS", 0)
    return turns


@pytest.fixture(scope="module")
def unbroken(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("swaps")
    labels = {"base_label": ".", "src_label": ",", "base_type": "a", "src_type": "b"}
    rows = [{"base": f"a{n}|x{n % 3}", "src": f"bc{n}|x{n % 3}", **labels} for n in range(36)]
    for split, part in ("train", rows[:12]), ("val", rows[12:]):
        (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, part)))
    block = {"kind": "swap", "train": "train.jsonl", "val": "val.jsonl", "layers": [2]}
    block |= {"directions": list(DIRECTIONS), "das_steps": 6, "das_lr": 0.05, "l2": 0.1}
    settings = {"input_module": llama, "data_dir": folder, "run_name": "r", "cuda": -1}
    settings |= {"t": block, "target_tasks": "t", "encode_tokens": 192}
    with pytest.MonkeyPatch.context() as patch:
        turns = watch_swaps(patch)
        return settings, probing.run(**settings, project_dir=folder / "runs"), turns


def assert_alike(results, expected):
    for row, other in zip(results.results, expected.results, strict=True):
        assert row["metrics"] == pytest.approx(other["metrics"], abs=1e-4)


def test_a_killed_sweep_goes_on_where_it_stopped(unbroken, tmp_path):
    settings, expected, all_turns = unbroken
    assert [learns for learns, *_ in all_turns][:7] == [True] * 6 + [False]
    done = []
    for most in 4, 3:  # within DAS, and then after the first batch of scores
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KilledError):
            done.append(watch_swaps(patch, most))
            probing.run(**settings, project_dir=tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        done.append(watch_swaps(patch))
        resumed = probing.run(**settings, project_dir=tmp_path)
    assert all(done)
    # Each batch was done once, and in its turn.
    assert [batch for turns in done for batch in turns.items()] == list(all_turns.items())
    assert resumed.results == expected.results
    assert not (resumed.folder / "checkpoints").exists()


def test_predictions_of_a_finished_sweep_repeat_no_work(unbroken, monkeypatch):
    _, finished, _ = unbroken
    forbid_work(monkeypatch)
    turns = watch_swaps(monkeypatch)
    again = probing.run(finished.folder / "params.conf", write_preds="val")
    assert (again.results, turns) == (finished.results, {})
    assert len((finished.folder / "t_val.json").read_text().splitlines()) == 24


def test_two_processes_divide_the_swaps(unbroken, tmp_path):
    settings, alone, turns = unbroken
    command = arguments(settings | {"project_dir": tmp_path})
    port = free_port()
    first, second = (
        Script([WORKER, tmp_path / f"log{rank}", *command], rank_environment(rank, port))
        for rank in range(2)
    )
    with first, second:
        assert [first.wait().returncode, second.wait().returncode] == [0, 0]
    shares = [sum(map(int, (tmp_path / f"log{rank}").read_text().split())) for rank in range(2)]
    assert sum(shares) == turns.total()
    assert min(shares) > max(shares) / 2
    assert_alike(probing.load_results(tmp_path / "my-experiment/r"), alone)


def test_a_lack_of_memory_changes_no_score(unbroken, tmp_path, monkeypatch):
    settings, expected, _ = unbroken
    rise = Untouched._rise
    failures = []

    def within_limit(self, edits):
        limit = 36 if torch.is_grad_enabled() else 20
        if sum(len(edited.rerun.cells.nodes) for edited in edits) > limit:
            failures.append(torch.is_grad_enabled())
            raise torch.OutOfMemoryError("out of memory")
        return rise(self, edits)

    watch_swaps(monkeypatch)
    monkeypatch.setattr(Untouched, "_rise", within_limit)
    assert_alike(probing.run(**settings, project_dir=tmp_path), expected)
    assert {*failures} == {True, False}
