"""What goes into a paper unedited: floats, panels, and corrected p."""

import csv
from xml.etree import ElementTree

import pytest
from scipy.stats import binomtest

import probing
from probing.cli import main
from probing.core.intervals import holm
from probing.report.table import HOLM
from tests import tiny
from tests.report.generated import generated_run, score
from tests.report.page import write_figures, write_tables


def texts(path):
    found = ElementTree.parse(path).findall(".//{*}text")
    return " ".join(each.text or "" for each in found)


def test_two_models_stand_side_by_side_with_what_the_numbers_are(tmp_path):
    write_tables([generated_run("deep_one", depth=6), generated_run("shallow", depth=4)], tmp_path)
    table = (tmp_path / "paper-layers_pos.tex").read_text()
    assert r"Layer & deep\_one & shallow" in table
    row = next(line for line in table.splitlines() if line.startswith("1 & "))
    means = [score(1, depth, depth // 2, seed=1, split="test") for depth in (6, 4)]
    assert [cell.split()[0] for cell in row.split(" & ")[1:]] == [f"{x:.3f}" for x in means]
    caption = table[table.index(r"\caption") :]
    assert all(said in caption for said in ("F1", "test", "3 seeds", r"95\%"))


def test_a_figure_has_no_title_says_its_basis_and_keeps_the_majority(tmp_path):
    write_figures([generated_run(tasks=("pos", "ner"))], tmp_path)
    single, panels = (texts(tmp_path / f"{x}.svg") for x in ("scores-test_pos", "panels-test"))
    for shown in single, panels:
        assert all(said in shown for said in ("F1", "test", "3 seeds", "95%", "majority"))
    assert "pos" not in single.split() and {"pos", "ner"} <= set(panels.split())
    widths = (
        float(ElementTree.parse(tmp_path / f"{x}.svg").getroot().get("width").removesuffix("pt"))
        for x in ("scores-test_pos", "panels-test")
    )
    assert next(widths) <= 219 and next(widths) <= 455  # ACL's column and text


def test_holm_by_hand():
    # Sorted, they are multiplied by 5, 4, 3, 2 and 1, and never fall.
    assert holm([0.04, 0.01, 0.6, 0.011, 0.7]) == pytest.approx([0.12, 0.05, 1, 0.05, 1])


def test_named_runs_differ_at_each_layer_by_mcnemars_p_and_holms(tmp_path):
    runs, hits = [], []
    for seed in 0, 1:
        settings = {"model": tiny.model(seed=seed), "tokenizer": tiny.tokenizer()}
        settings |= {"project_dir": tmp_path, "target_tasks": "generated-agreement"}
        settings |= {"layers": "all", "classifier": "log_reg", "pool_type": "mean"}
        runs.append(str(probing.run(**settings, run_name=f"run{seed}").folder))
        test = probing.get_vectors("generated-agreement", "test", **settings)
        model = {key: settings[key] for key in ("model", "tokenizer")}
        hits.append({})
        for layer, x in test.layers.items():
            probe = probing.load_probe(runs[-1], "generated-agreement", layer, **model)
            is_last = (x @ probe.weight.T + probe.bias)[:, 0] > 0
            hits[-1][layer] = is_last == (test.labels == max(probe.labels))
    places = ["--output", str(tmp_path / "r.html"), "--tables", str(tmp_path)]
    assert main(["report", *runs, *places, "--names", "A"]) == 2
    assert main(["report", *runs, *places, "--names", "A", "B"]) == 0
    with (tmp_path / "layer-differences_generated-agreement.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["run"], row["minus"]) for row in rows] == [("B", "A")] * len(hits[0])
    for row, a, b in zip(rows, hits[0].values(), hits[1].values(), strict=True):
        assert float(row["difference"]) == pytest.approx(b.mean() - a.mean())
        mcnemar = binomtest((a > b).sum(), (a != b).sum()).pvalue if (a != b).any() else 1
        assert float(row["p"]) == pytest.approx(mcnemar, abs=0.04)
    least = min(rows, key=lambda row: float(row["p"]))
    assert float(least[HOLM]) == pytest.approx(min(1, len(rows) * float(least["p"])))


def test_tasks_can_be_listed_by_name_alone(capsys):
    assert main(["tasks", "generated", "--names"]) == 0
    assert capsys.readouterr().out == "generated-pos\ngenerated-agreement\n"
