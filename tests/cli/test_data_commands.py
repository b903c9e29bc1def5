import json
import re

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
