"""Each format gives the records that its example works out, and its own faults are named."""

import json
import logging
import re

import pytest

from probing.data.formats import FORMATS
from probing.errors import UserError
from tests.data.examples import (
    CONLL_2012,
    CONLLU,
    EXAMPLES,
    PROPBANK,
    SEMEVAL,
    json_lines,
    read,
    tabbed,
)


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_format_gives_its_records_whether_named_or_detected(example, tmp_path):
    assert example.read(tmp_path, format=example.format) == example.expected
    assert example.read(tmp_path) == example.expected


def test_every_format_and_annotation_has_an_example():
    covered = {(each.format, each.settings.get("annotation")) for each in EXAMPLES.values()}
    # test_text_formats.py and test_pretraining_data.py have the formats without labels.
    # test_layouts.py has the one that takes two files, and test_chats.py has Parquet.
    # test_workbooks.py has those, and test_classes.py the lines of one class.
    unlabelled = {"squad", "parallel", "text", "shards", "word-lines", "parquet", "xlsx", "lines"}
    # test_templates.py has the pairs that are drawn.
    assert {name for name, _ in covered} == set(FORMATS) - {"generated", "causalgym"} - unlabelled
    for name, described in FORMATS.items():
        if described.default is None:
            named = {"feats.<Name>": "feats.Number", "misc.<Name>": "misc.SpaceAfter"}
            # test_structural.py has the distances, which are no labels.
            own = set(described.annotations) - {"distance", "task.<Name>"}
            assert all((name, named.get(a, a)) in covered for a in own)


def edge_json(**target):
    sound = {"text": "a b c", "targets": [{"span1": [0, 1], "label": "x"}]}
    return json_lines([sound, {"text": "a b c", "targets": [sound["targets"][0] | target]}])


def tacred(**changes):
    return json.dumps([json.loads(EXAMPLES["tacred"].text)[0] | changes])


FAULTS = [
    ("edge-json", edge_json(span1=[1, 4]), r":2: span1 \[1, 4\] ends past the sentence's 3 words"),
    ("edge-json", edge_json(span2=[1, 1]), r":2: span2 \[1, 1\] is empty"),
    ("edge-json", edge_json(span1=[2, 1]), r":2: span1 \[2, 1\] is reversed"),
    ("edge-json", edge_json(span1=[-1, 1]), r":2: span1 \[-1, 1\] starts below 0"),
    ("edge-json", edge_json(span1=[0.5, 1]), r":2: span1 is \[0.5, 1\]; give two whole numbers"),
    ("edge-json", edge_json(span1=[False, True]), r":2: span1 is .* two whole numbers"),
    ("edge-json", edge_json(label=None), r":2: the label is None"),
    ("edge-json", edge_json().replace('"label"', '"lable"'), r":1: no 'label'.* rename 'lable'"),
    ("edge-json", edge_json()[:-5], r":2: invalid JSON near"),
    ("edge-json", '{"text": "\\ud83d", "targets": []}', r":1: '\\ud83d' is half of a character"),
    ("conllu upos", CONLLU.replace("\n\n", "\n"), r":12: the ID is '1' where 7 is due"),
    ("conllu upos", CONLLU.replace("\tsay", ""), r":4: .* has 9 of CoNLL-U's 10"),
    ("conllu deprel", CONLLU.replace("2\tccomp", "9\tccomp"), r":7: the head is '9'"),
    ("conllu coref", CONLLU.replace("Entity=e2)", "Entity=e2"), r":8: coreference 'e2' is not"),
    ("universal-propbank", PROPBANK.replace("swim.01", "_"), r":2: .* 1 rolesets .* 2 columns"),
    ("conll-2012 roles", CONLL_2012.replace("(ARG0*", "*"), r":3: '\*\)' closes a span"),
    ("conll-2012 roles", CONLL_2012.replace("(V*)", "(V*"), r":4: the span 'V' never closes"),
    ("conll-2012 pos", CONLL_2012.replace(" feed ", " "), r":4: 12 columns, but line 2 has 13"),
    ("conll-2012 pos", "d 0 0 [WORD] NN (TOP*) - - - - * -", r":1: .* not the \*_skel ones"),
    ("bio", "a\tB-PER\nb\tPER\n", r":2: the tag 'PER' is not O or like B-PER"),
    ("bio", "a\tB-PER\n#tag\nc\tO\n", r":2: \['#tag'\] is not a word and its tag"),
    ("bio", "a B-X B-Y\nb O O\n", r":1: cannot tell which column .* set `label_column`"),
    ("ptb pos", "(S (NN a))\n(S (NP (NN b)\n", r":2: the tree lacks 2 closing brackets"),
    ("ptb pos", "(S (NN a)))\n", r":1: '\)' is outside any tree"),
    ("ptb pos", "(S (NN a) b)\n", r":1: the word 'b' has no tag"),
    ("semeval", SEMEVAL.replace("</e2>.", "."), r":1: .* needs one <e2>entity</e2>"),
    ("semeval", SEMEVAL.replace("Cause-Effect(e2,e1)", ""), r":5: expected a relation"),
    ("tacred", tacred(obj_end=6), r":1: obj_start and obj_end of record 'x', \[4, 6\], are not"),
    ("tacred", tacred()[:-1], r":1: the array has no closing"),
    ("senteval", "va\tO\ta b\ndev\tO\tc d\n", r":2: \['dev', 'O', 'c d'\] is not SentEval's"),
    ("jsonl", '{"text": "a", "label": 1}\n{"text": "b"}', r":2: the row has no label"),
    ("jsonl", '{"text": "a", "label": [1, [2]]}', r":1: the label is \[2\]"),
]


