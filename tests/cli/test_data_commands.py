import json
import re

import numpy as np
import pytest

from probing.cli import main
from tests.data.examples import EXAMPLES, json_lines, read


def data(folder, job, block, *options):
    overrides = f'data_dir="{folder}", mine {{ {block} }}'
    return main(["data", job, "mine", "-o", overrides, *options])


def row(name, output):
    """The numbers in a table's row."""
    line = next(
        line for line in output.splitlines() if re.match(rf"\W+{re.escape(name)}  *\W", line)
    )
    return re.findall(r"[\d.]+", line.partition(name)[2])


def write_table(path, rows):
    path.write_text("text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows))


def test_check_shows_counts_baseline_overlap_and_samples(tmp_path, capsys):
    write_table(tmp_path / "a.tsv", [("[/b] :cat:", "[red]"), ("b", "[red]"), ("c", "no")])
    write_table(tmp_path / "b.tsv", [("b", "[red]"), ("d", "no"), ("e", "no"), ("f", "new")])
    assert data(tmp_path, "check", "kind=sentence, train=a.tsv, val=b.tsv, test=b.tsv") == 0
    output = capsys.readouterr().out
    assert row("sentences", output) == ["3", "4", "4"]
    assert row("[red]", output) == ["2", "1", "1"]
    assert row("majority baseline, accuracy", output) == ["0.6667", "0.2500", "0.2500"]
    assert "'[/b] :cat:' -> '[red]'" in output
    assert "val overlaps train: 1 of its 4 sentences" in output
    assert "val and test are identical" in output
    assert re.search(r"val has labels that train lacks.*'new'", output)


def test_check_gives_a_multi_label_baseline(tmp_path, capsys):
    targets = [{"span1": [0, 1], "label": label} for label in (["a", "b"], ["a"], [], ["a", "c"])]
    (tmp_path / "a.json").write_text(json_lines([{"text": "word", "targets": targets}]))
    assert data(tmp_path, "check", "kind=edge, val=a.json") == 0
    precision, recall = 3 / 4, 3 / 5
    f1 = 2 * precision * recall / (precision + recall)
    assert row("majority baseline, F1", capsys.readouterr().out) == [f"{f1:.4f}"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"span1": [0, 3], "label": "y"}, r"a\.json:2: span1 \[0, 3\] ends past"),
        ({"span1": [0, 1], "span2": [1, 2], "label": "y"}, r"a\.json:2: a target has two spans"),
        ({"span1": [0, 1], "label": "x"}, r"a\.json: the training set has one class, 'x'"),
    ],
)
def test_check_refuses_bad_data_with_status_2(second, message, tmp_path, capsys):
    targets = [{"span1": [0, 1], "label": "x"}, second]
    (tmp_path / "a.json").write_text(json_lines({"text": "a b", "targets": [t]} for t in targets))
    assert data(tmp_path, "check", "kind=edge, train=a.json, val=a.json") == 2
    assert re.search(message, capsys.readouterr().err)


def test_check_goes_on_after_a_missing_task(tmp_path, capsys):
    assert (
        main(["data", "check", "edges-dpr", "generated-pos", "-o", f'data_dir="{tmp_path}"']) == 2
    )
    output, errors = capsys.readouterr()
    assert row("sentences", output) == ["2", "000", "400", "400"]
    assert str(tmp_path / "edges/dpr/train.json") in errors
    assert "probing data download edges-dpr" in errors


@pytest.mark.parametrize("name", ["conllu deprel", "edge-json", "tacred", "ptb constituents"])
def test_converted_file_reads_as_the_original(name, tmp_path):
    example = EXAMPLES[name]
    (tmp_path / "in").write_text(example.text, encoding="utf-8")
    block = ", ".join(["kind=edge, val=in", *map("=".join, example.settings.items())])
    assert data(tmp_path, "convert", block, "--output", str(tmp_path)) == 0
    written = (tmp_path / "mine/val.json").read_text(encoding="utf-8")
    assert read(tmp_path, written) == example.expected
    texts = [json.loads(line)["text"] for line in written.splitlines()]
    assert [len(text.split(" ")) for text in texts] == [len(w) for w, _ in example.expected]
    assert data(tmp_path, "convert", block, "--output", str(tmp_path)) == 2
    assert data(tmp_path, "convert", block, "--output", str(tmp_path), "--force") == 0


