"""Layouts that real corpora have: each is read rightly, or says what was chosen and why not."""

import csv
import gzip
import io
import lzma
import re

import pytest

from probing.data.opening import open_corpus
from probing.data.settings import DataSettings
from probing.errors import UserError
from tests.data.examples import EXAMPLES, json_lines, outline, read, tabbed


def opened(folder, kind, *contents, split="val", **settings):
    """A split's records, and the notices that reading them gave."""
    names = [f"{i}.csv" for i in range(len(contents))]
    for name, content in zip(names, contents, strict=True):
        (folder / name).write_bytes(content.encode())
    corpus = open_corpus(
        "t", kind, DataSettings(**{"val": names, split: names}, **settings), folder
    )
    return list(corpus.read(split)), "\n".join(corpus.notices)


CATS = ["Cats", "nap"]
TAGGED = [(CATS, [(0, 1, "N"), (1, 2, "V")])]
NAMED = [(CATS, [(0, 1, "X")])]
UPOS, TAGS = {"annotation": "upos"}, {"format": "bio", "annotation": "tags"}
PLUS = tabbed("# global.columns = ID FORM UPOS MY:SIZE\n1 Cats N big\n2 nap V small")
SIZES = [(CATS, [(0, 1, "big"), (1, 2, "small")])]
ELEVEN = tabbed("1 Cats _ N _ _ 2 nsubj _ _ big\n2 nap _ V _ _ 0 root _ _ small")
CONLL_2009 = tabbed("1 Cats cat cat N N _ _ 2 2 SBJ SBJ _ _\n2 nap nap nap V V _ _ 0 0 R R _ _")
LAYOUTS = {
    "subset of columns": (PLUS, UPOS, TAGGED),
    "reordered columns": (
        tabbed("""# global.columns = ID FORM XPOS LEMMA FEATS UPOS HEAD DEPREL DEPS MISC
        1 Cats NNS cat _ N 2 nsubj _ _
        2 nap VBP nap _ V 0 root _ _"""),
        UPOS,
        TAGGED,
    ),
    "no ID": (tabbed("# global.columns = FORM UPOS\nCats N\nnap V"), UPOS, TAGGED),
    "column by name": (PLUS, {"label_column": "MY:SIZE"}, SIZES),
    "column by position": (ELEVEN, UPOS | {"label_column": 10}, SIZES),
    "column alone": (ELEVEN, {"label_column": -1}, SIZES),
    "CoNLL-2009's tags": (CONLL_2009, UPOS | {"label_column": 4}, TAGGED),
    "PropBank with flags": (
        tabbed(
            "1 Hm _ X _ _ 0 root _ _\n\n1 Cats _ N _ _ 2 x _ _ A0\n2 nap _ V _ _ 0 x Y nap.01 _"
        ),
        {},
        [(["Hm"], []), (CATS, [(1, 2, 0, 1, "A0")])],
    ),
    "tabbed comment": ("#\tsource\t[2001]\n1\tCats\tB-X\tO\n2\tnap\tO\tO\n", {}, NAMED),
    "comment with a tab": ("# id 7\tdomain=en\nCats _ _ B-X\nnap _ _ O\n", {}, NAMED),
    "comment as wide as a word": ("# id 7\tdomain=en\nCats\tN\nnap\tV\n", TAGS, TAGGED),
    "BMES": ("a B-X\nb M-X\nc E-X\nd M-X\n", {}, [(list("abcd"), [(0, 3, "X"), (3, 4, "X")])]),
    "the word #": (
        "# a comment\n# # #\nto to S\n# _ S\n",
        TAGS | {"label_column": 2},
        [(["#", "to", "#"], [(0, 1, "#"), (1, 2, "S"), (2, 3, "S")])],
    ),
    "sentence numbers": ("5 Cats B-X\n5 nap O\n", {"text_column": 1}, NAMED),
    "Arabic OntoNotes": (
        "d 0 0 Cats#cat#cts#cats N (TOP* - - - - * -\nd 0 1 #1 V *) - - - - * -\n",
        {"annotation": "pos"},
        [(["Cats", "#1"], TAGGED[0][1])],
    ),
    "escapes": (r"(S (N 1\/2) (V \*))", {"annotation": "pos"}, [(["1/2", "*"], TAGGED[0][1])]),
    "word table": ("Cats nap,0,N\nCats nap,1,V\n", {}, TAGGED),
    "word table with names": (
        "id,label,position,word,text\n7,N,0,Cats,Cats nap\n8,V,1,nap,Cats nap\n",
        {"format": "csv"},
        TAGGED,
    ),
}