@pytest.mark.parametrize(("name", "content", "message"), FAULTS, ids=range(len(FAULTS)))
def test_fault_is_named_with_file_and_line(name, content, message, tmp_path):
    example = EXAMPLES[name]
    with pytest.raises(UserError, match=example.name + message):
        example.read(tmp_path, content, format=example.format)


def test_spaces_in_edge_json_shift_no_span(tmp_path):
    record = {"text": " a  10\u00a0000 c ", "targets": [{"span1": [2, 3], "label": "x"}]}
    assert read(tmp_path, json_lines([record])) == [(["a", "10\u00a0000", "c"], [(2, 3, "x")])]


def test_a_label_is_the_same_as_a_number_and_as_a_string(tmp_path):
    spellings = [1, "1", 1.0, "1.0", " 1", [1, "1"]]
    targets = [{"span1": [0, 1], "label": label} for label in spellings]
    [(_, found)] = read(tmp_path, json_lines([{"text": "a", "targets": targets}]))
    assert found == [(0, 1, "1")] * len(spellings)


@pytest.mark.parametrize(
    "tags",
    [
        "B-PER I-PER B-PER O B-LOC B-ORG I-ORG I-ORG",
        "I-PER I-PER B-PER O I-LOC I-ORG I-ORG I-ORG",
        "B-PER E-PER S-PER O S-LOC B-ORG I-ORG E-ORG",
        "B-PER L-PER U-PER O U-LOC B-ORG I-ORG L-ORG",
    ],
    ids=["BIO", "IOB1", "BIOES", "BILOU"],
)
def test_tagging_schemes_give_the_same_entities(tags, tmp_path):
    [(_, found)] = read(tmp_path, "".join(f"word {tag}\n" for tag in tags.split()))
    assert found == [(0, 2, "PER"), (2, 3, "PER"), (4, 5, "LOC"), (5, 8, "ORG")]


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("Bo\tB-PER\n#x\tO\n\t\n#\tO\n", {}),
        ("Token\tTag\nBo\tB-PER\n#x\tO\n\n#\tO\n", {}),
        ("# newpar\n1\tBo\tB-PER\t-\n2\t#x\tO\t-\n\n# text = #\n1\t#\tO\t-\n", {}),
        ("-DOCSTART- -X- -X- O\n\nBo NNP B-NP B-PER\n#x NN I-NP O\n\n# # O O\n", {}),
        ("B-PER B-X Bo\nO O #x\n\nO O #\n", {"text_column": "-1", "label_column": "0"}),
    ],
    ids=["lone tab", "header", "numbered", "CoNLL-2003", "chosen"],
)
def test_column_layouts_give_the_same_entities(content, settings, tmp_path):
    assert read(tmp_path, content, **settings) == [(["Bo", "#x"], [(0, 1, "PER")]), (["#"], [])]


def test_plain_tags_in_columns(tmp_path):
    found = read(tmp_path, "Bo NNP\nran VBD\n", format="bio", annotation="tags")
    assert found == [(["Bo", "ran"], [(0, 1, "NNP"), (1, 2, "VBD")])]


def test_short_conll_2012_layout(tmp_path):
    content = tabbed("# begin document\n0 Bo (1)\n1 fed _\n2 his (2(1)\n3 cat 2)\n# end document")
    [(words, targets)] = read(tmp_path, content, annotation="coref")
    assert words == ["Bo", "fed", "his", "cat"]
    assert targets == [(0, 1, 2, 3, "1"), (0, 1, 2, 4, "0"), (2, 3, 2, 4, "0")]


def test_senteval_text_is_the_last_field_and_may_be_empty(tmp_path):
    content = "va\tO\t3\ta b\nva\tI\t4\tc d\t\nva\tO\t\n"
    assert read(tmp_path, content, "sentence") == [("a b", "O"), ("c d", "I"), ("", "O")]


@pytest.mark.parametrize(
    ("name", "content", "warning"),
    [
        ("conllu xpos", CONLLU.replace("VBD", "_"), "words with no xpos, which are not targets: 1"),
        ("conllu coref", CONLLU.replace("Entity=e2)|", ""), "do not end in their sentence"),
        ("conll-2012 pos", CONLL_2012, "sentences with no tree, which have no targets: 1"),
        ("universal-propbank", PROPBANK + "\n1\tHm" + "\t_" * 8, "not annotated"),
        ("senteval", "tr\tO\ta\nva\tO\tb\n", "rows of other partitions, left out: 1"),
        ("csv", "Survey\ntext,label\na b,x\n", "rows above the header, taken as a title: 1"),
        ("csv", "text,label\na b,x\ntext,label\nc d,y\n", "repeats of the header, left out: 1"),
        ("csv", 'text,label\n"a,x\nb",y\n', "a quoted cell carries over several lines: 1"),
        ("bio", "a B-Good\nb B-good.\n", "look alike .*'Good', 'good.'"),
    ],
    ids=range(9),
)
def test_what_is_left_out_or_doubtful_is_reported(name, content, warning, tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        EXAMPLES[name].read(tmp_path, content)
    assert re.search(warning, caplog.text)
