"""Tables as people save them. Python's csv module writes them, as a spreadsheet would."""

import csv
import io

import pytest

from probing.errors import UserError
from tests.data.examples import ROWS, read


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def sentences(folder, content, **settings):
    return read(folder, content, "sentence", **settings)


TOPS = {
    "header": [["text", "label"]],
    "no header": [],
    "other case": [[" Sentence", "LABEL "]],
    "title": [["Reviews, spring"], [], ["", ""], ["Text", "Label"]],
    "one known name": [["review", "label"]],
}


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("top", TOPS.values(), ids=TOPS)
def test_dialects_and_headers(top, delimiter, quoting, tmp_path):
    content = table([*top, *ROWS, ["", ""]], delimiter=delimiter, quoting=quoting)
    assert sentences(tmp_path, content, name="a.csv") == ROWS


@pytest.mark.parametrize("delimiter", ",;\t")
def test_senteval_file_saved_from_a_spreadsheet(delimiter, tmp_path):
    content = table([("va", label, text) for text, label in ROWS], delimiter=delimiter)
    assert sentences(tmp_path, content) == ROWS


def test_quotation_marks_between_tabs_are_text(tmp_path):
    rows = [('"It opens here', "a"), ('and closes here"', "b"), ('"All of it"', "a"), ("nan", "NA")]
    content = "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows)
    assert sentences(tmp_path, content) == rows


def test_quoting_can_be_set(tmp_path):
    content = 'text\tlabel\n"a\tb"\tx\n'
    assert sentences(tmp_path, content, quoting="true") == [("a\tb", "x")]
    assert sentences(tmp_path, 'text,label\n"a,x\n', quoting="false") == [('"a', "x")]


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("sentence label", "A y", ("A", "y")),
        ("index question sentence label", "0 A B y", ("A", "B", "y")),
        ("id qid1 qid2 question1 question2 is_duplicate", "0 1 2 A B y", ("A", "B", "y")),
        ("Quality #1_ID #2_ID #1_String #2_String", "y 1 2 A B", ("A", "B", "y")),
        (
            "index sentence1_parse sentence1 sentence2 label1 gold_label",
            "0 p A B n y",
            ("A", "B", "y"),
        ),
    ],
    ids=["SST-2", "QNLI", "QQP", "MRPC", "MNLI"],
)
def test_glue_layouts(header, row, expected, tmp_path):
    assert sentences(tmp_path, f"{header}\n{row}\n".replace(" ", "\t")) == [expected]


def test_columns_by_name_or_position(tmp_path):
    rows = "s1\t1\t\tIt works.\ns2\t0\t*\tWorks it.\n"
    expected = [("It works.", "1"), ("Works it.", "0")]
    assert sentences(tmp_path, rows, text_column="-1", label_column="1") == expected
    named = "source\tOK?\tmark\tUtterance\n" + rows
    assert sentences(tmp_path, named, text_column="utterance", label_column="OK?") == expected
    assert sentences(tmp_path, named, text_column=3, label_column=1, header=True) == expected


def test_a_label_that_looks_like_a_column_name_is_no_header(tmp_path):
    rows = [("Is it on?", "premise"), ("It is on.", "claim"), ("Is it off?", "premise")]
    assert sentences(tmp_path, table(rows, delimiter="\t")) == rows
    rows = [("The class was full today.", "class"), ("The room was empty.", "room")]
    assert sentences(tmp_path, table(rows, delimiter="\t")) == rows


def test_only_a_test_set_may_be_unlabelled(tmp_path):
    content = "index\tsentence\n0\tA b\n"
    assert sentences(tmp_path, content, split="test") == [("A b", None)]
    with pytest.raises(UserError, match="holds the label; set `label_column`"):
        sentences(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("text,label\na, b,x\n", {}, r":2: the row \['a', 'b', 'x'\] has 3 cells .* quote a cell"),
        ('text,label\n"a,x\nb,y\n', {}, ":2: a quoted cell is not closed"),
        ("text,label\n,x\n", {}, ":2: .* has no text"),
        ("text,label\na,x\nb,\n", {}, ":3: the row has no label"),
        ("id,label\n1,x\n", {}, ":1: cannot tell which .* holds the text"),
        ("text,text,label\na,b,x\n", {}, ":1: two columns are called 'text'"),
        ("text,mood\na,x\n", {"label_column": "mode"}, ":1: `label_column` is 'mode'.* 'mood'"),
        ("a,b c,x\nd,e f,y\n", {}, ":1: cannot tell the text from the label"),
        ("Reviews\n" + table(ROWS), {}, ":1: 'Reviews' has no label.* title"),
        ("review,mood\n" + table(ROWS), {}, ":1: cannot tell whether 'mood' is a label"),
        ("review,mood\n" + "a b c,1\nd e f,2\n", {}, ":1: cannot tell whether 'mood' is a label"),
    ],
    ids=range(11),
)
def test_ambiguous_or_broken_table_names_the_cause(content, settings, message, tmp_path):
    with pytest.raises(UserError, match="a.csv" + message):
        sentences(tmp_path, content, name="a.csv", **settings)
