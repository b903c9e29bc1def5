"""The run folders that release 0.1.0 left open whole, and its commands still run in them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import probing
from tests.release import commands
from tests.release.commands import COMMANDS
from tests.work import watch_work


@pytest.fixture
def root(tmp_path):
    root = shutil.copytree(Path(__file__).parent / "folders" / "0.1.0", tmp_path / "old")
    for path in [*root.rglob("*.conf"), *root.rglob("*.json")]:
        path.write_text(path.read_text().replace("SAMPLES", str(root)))
    return root


def arguments(name, root):
    """With the changelog's step back: the `max_epochs` of these commands chooses no solver."""
    return commands.arguments(name, root) | {"solver": "sgd"}


def stored_rows(folder):
    return json.loads((folder / "results.json").read_text())["results"]


def metrics(rows):
    return {(row["task"], row["condition"], row["layer"]): row["metrics"] for row in rows}


def but_mcc(rows):
    """Saved rows keep an `mcc` that is defined otherwise."""
    return {key: values | {"mcc": None} for key, values in metrics(rows).items()}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_field_of_every_row_opens(name, root):
    folder = root / "runs/my-experiment" / name
    before = (folder / "results.json").read_bytes()
    results = probing.load_results(folder)
    for stored, opened in zip(stored_rows(folder), results.results, strict=True):
        assert stored.items() <= opened.items()
    assert all(entry["settings"]["solver"] == "sgd" for entry in results.tasks.values())
    assert (folder / "results.json").read_bytes() == before


@pytest.mark.parametrize("name", COMMANDS)
def test_its_command_gives_what_a_new_folder_gets_and_keeps_the_old_scores(name, root):
    folder = root / "runs/my-experiment" / name
    stored = stored_rows(folder)
    again = probing.run(**arguments(name, root))
    fresh = probing.run(**arguments(name, root) | {"run_name": "fresh"})
    assert metrics(again.results).keys() == metrics(fresh.results).keys() >= metrics(stored).keys()
    for key, expected in metrics(fresh.results).items():
        assert metrics(again.results)[key] == pytest.approx(expected, abs=1e-6)
    assert stored_rows(folder / "superseded/1") == stored


def test_a_trained_encoder_is_not_trained_again(root, monkeypatch):
    stored = stored_rows(root / "runs/my-experiment/tuned")
    done = watch_work(monkeypatch)
    assert but_mcc(probing.run(**arguments("tuned", root)).results) == but_mcc(stored)
    assert done == []


def test_a_probe_without_a_checksum_is_not_trusted(root):
    path = root / "runs/my-experiment/borrowed/probes/t/layer1_seed1234.safetensors"
    before = but_mcc(probing.load_results(path.parents[2]).results)
    path.write_bytes(path.read_bytes()[:-150] + bytes(150))
    assert but_mcc(probing.run(**arguments("borrowed", root)).results) == before


def test_another_run_scores_its_probes_as_they_are(root):
    folder = root / "runs/my-experiment/borrowed"
    only_scoring = {"load_eval_checkpoint": folder, "do_target_task_training": 0, "run_name": "new"}
    scored = probing.run(**arguments("borrowed", root) | only_scoring)
    assert but_mcc(scored.results) == but_mcc(stored_rows(folder))
    assert not any("other training" in notice for notice in scored.tasks["t"]["notices"])


def test_a_fine_tuned_probe_gives_its_stored_score(root):
    folder = root / "runs/my-experiment/tuned"
    records = [json.loads(line) for line in (root / "edges.json").read_text().splitlines()]
    spans = [[target["span1"] for target in record["targets"]] for record in records]
    gold = [np.ravel(target["label"])[0] for record in records for target in record["targets"]]
    answers = probing.load_probe(folder, "t").predict([record["text"] for record in records], spans)
    (row,) = stored_rows(folder)
    assert np.mean(np.equal(answers, gold)) == pytest.approx(row["metrics"]["acc"])
