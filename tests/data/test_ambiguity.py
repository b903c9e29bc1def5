"""An ambiguous file is refused with the key that settles it, and an ordinary one is read."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from probing.config.build import load_config
from probing.data.check import summarise
from probing.data.fields import groups_of
from probing.data.opening import open_corpus
from probing.data.settings import DataSettings
from probing.errors import UserError
from probing.experiment.preflight import preflight
from tests.data.examples import CONLLU, json_lines, outline, read, tabbed


@pytest.fixture
def corpus(tmp_path):
    def of(kind="sentence", **keys):
        """A split's key gives its file's content."""
        for split in keys.keys() & {"train", "val", "test"}:
            (tmp_path / f"{split}.csv").write_bytes(keys[split].encode())
            keys[split] = f"{split}.csv"
        return open_corpus("t", kind, DataSettings(**keys), tmp_path)

    return of


def table(labels, column="label"):
    text = io.StringIO()
    rows = [(f"owl number {i}", label) for i, label in enumerate(labels)]
    csv.writer(text).writerows([("text", column), *rows])
    return text.getvalue()


def labels_of(opened, split="val"):
    return [record.label for record in opened.read(split)]


BIO = {"kind": "edge", "format": "bio", "annotation": "tags", "label_column": 2}
TAGGED = [(["Cats", "nap"], [(0, 1, "N"), (1, 2, "V")])]
SETTLED = {
    "a second text": (
        "text,reply,label\nHi,So it is,x",
        {},
        {"pair_column": "reply"},
        [("Hi", "So it is", "x")],
    ),
    "a second text without spaces": (
        "text,reply,label\n你好,今天的天气很好,x",
        {},
        {"text_column": "text"},
        [("你好", "x")],
    ),
    "a third text": (
        "context,premise,hypothesis,label\na,b,c,x",
        {},
        {"text_column": "context", "pair_column": "hypothesis"},
        [("a", "c", "x")],
    ),
    "a second text from the second record on": (
        json_lines([{"text": "a", "label": 1}, {"text": "b", "label": 2, "reply": "So it is"}]),
        {},
        {"text_column": "text"},
        [("a", "1"), ("b", "2")],
    ),
    "a topic called target": (
        "text,target,stance\na,owls,for",
        {},
        {"label_column": "stance"},
        [("a", "for")],
    ),
    "a rival that ends like an ID": (
        "text,category,valid\na,owls,no",
        {},
        {"label_column": "valid"},
        [("a", "no")],
    ),
    "IDs before the words": ("d1w1 Cats N\nd1w2 nap V", BIO, {"text_column": 1}, TAGGED),
    "a name before the words": ("news Cats N\nnews nap V", BIO, {"text_column": 1}, TAGGED),
    "SentEval with commas": (
        "va,x,Well,it is\nva,y,No,it is not",
        {},
        {"text_column": -1},
        [("it is", "x"), ("it is not", "y")],
    ),
    "SentEval with a last column of IDs": (
        "va\tx\tSo it is\t17",
        {},
        {"text_column": 2},
        [("So it is", "x")],
    ),
    "points for thousands": (
        "text;label\na;700\nb;3.100\nc;2.000\nd;4,5",
        {},
        {"decimal_mark": "comma"},
        [("a", "700"), ("b", "3100"), ("c", "2000"), ("d", "4.5")],
    ),
    "points for thousandths": (
        "text;label\na;7\nb;3.125",
        {},
        {"decimal_mark": "point"},
        [("a", "7"), ("b", "3.125")],
    ),
    "two delimiters": (
        "Stop it, and do it now;x\nGo on, and do it soon;y",
        {"header": 0},
        {"delimiter": ";"},
        [("Stop it, and do it now", "x"), ("Go on, and do it soon", "y")],
    ),
    "a broken chat": (
        "messages,label\n{'role': 'user'},x",
        {},
        {"text_column": "messages"},
        [("{'role': 'user'}", "x")],
    ),
}


@pytest.mark.parametrize(("content", "given", "key", "expected"), SETTLED.values(), ids=SETTLED)
def test_a_refusal_names_the_key_that_settles_it(content, given, key, expected, tmp_path):
    given = {"kind": "sentence", "name": "a.csv"} | given
    with pytest.raises(UserError, match=f"a.csv:[0-9]: .*`{next(iter(key))}"):
        read(tmp_path, content, **given)
    assert read(tmp_path, content, **given | key) == expected


ORDINARY = {
    "sentence and sentence2": ("sentence,sentence2,label\na,b,x", [("a", "b", "x")]),
    "a category beside the label": ("text,label,category\na,x,owls", [("a", "x")]),
    "a label spelt out": ("text,label,label_text\na,3,lost my card", [("a", "3")]),
    "a time": ("text,label,sent\na,x,Mon Apr 06 22:19:45 PDT 2009", [("a", "x")]),
    "IDs and a split": ("tweetId,user_id,split,text,target\n7,8,dev,a,x", [("a", "x")]),
    "a source": ("text,label,source\n" + "a,x,The Owl Times\n" * 20, [("a", "x")] * 20),
    "quoted semicolons": ('1,"Stop it; go on"\n0,"Go on; stop it"', None),
    "decimals": ("text,label\na,0.700\nb,3.100\nc,2", [("a", "0.700"), ("b", "3.100"), ("c", "2")]),
    "SentEval's further cells": ("va\tx\tran\tShe ran off", [("She ran off", "x")]),
    "a label in brackets": ("text,label\na,[NEG]", [("a", "[NEG]")]),
}


@pytest.mark.parametrize(("content", "expected"), ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_table_is_read_with_no_key_and_no_notice(content, expected, corpus):
    expected = expected or [(text, label) for label, text in csv.reader(io.StringIO(content))]
    opened = corpus(val=content)
    assert (list(map(outline, opened.read("val"))), opened.notices) == (expected, ())


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_senteval_sentence_is_never_cut_at_the_delimiter(delimiter, corpus):
    rows = [["va", "x", "It rains"], ["va", "y", "Well", "so it does"]]
    with pytest.raises(UserError, match=r":2: .* may be cut; quote"):
        labels_of(corpus(val="\n".join(map(delimiter.join, rows))))


def test_splits_are_read_in_one_way(corpus):
    with pytest.raises(
        UserError, match=r"val.csv:2: it has one text, but .*train.csv:2 has a pair"
    ):
        labels_of(corpus(train="text,text2,label\na,b,x", val="text,label\na,x"))
    with pytest.raises(UserError, match=r"val.csv:2: the point .* `decimal_mark"):
        labels_of(corpus(train=table([900, 850]), val=table(["1.200"])))


def test_a_label_has_its_commonest_spelling_in_the_first_split(corpus):
    files = {"train": table(["GOOD", "Good", "bad", "Good"]), "val": table(["good", "BAD"])}
    folded = corpus(**files)
    assert labels_of(folded) == ["Good", "bad"]
    assert labels_of(folded, "train") == ["Good", "Good", "bad", "Good"]
    assert labels_of(corpus(**files, label_case="keep")) == ["good", "BAD"]
    words = corpus("edge", val="Cats nap,0,N\nCats nap,1,n\nOwls nap,0,N")
    assert {target.labels for record in words.read("val") for target in record.targets} == {("N",)}


@pytest.mark.parametrize("label_case", ["fold", "keep"])
def test_booleans_are_one_however_they_are_written(label_case, corpus):
    train = json_lines([{"text": "a", "label": True}, {"text": "b", "label": False}])
    opened = corpus(train=train, val=table(["False", "TRUE"]), label_case=label_case)
    assert labels_of(opened) == ["false", "true"]


def test_where_ignores_case_in_tables_alone(corpus):
    rows = "text,label,topic\na,1,Owls\nb,2,owls\nc,3,cats"
    assert labels_of(corpus(val=rows, where={"topic": "OWLS"})) == ["1", "2"]
    assert labels_of(corpus(val=rows, where={"topic": "owls"}, label_case="keep")) == ["2"]
    with pytest.raises(UserError, match="none has word = owls; did you mean 'Owls'"):
        list(corpus("edge", val=CONLLU, annotation="upos", where={"word": "owls"}).read("val"))


def test_a_group_is_one_in_any_case(corpus):
    def groups(**keys):
        rows = "text,label,City\na,1,Oslo\nb,2,OSLO\nc,3,bern"
        records = corpus(val=rows, group_column="city", **keys).read("val")
        return [group for record in records for group in groups_of(record, "city")]

    assert groups() == ["Oslo", "Oslo", "bern"]
    assert groups(label_case="keep") == ["Oslo", "OSLO", "bern"]


def test_a_misspelt_value_of_where_is_refused_unless_some_split_has_it(corpus):
    rows = "text,label,topic\na,1,owls\nb,2,cats"
    where = {"topic": ["owls", "catz"]}
    with pytest.raises(UserError, match="topic = catz, which no target has; did you mean 'cats'"):
        labels_of(corpus(val=rows, where=where))
    opened = corpus(train=rows + "\nc,3,catz", val=rows, where=where)
    assert [labels_of(opened, split) for split in opened.splits] == [["1", "3"], ["1"]]


def test_rows_with_no_gold_label_are_skipped_and_counted(corpus):
    snli = table(["yes", "-", "no", "-"], "gold_label")
    opened = corpus(val=snli)
    assert [(record.number, record.label) for record in opened.read("val")] == [
        (0, "yes"),
        (2, "no"),
    ]
    assert "skipped: 2, the first at" in opened.notices[0]
    assert labels_of(corpus(val=snli, missing_labels=[])) == ["yes", "-", "no", "-"]
    assert labels_of(corpus(val=table([0, -1.0, "n/a"]), missing_labels=["-1", "N/A"])) == ["0"]
    assert labels_of(corpus(test=table([-1, -1]), missing_labels=["-1"]), "test") == [None, None]


def test_several_label_columns_are_read_like_one(corpus):
    rows = "text;a;b\nx;1.200;2,5\ny;3;NA\nz;4;1.000"
    opened = corpus(val=rows, label_column=["a", "b"], decimal_mark="comma", missing_labels="NA")
    assert [record.labels for record in opened.read("val")] == [("1200", "2.5"), ("4", "1000")]


DOUBTFUL = {
    "yes no NA": 'missing_labels = \\["NA"\\]',
    "yes N/A NULL NaN": 'missing_labels = \\["N/A", "NaN", "NULL"\\]',
    "0 1 2 -1": 'missing_labels = \\["-1"\\]',
    "yes no -": 'missing_labels = \\["-"\\]',
    "yes no yes.": "label_case = keep",
    "a b a|b": 'label_separator = "\\|"',
    "a;b a;c b;c a;b;c": 'label_separator = ";"',
    "1 5 1,5": "label_type = real",
    "0.5 1 3.25": "label_type = real",
    " ".join(map(str, range(1950, 1990))): "label_type = real",
}


@pytest.mark.parametrize(("labels", "key"), DOUBTFUL.items(), ids=range(len(DOUBTFUL)))
def test_labels_that_are_probably_no_classes_are_refused(labels, key, corpus):
    files = dict.fromkeys(("train", "val"), table(labels.split()))
    with pytest.raises(UserError, match=f"train.csv.*`{key}`"):
        summarise(corpus(**files))
    settled = corpus(**files, missing_labels=[], label_case="keep")
    assert list(summarise(settled, label_type="class").reference.labels) == labels.split()


@pytest.mark.parametrize(
    "labels",
    [
        *("-1 0 1", "-2 -1 0 1 2", "+ - 0", "None nan null", "1 2 3 4 5", "0.5 1.5"),
        *("Cause(a,b) Cause(b,a) Other", " ".join(map(str, range(77)))),
    ],
    ids=range(8),
)
def test_ordinary_classes_need_no_key(labels, corpus):
    files = dict.fromkeys(("train", "val"), table(labels.split()))
    opened = corpus(**files, test=table(["NA", "NA"]))
    assert list(summarise(opened).reference.labels) == labels.split()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["1,250.5", "3"], "'1,250.5' .* set `decimal_mark`"),
        (["n/a", "3"], "'n/a' .* `missing_labels`"),
        (["3", "1,200"], "'1,200' .* set `decimal_mark`"),
    ],
)
def test_a_score_that_is_no_plain_number_is_refused_with_its_key(labels, message, corpus):
    with pytest.raises(UserError, match=f"val.csv:.: the label {message}"):
        summarise(corpus(val=table(labels)), label_type="real")


def test_a_spreadsheets_numbers_are_read_and_its_total_is_refused(corpus):
    assert labels_of(corpus(val=table(["\u22124", "1\u00a0250"]))) == ["-4", "1250"]
    with pytest.raises(UserError, match=":4: the row's label is the sum of the others"):
        labels_of(corpus(val=table([1.5, 2]) + "Total,3.5"))
    assert labels_of(corpus(val=table([1.5, 2]) + "Total,3")) == ["1.5", "2", "3"]


def test_splits_that_share_no_label_are_refused(corpus):
    with pytest.raises(UserError, match=r"val.csv: .*\['no', 'yes'\], and none .* \['0', '1'\]"):
        summarise(corpus(train=table([0, 1]), val=table(["no", "yes"])))


LISTS = [["owl", "it's, well"], [], ["owl"]]


@pytest.mark.parametrize(
    "content",
    [
        json_lines({"text": "a", "label": labels} for labels in LISTS),
        table(map(json.dumps, LISTS)),
        pd.DataFrame({"text": "a", "label": LISTS}).to_csv(index=False),
        pd.DataFrame({"text": "a", "label": list(map(np.array, LISTS))}).to_csv(index=False),
    ],
    ids=["JSON Lines", "JSON in CSV", "pandas", "pandas with arrays"],
)
def test_a_list_of_labels_is_read(content, corpus):
    assert [list(record.labels) for record in corpus(val=content).read("val")] == LISTS


def test_a_flag_for_each_class_is_no_list_of_labels(corpus):
    with pytest.raises(UserError, match=r":2: the label \[0, 1, 0\] has a flag for each class"):
        labels_of(corpus(val=table([[0, 1, 0]])))


def test_masked_sentences_are_skipped_and_counted(corpus):
    opened = corpus("edge", val="_ B-X\n\n_ O\n_ B-X\n\nCats B-X\n_ O\n")
    assert [record.words for record in opened.read("val")] == [("Cats", "_")]
    assert "skipped: 2, the first at" in opened.notices[0]
    unmasked = corpus("edge", val="_ O\n\nCats B-X\n")
    assert [record.words for record in unmasked.read("val")] == [("_",), ("Cats",)]


@pytest.mark.parametrize("chunk", [3, 4096])
@pytest.mark.parametrize("end", ["\r\n", "\n", "\r"])
def test_line_breaks_in_a_cell_stay_so_that_its_span_holds(end, chunk, corpus, monkeypatch):
    monkeypatch.setattr("probing.data.textfile.CHUNK", chunk)
    text = f"Dear owl, {end}{end}two mice"
    start = text.index("two")
    content = io.StringIO()
    csv.writer(content).writerows([("text", "at", "label"), *[(text, [start, start + 3], "x")] * 2])
    records = list(corpus(val=content.getvalue(), format="csv", span_column="at").read("val"))
    assert [(each.text, each.text[slice(*each.span)]) for each in records] == [(text, "two")] * 2
    assert records[1].place.endswith(":5")


@pytest.mark.parametrize(
    ("tags", "column"),
    [("`` NN NN , VBP -RRB-", 3), ("`` NN NN , VBP -RRB-", 4), ("PU NR NN PU VV PU", 3)],
)
def test_punctuation_is_known_without_universal_tags(tags, column, corpus):
    words = ["``", "Owls", "%", ",", "nap", "-RRB-"] if "," in tags else list("“猫%、睡”")
    rows = [
        [i, word, "_", "_", "_", "_", int(i > 1), "x", "_", "_"] for i, word in enumerate(words, 1)
    ]
    for row, tag in zip(rows, tags.split(), strict=True):
        row[column] = tag
    text = tabbed("\n".join(" ".join(map(str, row)) for row in rows))
    [record] = corpus("tree", val=text).read("val")
    marked = [i for i, target in enumerate(record.targets) if "PUNCT" in target.labels[0]]
    assert marked == [0, 3, 5]


PAIRS = "sentence_good,sentence_bad\na,b"


@pytest.mark.parametrize(
    ("kind", "content", "key", "value"),
    [
        ("edge", "Cats B-X", "delimiter", "tab"),
        ("edge", "Cats B-X", "label_case", "keep"),
        ("tree", CONLLU, "text_column", 1),
        ("edge", '{"text": "a", "targets": []}', "annotation", "upos"),
        ("sentence", '{"text": "a", "label": 1}', "header", 1),
        ("sentence", "text,label\na,x", "prompt_column", "text"),
        ("sentence", "text,label\na,x", "val_fraction", 0.5),
        ("mlm", "Cats nap", "label_column", 1),
        ("pairs", PAIRS, "span_column", "region"),
        ("pairs", PAIRS, "label_column", "region"),
    ],
    ids=range(10),
)
def test_a_key_that_the_files_have_no_use_for_is_refused(kind, content, key, value, corpus):
    corpus(kind, val=content)
    with pytest.raises(UserError, match=f"^t: .*`{key}`.* remove it"):
        corpus(kind, val=content, **{key: value})


def test_a_global_key_or_the_catalogues_need_not_be_read(tmp_path):
    (tmp_path / "a.json").write_text('{"text": "a", "targets": []}')
    files = ", ".join(f"edges-pos-ontonotes.{split} = a.json" for split in ("train", "val", "test"))
    overrides = f'data_dir = "{tmp_path}", target_tasks = edges-pos-ontonotes, {files}'
    assert preflight(load_config([], [overrides, "label_case = keep"]))
    for key in "edges-pos-ontonotes.label_case = keep", "missing_labels = [X]":
        with pytest.raises(UserError, match="remove it"):
            preflight(load_config([], [overrides, key]))


def test_generated_data_reads_no_file(corpus):
    with pytest.raises(UserError, match="generated doesn't read `train`"):
        corpus(format="generated", train=table("ab"))


@pytest.mark.parametrize(
    ("prompt", "written", "joined"),
    [
        ("It is", "red", "It is red"),
        ("It is", " red", "It is red"),
        ("It is ", " red", "It is red"),
        ("Colour?\n", "red", "Colour?\nred"),
        ("It is", ", alas", "It is, alas"),
        ("天空是", "蓝色", "天空是蓝色"),
    ],
)
def test_a_sentence_follows_its_prompt_as_a_writer_would_put_it(prompt, written, joined, corpus):
    rows = json_lines([{"prompt": prompt, "sentence_good": written, "sentence_bad": "no"}])
    [record] = corpus("pairs", val=rows).read("val")
    assert record.prompt + record.text == joined
    [record] = corpus("pairs", val=rows, strip=0).read("val")
    assert record.prompt + record.text == prompt + written


def test_a_prompt_is_found_only_where_it_is_plain(corpus):
    def prompts(column, cell, **keys):
        rows = f"{column},sentence_good,sentence_bad\n{cell},Owls nap,Owls naps"
        return [record.prompt for record in corpus("pairs", val=rows, **keys).read("val")]

    assert prompts("Question", "Who naps?") == ["Who naps?"]
    assert prompts("question", "Who naps?", prompt_column="none") == [None]
    assert prompts("question", "q17") == prompts("prompt", "Owls") == [None]
    with pytest.raises(UserError, match=r"may follow \['context'\]; set `prompt_column`"):
        prompts("context", "It is noon.")
    assert prompts("context", "It is noon.", prompt_column="context") == ["It is noon."]
