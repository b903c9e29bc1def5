"""What a run makes of a file's labels and words."""

import json

import pytest
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

import probing
from probing.cli import main
from probing.config.build import load_config
from probing.errors import UserError


@pytest.fixture
def on_table(run, tmp_path):
    def run_on(labels, text="owl", **keys):
        rows = (f"{text} {i % len(labels)}\t{labels[i % len(labels)]}\n" for i in range(24))
        (tmp_path / "a.tsv").write_text("text\tlabel\n" + "".join(rows), encoding="utf-8")
        files = dict.fromkeys(("train", "val"), tmp_path / "a.tsv") | {"overlap": "keep"}
        return run(tasks={"t": {"kind": "sentence", **files, **keys}}, write_preds="val")

    return run_on


def notices(results):
    return "\n".join(results.tasks["t"]["notices"])


def test_several_labels_get_a_sigmoid_each(on_table):
    cells = ["a", "b", "a,b", "a,c"]
    with pytest.raises(UserError, match='label_separator = ","'):
        on_table(cells)
    results = on_table(cells, label_separator=",")
    assert (
        on_table([cell.split(",") for cell in cells]).table()[0]["f1"] == results.table()[0]["f1"]
    )
    lines = list(map(json.loads, (results.folder / "t_val.json").read_text().splitlines()))
    k_hot = MultiLabelBinarizer(classes=list("abc")).fit_transform
    gold, given = [x["label"].split(",") for x in lines], [x["preds"]["label"] for x in lines]
    assert results.table()[0]["f1"] == pytest.approx(
        f1_score(k_hot(gold), k_hot(given), average="micro")
    )
    assert probing.load_probe(results.folder, "t").predict(["owl 0"]) == given[:1]


def test_the_label_none_can_be_excluded(on_table):
    results = on_table(["None", "a", "b"], exclude_labels="None")
    [row] = results.rows("t", "val")
    kept = [row["per_label"][label]["f1"] for label in ("a", "b")]
    assert row["metrics"]["macro_f1"] == pytest.approx(sum(kept) / 2)
    assert "micro_f1" in row["metrics"]


def test_decimal_commas_are_read_unless_they_may_part_thousands(on_table):
    pointed, commas = (on_table(x, label_type="real") for x in (["1.5", "4"], ["1,5", "4"]))
    assert pointed.table()[0]["mse"] == commas.table()[0]["mse"]
    with pytest.raises(UserError, match="'1,500' is not a finite number"):
        on_table(["1,500", "4"], label_type="real")


def test_a_run_refuses_scores_as_classes_until_told(on_table):
    with pytest.raises(UserError, match="set `label_type = real`, or `label_type = class`"):
        on_table(["0.5", "1", "2.5"])
    assert on_table(["0.5", "1", "2.5"], label_type="class").tasks["t"]["labels"] == [
        "0.5",
        "1",
        "2.5",
    ]


def test_borrowed_probes_score_labels_in_another_case_but_no_others(run):
    def rows(*labels):
        return [{"text": text, "label": x} for text, x in zip(("cat", "dog"), labels, strict=True)]

    def scores(*labels):
        tasks = {
            "t": {"kind": "sentence", "train": rows("No", "Yes") * 8, "val": rows("No", "Yes")},
            "b": {"kind": "sentence", "test": rows(*labels), "use_classifier": "t"},
        }
        results = run(tasks=tasks, classifier="log_reg", pool_type="mean", overlap="keep")
        return results.rows("b", "test")[0]["metrics"]["accuracy"]

    assert scores("no", "YES") == 1
    with pytest.raises(UserError, match="none is among training's"):
        scores(0, 1)


def test_unknown_words_are_counted(run, on_table, tmp_path):
    (tmp_path / "a.txt").write_text("แมว N\nowl V\nowl N\nowl V\n\n" * 4, encoding="utf-8")
    files = dict.fromkeys(("train", "val"), tmp_path / "a.txt") | {"overlap": "keep"}
    results = run(tasks={"t": {"kind": "edge", "format": "bio", "annotation": "tags", **files}})
    assert results.tasks["t"]["splits"]["val"]["unknown_share"] == 0.25
    assert "4 of the 16 words in val (25.0%) are unknown" in notices(results)
    assert "are unknown to the tokenizer" in notices(on_table("ab", text="แมว"))


def test_a_glob_of_runs_is_reported_and_a_name_is_no_formula(run, tmp_path):
    for _ in range(2):
        folder = run(target_tasks="edges-dpr", run_name="=cmd()", max_epochs=1).folder.parent
    [line] = (folder / "results.tsv").read_text().splitlines()
    assert line.startswith("'=cmd()\t")
    paths = [str(path) for path in folder.glob("[!.]*")]
    assert main(["report", *paths, "--output", str(tmp_path / "a.html")]) == 0
    assert main(["compare", *paths]) == 0


@pytest.mark.parametrize("key", ["classifier_hid_dim", "d_proj", "beam_size", "model_width"])
def test_a_size_over_its_limit_is_refused(key):
    with pytest.raises(UserError, match=f"{key} = '1000000000' should be within the limit of"):
        load_config([], [f"{key} = 1000000000"])
