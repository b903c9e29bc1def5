"""The terminal, `compare`, results.tsv and the report agree, and cope with rows of new analyses."""

import csv

from probing.cli import main
from probing.report.content import content_of
from tests.report.generated import generated_run
from tests.report.page import page_of, table, write_tables


def test_every_output_leaves_out_a_seed_whose_score_is_undefined(tmp_path, capsys):
    run = generated_run(analyses=[], depth=2, splits=["val"])
    for row in run.results:
        row["metrics"]["f1"] = (0.25, None, 0.75)[row["seed"]] if row["layer"] == 1 else 0.1
    print(run)
    assert f"0.5000 ± {0.125**0.5:.4f} (2 of 3 seeds)" in capsys.readouterr().out
    run.save(tmp_path / "results.json")
    assert main(["compare", str(tmp_path)]) == 0
    assert capsys.readouterr().out.count("0.5000") == 2  # macro_avg and f1
    assert run.summary_line().endswith("pos_f1: 0.500")
    (summary,) = table(page_of([run], tmp_path), "summary")
    assert (summary["validation"], summary["seeds"]) == ("0.5000", "2")


def test_rows_of_an_unknown_analysis_are_shown_and_change_no_other_score(tmp_path, capsys):
    run = generated_run(analyses=[], depth=2, seeds=1)
    before = table(page_of([run], tmp_path), "summary"), run.summary_line()
    toys = [
        {"condition": "toy", "layer": 0, "metrics": {"f1": 0.125}, "colour": "red"},
        {"condition": "toy", "layer": 1, "metrics": {"f1": 0.375}},
        {"condition": "chance", "layer": "none", "metrics": {"f1": 0.0625}},
        {"condition": "rank", "layer": 1, "metrics": {"rank": 7.0}},
        {"condition": "rank", "layer": "all", "split": "fold", "metrics": {}, "optimistic": True},
    ]
    run.results += [{"task": "pos", "split": "val", "seed": 0, "n": 500} | row for row in toys]
    print(run)
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("val toy", "0.1250", "0.3750", "f1: chance 0.0625\n"))
    assert (table(page_of([run], tmp_path), "summary"), run.summary_line()) == before
    write_tables([run], tmp_path)
    saved = list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    assert [row["rank"] for row in saved[-2:]] == ["7.0", ""]


def test_a_choice_without_a_learning_rate_is_listed(tmp_path):
    run = generated_run(analyses=[], depth=1, splits=["val"])
    for row in run.results:
        row["chosen"] = {"l2": 0.5 if row["seed"] else 2.0}
    assert table(page_of([run], tmp_path), "layers")[0]["chosen"] == "l2=2.0; l2=0.5"


def scored_by(**scores):
    """A run with a task for each (metric, value), of one layer and one seed."""
    run = generated_run(tasks=list(scores), analyses=[], mode="top", seeds=1, splits=["val"])
    for row in run.results:
        metric, value = scores[row["task"]]
        run.tasks[row["task"]]["metric"] = metric
        row["metrics"] = {metric: value}
    return run


def test_scores_in_different_units_have_no_average(tmp_path, capsys):
    mixed = scored_by(swaps=("log_odds", 5.0), items=("accuracy", 0.75))
    assert "micro_avg: nan, macro_avg: nan, swaps_log_odds: 5.000" in mixed.summary_line()
    mixed.save(tmp_path / "results.json")
    assert main(["compare", str(tmp_path)]) == 0
    assert "2.8750" not in capsys.readouterr().out

    swaps = scored_by(number=("log_odds", 5.0), gender=("log_odds", 2.0))
    assert swaps.averages() == {"micro_avg": 3.5, "macro_avg": 3.5}
    fractions = scored_by(tags=("f1", 0.5), similar=("pearson", 0.75), german=("bleu", 25.0))
    assert fractions.averages() == {"micro_avg": 0.5, "macro_avg": 0.5}


def test_compare_shows_the_margin_of_pairs(tmp_path, capsys):
    run = scored_by(items=("accuracy", 0.75))
    run.results[0]["metrics"]["margin"] = 3.125
    run.save(tmp_path / "results.json")
    assert main(["compare", str(tmp_path)]) == 0
    assert "3.1250" in capsys.readouterr().out


def test_the_report_calls_the_score_of_pairs_the_models():
    run = generated_run(analyses=[], mode="top", seeds=1, splits=["val"])
    run.results[0]["metrics"]["margin"] = 3.125
    (section,) = content_of([run]).sections
    assert [row.name for row in section.charts[0].rows] == ["model (top)"]