def test_failed_conversion_writes_nothing(tmp_path):
    (tmp_path / "good").write_text("Bo\tB-PER\n")
    (tmp_path / "bad").write_text("Bo\tB-PER\nran\t?\n")
    assert (
        data(tmp_path, "convert", "kind=edge, train=good, val=bad", "--output", str(tmp_path)) == 2
    )
    assert not list((tmp_path / "mine").iterdir())


def write_vectors(path, labels, widths=(4, 6), **more):
    """With the layers 0 and 3."""
    generator = np.random.default_rng(len(labels))
    lower, upper = (generator.normal(size=(len(labels), width)) for width in widths)
    np.savez(path, **{"0": lower, "3": upper, "labels": np.array(labels), **more})


def test_check_shows_the_rows_layers_and_labels_of_vectors(tmp_path, capsys):
    write_vectors(tmp_path / "a.npz", ["yes"] * 7 + ["no"] * 5, groups=np.arange(12) // 3)
    write_vectors(tmp_path / "b.npz", ["yes", "no", "no", "new"], groups=[7, 7, 8, 9])
    assert data(tmp_path, "check", "kind=vectors, train=a.npz, val=b.npz") == 0
    output = capsys.readouterr().out
    expected = {
        "rows": ["12", "4"],
        "groups": ["4", "3"],
        "labels": ["2", "3"],
        "layers": ["2", "2"],
        "width of layer 0": ["4", "4"],
        "width of layer 3": ["6", "6"],
        "yes": ["7", "1"],
        "no": ["5", "2"],
        "new": ["0", "1"],
    }
    assert {name: row(name, output) for name in expected} == expected
    assert re.search(r"Note: .*in val never occur in training.*: new", output)


def test_check_counts_cross_validated_vectors_once_and_real_values_as_no_labels(tmp_path, capsys):
    write_vectors(tmp_path / "a.npz", np.arange(24).reshape(12, 2) / 7)
    assert data(tmp_path, "check", "kind=vectors, train=a.npz, label_type=real") == 0
    output = capsys.readouterr().out
    assert (row("rows", output), row("real values a row", output)) == (["12"], ["2"])
    assert "5 folds" in output
    assert "Labels" not in output


def test_check_takes_vectors_of_one_class_that_are_only_scored(tmp_path, capsys):
    write_vectors(tmp_path / "a.npz", ["yes"] * 3)
    assert data(tmp_path, "check", "kind=vectors, test=a.npz") == 0
    assert row("yes", capsys.readouterr().out) == ["3"]


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"0": np.full((4, 4), np.nan)}, r"a\.npz: vectors: row 0 of layer 0 has nan"),
        ({"widths": (4, 5)}, r"b\.npz has the layers and widths \{0: 4, 3: 6\}"),
        ({"labels": ["x"] * 4}, r"a\.npz.* at least two classes"),
        ({"labels": [0.5, 1.5, 2, 3]}, "set label_type = real"),
    ],
)
def test_check_refuses_vectors_that_a_run_would(train, message, tmp_path, capsys):
    write_vectors(tmp_path / "a.npz", **{"labels": list("xyxy")} | train)
    write_vectors(tmp_path / "b.npz", list("xy"))
    assert data(tmp_path, "check", "kind=vectors, train=a.npz, val=b.npz") == 2
    assert re.search(message, capsys.readouterr().err)


def test_vectors_are_not_converted(tmp_path, capsys):
    write_vectors(tmp_path / "a.npz", list("xyxy"))
    assert data(tmp_path, "convert", "kind=vectors, train=a.npz", "--output", str(tmp_path)) == 2
    assert "mine: only edge tasks have an edge JSON form" in capsys.readouterr().err
    assert not (tmp_path / "mine").exists()