@pytest.mark.parametrize(("content", "settings", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_edge_layouts_are_read_with_no_notice(content, settings, expected, tmp_path):
    records, notices = opened(tmp_path, "edge", content, **settings)
    assert (list(map(outline, records)), notices) == (expected, "")


@pytest.mark.parametrize(
    ("kind", "content", "settings", "message"),
    [
        ("edge", "1 Cats B-X\n1 nap O\n\n2 Hm O\n", {}, "has numbers .* set `text_column`"),
        ("edge", "s1 Cats B-X\ns1 nap O\n", {}, "has numbers .* set `text_column`"),
        ("edge", CONLL_2009, UPOS, "CoNLL-2009's columns"),
        ("edge", re.sub("Cats|nap", "_", ELEVEN), UPOS, "every word is _"),
        ("edge", "_ B-X\n_ O\n", {}, "every word is _"),
        ("edge", PLUS.replace("FORM", "LEMMA"), UPOS, "has no FORM"),
        ("edge", "Cats nap,1,N\nCats nap,2,V\n", {}, ":2: the word index '2' .* from 0"),
        ("sentence", "It is dull;1,5\nIt is fine;4,0\n", {}, 'set `delimiter = ";"`'),
        ("sentence", "text,label\na,x\nb,\n", {}, ":3: .* `skip_unlabelled = 1`"),
        ("edge", "Cats N\n# sign\n", TAGS, ":2: '# sign' may be a word or a comment"),
        ("sentence", b"text,label\n\xe9,x", {}, "as UTF-8. .* covers all the task's files"),
    ],
    ids=range(11),
)
def test_refusals_name_the_way_on(kind, content, settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, kind, name="a.csv", **settings)


@pytest.mark.parametrize("name", ["csv", "tsv", "tsv pairs", "jsonl", "bio", "word-table"])
def test_a_clean_file_has_no_notice(name, tmp_path):
    assert not opened(tmp_path, EXAMPLES[name].kind, EXAMPLES[name].text)[1]


def test_quoted_cells_are_those_of_pythons_csv(tmp_path):
    content = 'text,label\n"a  \n  \n""b""  \nc",x\n5" nail,y\n'
    assert read(tmp_path, content, "sentence", name="a.csv") == [
        tuple(row) for row in list(csv.reader(io.StringIO(content)))[1:]
    ]


def test_blank_labels_are_skipped_and_counted_but_an_unlabelled_test_set_stays(tmp_path):
    content = "text,label\na,\nb,x\nc,\n"
    for split in ("val", "test"):
        records, notices = opened(tmp_path, "sentence", content, split=split, skip_unlabelled=1)
        assert list(map(outline, records)) == [("b", "x")] and "skipped: 2" in notices
    records, _ = opened(tmp_path, "sentence", "text,label\na,\n", split="test", skip_unlabelled=1)
    assert list(map(outline, records)) == [("a", None)]


def test_a_cell_or_a_list_gives_several_labels(tmp_path):
    table = "text\tlabel\na\tx, 1.0,x\nb\t,\n"
    lists = json_lines([{"text": "a", "label": ["x", 1]}, {"text": "b", "label": []}])
    for content in lists, table:
        records, _ = opened(tmp_path, "sentence", content, label_separator="comma")
        assert [record.labels for record in records] == [("x", "1"), ()]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_stray_carriage_return_shifts_no_parallel_text(end, tmp_path):
    stray = " " if end == "\r" else "\r"
    sides = [f"a{stray}b", "c", "d"], ["A", "C", f"D{stray}E"]
    records, _ = opened(tmp_path, "translation", *(end.join(side) + end for side in sides))
    assert [(each.source, each.target) for each in records] == list(zip(*sides, strict=True))


def test_words_in_one_file_and_labels_in_another(tmp_path):
    words, labels = "Cats nap\nSend an E-mail\n", "N V\nV D N\n"
    for settings in {}, {"format": "parallel"}, {"format": "word-lines"}:
        records, _ = opened(tmp_path, "edge", words, labels, **settings)
        assert outline(records[0]) == TAGGED[0] and len(records[1].targets) == 3
    with pytest.raises(UserError, match=r"0.csv:2: 3 words, but .*1.csv:2 has 2 labels"):
        opened(tmp_path, "edge", words, "N V\nV D\n", format="word-lines")
    records, _ = opened(tmp_path, "edge", *["Cats B-X\nnap O\n"] * 2)
    assert list(map(outline, records)) == NAMED * 2


@pytest.mark.parametrize("save", [bytes, gzip.compress, lzma.compress])
def test_a_squad_file_over_the_limit_is_refused_by_its_size(save, tmp_path, monkeypatch):
    monkeypatch.setattr("probing.data.formats.squad.MAX_DOCUMENT", 300_000)
    with pytest.raises(UserError, match="over the limit of 300,000 bytes"):
        read(tmp_path, save(b" " * 290_000 + b"\xff" * 20_000), "qa")
