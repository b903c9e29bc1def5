"""Every job is saved, resumed and divided: erasure's passes and the refits too."""

import signal
from pathlib import Path

import pytest

import probing
from probing.estimators.linear import lbfgs
from tests import decoders, tiny
from tests.processes import Script, arguments, free_port, rank_environment, run_script
from tests.work import forbid_work, watch_work

WORKER = Path(__file__).with_name("pass_worker.py")
NEVER = -1


@pytest.fixture(scope="module")
def erasure(llama, tmp_path_factory):
    """Settings for an erasure of several batches under two behaviours, and its unbroken run."""
    folder = tmp_path_factory.mktemp("erasure")
    rows = decoders.statements(48)
    (folder / "t.csv").write_text(
        "text,label\n" + "".join(f"{r['text']},{r['label']}\n" for r in rows)
    )
    rows = decoders.statements(48, seed=1)
    pairs = (f"{a['text']},{b['text']}\n" for a, b in zip(rows[::2], rows[1::2], strict=True))
    (folder / "p.csv").write_text("sentence_good,sentence_bad\n" + "".join(pairs))
    settings = {
        **{"input_module": llama, "data_dir": folder, "run_name": "r", "cuda": -1},
        **{"t": {"kind": "sentence", "train": "t.csv", "folds": 2}, "target_tasks": "t"},
        **{"p": {"kind": "pairs", "val": "p.csv"}, "behaviours": ["p", "lm"], "encode_tokens": 48},
        **{"classifier": "log_reg", "layers": [1, 2], "analyses": ["erasure", "ranking"]},
    }
    command = arguments(settings | {"project_dir": folder / "unbroken"})
    run_script([WORKER, folder / "log", NEVER, *command]).check_returncode()
    results = probing.load_results(folder / "unbroken/my-experiment/r")
    return settings, results, (folder / "log").read_text().splitlines()


def test_a_killed_erasure_goes_on_where_it_stopped(erasure, tmp_path):
    settings, unbroken, batches = erasure
    assert len(batches) > 10
    command = arguments(settings | {"project_dir": tmp_path})
    statuses = [
        run_script([WORKER, tmp_path / "log", n, *command]).returncode for n in (3, 6, NEVER)
    ]
    assert statuses == [-signal.SIGKILL, -signal.SIGKILL, 0]
    assert (tmp_path / "log").read_text().splitlines() == batches  # each once, and in their order
    resumed = probing.load_results(tmp_path / "my-experiment/r")
    assert resumed.results == unbroken.results
    assert not (resumed.folder / "checkpoints").exists()


def test_two_processes_divide_the_passes(erasure, tmp_path):
    settings, alone, batches = erasure
    command = arguments(settings | {"project_dir": tmp_path})
    port = free_port()
    first, second = (
        Script([WORKER, tmp_path / f"log{rank}", NEVER, *command], rank_environment(rank, port))
        for rank in range(2)
    )
    with first, second:
        assert [first.wait().returncode, second.wait().returncode] == [0, 0]
    shares = [(tmp_path / f"log{rank}").read_text().splitlines() for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == sorted(batches)
    assert abs(len(shares[0]) - len(shares[1])) <= 3  # by one batch of the pairs, and of each fold
    together = probing.load_results(tmp_path / "my-experiment/r")
    for row, expected in zip(together.results, alone.results, strict=True):
        if row["condition"] != "guarded":  # whose classes tie, so that rounding alone picks one
            assert row["metrics"] == pytest.approx(expected["metrics"], abs=1e-5)


def test_predictions_of_a_finished_erasure_repeat_no_pass(erasure, monkeypatch):
    _, finished, _ = erasure
    forbid_work(monkeypatch)
    again = probing.run(finished.folder / "params.conf", write_preds="val")
    assert again.results == finished.results
    assert len((finished.folder / "t_val.json").read_text().splitlines()) == 48


def test_only_a_missing_job_is_done_again(erasure, monkeypatch):
    _, finished, _ = erasure
    (finished.folder / "statistics/t.safetensors").unlink()
    (finished.folder / "jobs/t/fold2_erased-lm_layer2_seed1234.safetensors").unlink()
    (finished.folder / "jobs/t/fold1_top_k4_layer1_seed1234.safetensors").write_bytes(b"damaged")
    done = watch_work(monkeypatch)
    again = probing.run(finished.folder / "params.conf")
    assert sorted(done) == [
        ("t", "fold1_top_k4_layer1_seed1234"),
        ("t", "fold2_erased-lm_layer2_seed1234"),
    ]
    for row, expected in zip(again.results, finished.results, strict=True):
        assert row["metrics"] == pytest.approx(expected["metrics"], abs=1e-5)


def test_refits_report_that_they_did_not_converge(erasure, tmp_path, monkeypatch):
    settings, converged, _ = erasure
    assert not [row for row in converged.results if "converged" in row]
    monkeypatch.setattr(lbfgs, "MOST_STEPS", 1)
    results = probing.run(**settings | {"project_dir": tmp_path, "behaviours": ["p"]})
    for condition in "probe", "top_k", "random_k", "guarded":
        assert {row.get("converged") for row in tiny.rows(results, condition)} == {False}
    assert not any("converged" in row for row in tiny.rows(results, "erased"))
    (notice,) = (each for each in results.tasks["t"]["notices"] if "converged" in each)
    assert notice.endswith("more have not converged")
