"""Data whose labels are its files or its columns, and pairs on alternate lines."""

import json
from datetime import date
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from xopen import xopen

from probing.config.build import load_config
from probing.data.check import summarise
from probing.data.opening import open_corpus
from probing.data.settings import DataSettings
from probing.errors import UserError
from tests.data.examples import json_lines, outline, read

SAD = ["Rain again, all day; why", 'So "dull" it was', "The tea went cold"]
GLAD = ["The sun is out", "We won the cup"]
LABELLED = [*((text, "glad") for text in GLAD), *((text, "sad") for text in SAD)]
COLUMNS = {"sad": "low", "glad": "high"}


def opened(folder, kind="sentence", **keys):
    return open_corpus("t", kind, DataSettings(**keys), folder)


def outlines(corpus, split="val"):
    return list(map(outline, corpus.read(split)))


def write_lines(path, texts):
    with xopen(path, "w", threads=0) as file:
        file.write("\n".join(texts))


SAVERS = {
    "a.neg": write_lines,
    "a.txt.zst": write_lines,
    "list.json": lambda path, texts: path.write_text(json.dumps(texts, indent=1)),
    "wrapped.json": lambda path, texts: path.write_text(
        json.dumps({"version": 2, "data": [{"query": text, "id": 1} for text in texts]})
    ),
    "a.jsonl": lambda path, texts: path.write_text(
        json_lines({"text": text, "label": 7} for text in texts)
    ),
    "a.csv": lambda path, texts: pd.DataFrame({"text": texts}).to_csv(path, index=False),
    "indexed.csv": lambda path, texts: pd.DataFrame({"text": texts}).to_csv(path, sep=";"),
    "a.parquet": lambda path, texts: pd.DataFrame({"query": texts}).to_parquet(path),
    "a.xlsx": lambda path, texts: pd.DataFrame({"text": texts}).to_excel(path, index=False),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_gives_its_texts_their_label_in_any_format(name, tmp_path):
    SAVERS[name](tmp_path / name, SAD)
    write_lines(tmp_path / "glad.txt", GLAD)
    assert outlines(opened(tmp_path, val={"sad": name, "glad": "glad.txt"})) == LABELLED


def test_a_files_label_joins_its_rows_fields_and_replaces_none(tmp_path):
    (tmp_path / "a.jsonl").write_text(json_lines([{"text": "a", "label": 7}]))
    (tmp_path / "b.txt").write_text("b")
    corpus = opened(tmp_path, val={"x": "a.jsonl", "y": "b.txt"})
    assert [record.to_json() for record in corpus.read("val")] == [
        {"text": "a", "label": 7, "probed_label": "x"},
        {"text": "b", "label": "y"},
    ]


def test_the_digest_has_each_files_label_and_not_the_order_of_the_block(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text(f"owl {name}")

    def digest(**classes):
        return opened(tmp_path, val=classes).digest("val")

    assert digest(x="a", y="b") == digest(y="b", x="a")
    others = [digest(x="b", y="a"), digest(x="a", z="b"), digest(x="a,b", y="c")]
    assert len({digest(x="a", y="b"), digest(x="a", y="b,c"), *others}) == 5


def test_training_by_files_goes_with_a_labelled_test_table(tmp_path):
    write_lines(tmp_path / "sad", SAD)
    write_lines(tmp_path / "glad", GLAD)
    (tmp_path / "test.csv").write_text("text,mood\nOh no,Sad\nOh yes,glad\n")
    train = {"sad": "sad", "glad": "glad"}
    corpus = opened(tmp_path, train=train, test="test.csv", label_column="mood", folds=2)
    assert outlines(corpus, "train") == LABELLED
    assert outlines(corpus, "test") == [("Oh no", "sad"), ("Oh yes", "glad")]


@pytest.mark.parametrize("way", ["csv", "json", "parquet", "excel"])
def test_a_column_gives_its_texts_their_label_and_a_row_is_a_group(way, tmp_path):
    path = tmp_path / f"a.{'xlsx' if way == 'excel' else way}"
    frame = pd.DataFrame({"low": SAD, "high": [*GLAD, None]})
    getattr(frame, f"to_{way}")(path, **({"orient": "records"} if way == "json" else {}))
    corpus = opened(tmp_path, val=path.name, text_column=COLUMNS)
    records = list(corpus.read("val"))
    assert sorted(map(outline, records)) == sorted(LABELLED)
    groups = {record.group for record in records}
    rows = [sorted(each.text for each in records if each.group == group) for group in groups]
    assert sorted(rows) == sorted(sorted([SAD[i], *GLAD[i : i + 1]]) for i in range(3))
    assert [record.number for record in records] == [0, 0, 1, 1, 2]
    assert "blank cells in the classes' columns, which give no text: 1" in corpus.notices[0]


def test_a_held_out_share_has_whole_rows(tmp_path):
    rows = [{"low": f"no {i}", "high": f"yes {i}", "odd": i % 2} for i in range(100)]
    (tmp_path / "a.jsonl").write_text(json_lines(rows))
    corpus = opened(tmp_path, train="a.jsonl", text_column=COLUMNS, where={"odd": ["1"]})
    train, val = ([int(r.text.split()[1]) for r in corpus.read(x)] for x in ("train", "val"))
    assert sorted(train + val) == sorted([*range(1, 100, 2)] * 2)
    assert len(val) == 10 and not set(train) & set(val)


def test_a_sample_has_whole_rows(tmp_path):
    rows = [{"low": f"no {i}", "high": f"yes {i}"} for i in range(100)]
    (tmp_path / "a.jsonl").write_text(json_lines(rows))
    corpus = opened(tmp_path, val="a.jsonl", text_column=COLUMNS, max_examples=20)
    numbers = [record.text.split()[1] for record in corpus.read("val")]
    assert len(numbers) == 20 and len(set(numbers)) == 10


def test_columns_of_replies_are_joined_to_their_prompt_and_never_read_without(tmp_path):
    question = [{"role": "user", "content": "Well?"}]
    no, yes = ([{"role": "assistant", "content": word}] for word in ("No", "Yes"))
    (tmp_path / "a.jsonl").write_text(json_lines([{"prompt": question, "low": no, "high": yes}]))
    with pytest.raises(UserError, match=r"set glad = \[prompt, high\]"):
        outlines(opened(tmp_path, val="a.jsonl", text_column=COLUMNS))
    joined = {label: ["prompt", column] for label, column in COLUMNS.items()}
    records = opened(tmp_path, val="a.jsonl", text_column=joined).read("val")
    chats = {record.label: list(record.messages) for record in records}
    assert chats == {"sad": question + no, "glad": question + yes}


def test_each_split_is_its_own_list_of_a_json_file(tmp_path):
    lists = {
        name: [{"text": f"{name} {i}", "label": i} for i in (0, 1)] for name in ("train", "dev")
    }
    lists["test"] = [{"text": "fine", "label": 0}, {"text": "", "label": 1}]
    (tmp_path / "a.json").write_text(json.dumps(lists))
    corpus = opened(tmp_path, train="a.json", val="a.json")
    assert outlines(corpus, "train") == [("train 0", "0"), ("train 1", "1")]
    assert outlines(corpus, "val") == [("dev 0", "0"), ("dev 1", "1")]
    assert corpus.digest("train") != corpus.digest("val")
    assert "rows of other partitions, left out: 2" in corpus.notices[0]
    with pytest.raises(UserError, match=r"a.json, test, row 1: text is ''"):
        outlines(opened(tmp_path, test="a.json"), "test")


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ('train { x = a.csv, y = "*.csv" }', "a.csv to both 'x' and 'y'"),
        ("train { train = a.csv, test = b.csv }", "should name classes, not splits"),
        ("train { x = a.csv, y = b.csv }, label_column = p", "`label_column` isn't read"),
        ("train { x = a.csv, y = b.csv }", "`header = true` or `header = false`"),
        ("train { x = a.csv }, text_column { x = p }", "both `train` and `text_column`"),
        ("train { x = a.csv, y = b.csv }, kind = edge", "is for kind = sentence"),
        ("train { x = a.csv }, kind = vectors", "is for kind = sentence"),
        ("train = c.csv, text_column { x = p, y = P }", "'x' and 'y' one column"),
        ("train = c.csv, text_column { x = p, y = r }", "`text_column.y` is 'r'"),
        ("train = c.csv, text_column = [p, q]", "one for each class"),
        ("train = c.csv, header = 1", "If each class has a file"),
    ],
)
def test_a_block_of_classes_that_cannot_be_meant_is_refused(block, message, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("query\nis it so then\nit is not so\n")
    (tmp_path / "c.csv").write_text("p,q\nit is,it is not\n")
    with pytest.raises(UserError, match=message):
        text = f"input_module = m, target_tasks = t, t {{ kind = sentence, {block} }}"
        outlines(load_config([], [text]).tasks["t"].open_corpus(tmp_path), "train")


def test_a_list_of_a_json_file_may_be_an_unlabelled_test_set(tmp_path):
    content = json.dumps({"train": [{"text": "a", "label": 1}], "test": [{"text": "b"}]})
    assert read(tmp_path, content, "sentence", split="test") == [("b", None)]


def test_comments_above_a_single_column_are_no_texts(tmp_path):
    (tmp_path / "a.csv").write_text("# Made in May\n# By Ann\ntext\nOwls nap all day\n")
    assert outlines(opened(tmp_path, val={"x": "a.csv"})) == [("Owls nap all day", "x")]


@pytest.mark.parametrize("role", ["Human", " gpt", "user:", "ｕｓｅｒ"])
def test_a_role_that_only_looks_like_a_usual_one_is_refused(role, tmp_path):
    content = json_lines([{"messages": [{"from": role, "value": "Hi"}], "label": 1}])
    with pytest.raises(UserError, match=f'set roles {{ "{role}" = '):
        read(tmp_path, content, "sentence")
    chat = read(tmp_path, content, "sentence", roles={role: "user"})
    assert chat == [("user: Hi", "1")]
    assert read(tmp_path, content, "sentence", roles={role: role}) == [(f"{role}: Hi", "1")]


@pytest.mark.parametrize("label", ["#REF!", "n/a", "inf"])
def test_a_spreadsheets_error_or_no_number_is_no_class_among_numbers(label, tmp_path):
    (tmp_path / "a.csv").write_text(f"text,label\na,0\nb,1\nc,{label}\n")
    with pytest.raises(UserError, match=rf"a\.csv:4: the label '{label}' .* `missing_labels"):
        summarise(opened(tmp_path, val="a.csv"))


AB_CD = [("a", "b", None), ("c", "d", None)]


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        ("a\nb\n\nc\nd\n", {"good_line": "first"}, AB_CD),
        ("b\na\nd\nc", {"good_line": "second"}, AB_CD),
        ("True\ta\nFalse\tb\nFalse\td\nTrue\tc\n", {}, AB_CD),
        ('TRUE;a\nFALSE;b\nTRUE;"c"\nFALSE;d\n', {}, AB_CD),
        (
            "True\ta\nFalse\tb\nFalse\tx\nTrue\tc\nFalse\td",
            {},
            [AB_CD[0], ("a", "x", None), AB_CD[1]],
        ),
    ],
)
def test_pairs_on_alternate_lines(content, keys, expected, tmp_path):
    assert read(tmp_path, content, "pairs", **keys) == expected


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("a\nb\n", {"format": "alternating"}, ":1: .* set `good_line`"),
        ("a\nb\nc\n", {"good_line": "first"}, ":3: .* 'c' has no partner"),
        ("a\n\nc\nd\n\ne\n", {"good_line": "first"}, ":1: a blank line follows"),
        ("```\na\nb\n```\n", {"good_line": "first"}, ":1: .* code fence"),
        ("1\ta\n0\tb\n", {"good_line": "first"}, ":1: .* has a tab"),
        ("True\ta\nTrue\tc\nFalse\td\n", {}, ":1: 'a' has no partner"),
        ("True\ta\nFalse\tb\n", {"good_line": "second"}, ":1: .* against `good_line`"),
        ("True\ta\nFalse\tb\nMaybe\tc\n", {}, ":3: .* is not True or False"),
    ],
)
def test_lines_that_make_no_pairs_are_refused(content, keys, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, "pairs", **keys)


def test_parquets_decimals_bytes_and_dates_are_plain_values(tmp_path):
    columns = {
        "text": ["café".encode(), b"tea", b"milk"],
        "label": [Decimal("1.250"), Decimal("2.000"), Decimal("0.000")],
        "day": [date(2020, 1, 2)] * 3,
        "weight": [Decimal("0.50"), Decimal("0.50"), Decimal("1.00")],
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    corpus = opened(tmp_path, val="a.parquet", where={"weight": ["0.5"]})
    assert outlines(corpus) == [("café", "1.25"), ("tea", "2")]
    fields = {"text": "café", "label": 1.25, "day": "2020-01-02", "weight": 0.5}
    assert next(corpus.read("val")).to_json() == fields
