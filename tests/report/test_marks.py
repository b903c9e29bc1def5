"""Optimistic scores and borrowed probes are named wherever scores are shown. The generated rows
carry no mark, like those of 0.1.0, and get theirs when they are loaded from a file of format 1."""

import csv
import json

import pytest

from probing.cli import main
from probing.report.terminal import summary_text
from probing.results.file import Results
from tests.report.generated import generated_run
from tests.report.page import figure, page_of, table, text, write_figures, write_tables


def through_format_1(run, folder):
    stored = {"format_version": 1, "version": "0.1.0", "run": run.run, "settings": run.settings}
    stored |= {"tasks": run.tasks, "results": run.results}
    (folder / "results.json").write_text(json.dumps(stored))
    return Results.load(folder)


def borrowing():
    run = generated_run(tasks=["pos", "web"], analyses=[])
    run.results = [row for row in run.results if (row["task"], row["split"]) != ("web", "val")]
    run.tasks["web"] |= {"probes_of": "pos", "best_layer": 3, "splits": {"test": {"data": "1"}}}
    return run


def test_validation_is_marked_in_the_page_and_in_every_export(tmp_path):
    run = through_format_1(generated_run(analyses=["control"], depth=2), tmp_path)
    page = page_of([run], tmp_path)
    marked = {"heat-map": True, "scores-val": True, "scores-test": False, "selectivity": False}
    assert {name: "optimistic" in text(figure(page, name)) for name in marked} == marked
    for path in write_figures([run], tmp_path):
        assert ("optimistic" in path.read_text()) == marked[path.stem.removesuffix("_pos")]
    write_tables([run], tmp_path)
    for name in "summary", "layers_pos", "metrics_pos", "baselines_pos":
        assert "on validation are optimistic" in (tmp_path / f"{name}.tex").read_text()
        assert (tmp_path / f"{name}.csv").read_text().endswith(',"validation"\n')
    assert "optimistic" not in (tmp_path / "labels_pos.tex").read_text()
    for row in csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()):
        assert bool(row["optimistic"]) == (row["split"] == "val")


@pytest.mark.parametrize(
    ("mode", "facts", "expected"),
    [
        ("top", {"trained_from": "abc"}, True),
        ("top", {"trained_from": None}, False),  # the checkpoint's own head
        ("top", {"settings": {"use_classifier": "other"}}, False),
        (None, {"settings": {"use_classifier": "other"}}, True),  # its own split chose the layer
        (None, {"probes_of": "other", "provenance": {}}, False),  # 0.2.0 marked its own rows
    ],
)
def test_only_a_split_that_chose_something_is_optimistic(mode, facts, expected, tmp_path):
    run = generated_run(mode=mode, analyses=["baselines"])
    run.tasks["pos"] |= facts
    for row in through_format_1(run, tmp_path).table():
        was_chosen = row["split"] == "val" and "majority" not in row["condition"]
        assert row["optimistic"] == (expected and was_chosen)


def test_a_borrower_that_is_scored_on_the_lenders_validation_set_is_optimistic():
    run = borrowing()
    assert not run.is_optimistic(run.headlines("test")["web"])
    run.tasks["web"]["splits"]["test"] = run.tasks["pos"]["splits"]["val"]
    assert run.is_optimistic(run.headlines("test")["web"])


def test_a_borrower_with_only_a_test_set_is_shown_at_the_lenders_layer(tmp_path, capsys):
    run = through_format_1(borrowing(), tmp_path)
    score = 0.892 - 0.4 / 36  # its own peak is a layer higher
    note = "web: scored with the probes of pos; the best layer is pos's"
    page = page_of([run], tmp_path)
    own, borrower = table(page, "summary")
    assert (borrower["best layer"], borrower["test"]) == ("3", f"{score:.4f}")
    assert (borrower["probes of"], borrower["optimistic"]) == ("pos", "")
    assert own["optimistic"] == "validation"
    assert note in text(page)
    assert run.summary_line().endswith(f"pos_test_f1: 0.892, web_test_f1: {score:.3f}")
    run.save(tmp_path / "results.json")
    for show in lambda: print(summary_text(run, ["web"])), lambda: main(["compare", str(tmp_path)]):
        show()
        printed = capsys.readouterr().out
        assert note in printed
        assert f"{score:.4f}" in printed
