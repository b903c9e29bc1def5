"""A small file in every format, with the records that it holds worked out beside it."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from probing.data.notices import log_notices
from probing.data.opening import open_corpus
from probing.data.records import EdgeRecord
from probing.data.settings import DataSettings


@dataclass(frozen=True)
class Example:
    name: str
    kind: str
    format: str
    text: str
    expected: list
    settings: dict = field(default_factory=dict)

    def read(self, folder: Path, content: str | bytes | None = None, **settings) -> list:
        content = self.text if content is None else content
        return read(folder, content, self.kind, name=self.name, **(self.settings | settings))


def read(folder, content, kind="edge", *, name="data.txt", split="val", **settings):
    """What a file of this content holds, in the form of `outline`."""
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    settings = DataSettings(**{split: name}, **settings)
    corpus = open_corpus("mine", kind, settings, folder)
    records = list(map(outline, corpus.read(split)))
    log_notices(corpus.notices)
    return records


def outline(record):
    """(words, [(start, end, ..., label, ...)]) for edges, (text, [pair,] label) for sentences."""
    if isinstance(record, EdgeRecord):
        targets = [(*sum(target.spans, ()), *target.labels) for target in record.targets]
        return list(record.words), targets
    return (record.text, *([] if record.pair is None else [record.pair]), record.label)


def tabbed(text):
    """Lines with a tab for each run of spaces, but for comments. `~` stands for a space."""
    lines = (line.strip() for line in text.strip().split("\n"))
    rows = (line if line.startswith("# ") else "\t".join(line.split()) for line in lines)
    return "\n".join(rows).replace("~", " ") + "\n"


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


ZOE = ["Zoë", "said", "she", "ca", "n't", "."]
OWLS = ["Owls", "eat", "10 000", "#mice"]
CONLLU = tabbed("""
    # sent_id = 1
    # text = Zoë said she can't.
    1    Zoë    Zoë    PROPN  NNP  Number=Sing           2  nsubj   _  Entity=(e1-person-1)
    2    said   say    VERB   VBD  Tense=Past            0  root    _  _
    3    she    she    PRON   PRP  Case=Nom|Number=Sing  4  nsubj   _  Entity=(e2-event(e1-person)
    4-5  can't  _      _      _    _                     _  _       _  SpaceAfter=No
    4    ca     can    AUX    MD   _                     2  ccomp   _  _
    5    n't    not    PART   RB   _                     4  advmod  _  Entity=e2)|SpaceAfter=No
    5.1  go     go     VERB   VB   _                     _  _       _  _
    6    .      .      PUNCT  .    _                     2  punct   _  _

    # sent_id = 2
    1  Owls    owl     NOUN  NNS  Number=Plur  2  nsubj       _  _
    2  eat     eat     VERB  VBP  _            0  root        _  _
    3  10~000  10~000  NUM   CD   _            4  nummod:gov  _  _
    4  #mice   mouse   NOUN  NNS  Number=Plur  2  obj         _  _
""")

PROPBANK = tabbed("""
    # sent_id = 1
    1  Zoë    _  PROPN  _  _  2  nsubj  _  _  _         ARG0  ARG0
    2  tried  _  VERB   _  _  0  root   _  _  try.01    V     _
    3  to     _  PART   _  _  4  mark   _  _  _         _     _
    4  swim   _  VERB   _  _  2  xcomp  _  _  swim.01   ARG1  V

    1  Hello  _  INTJ   _  _  0  root   _  _  _
""")

ANN = ["Zoë", "Lee", "fed", "her", "cat", "."]
CONLL_2012 = """\
#begin document (bc/demo/00/demo_0001); part 000
bc/demo/00/demo_0001  0  0  Zoë  NNP   (TOP(S(NP*  -     -   -  Ann  (PERSON*  (ARG0*  (3
bc/demo/00/demo_0001  0  1  Lee  NNP   *)          -     -   -  Ann  *)        *)      3)
bc/demo/00/demo_0001  0  2  fed  VBD   (VP*        feed  01  1  Ann  *         (V*)    -
bc/demo/00/demo_0001  0  3  her  PRP$  (NP*        -     -   -  Ann  *         (ARG2*  (12|(3)
bc/demo/00/demo_0001  0  4  cat  NN    *))         -     -   -  Ann  *         *)      12)
bc/demo/00/demo_0001  0  5  .    .     *))         -     -   -  Ann  *         *       -

bc/demo/00/demo_0001  0  0  Oslo  XX  (TOP*  -  -  -  Ann  (GPE)  -
bc/demo/00/demo_0001  0  1  too   XX  *)     -  -  -  Ann  *      -

#end document
"""

BIO = tabbed("""
    # sent_id = 1
    Zoë    B-PER
    Lee    I-PER
    Bo     B-PER
    "      O
    #fun   O

    #      O
    NA     B-LOC
    null   O
""")

TREES = """\
( (S
    (NP-SBJ-1 (NNP Zoë))
    (VP (VBD tried)
      (S (NP-SBJ (-NONE- *-1))
        (VP=2 (TO to) (VP (VB swim)))))))

(ROOT (NP (-LRB- -LRB-) (NN sic) (-RRB- -RRB-)))
"""
SWIM = ["Zoë", "tried", "to", "swim"]

SEMEVAL = """\
1\t"The <e1>smoke</e1> came from a "small" <e2>café fire</e2>."
Cause-Effect(e2,e1)
Comment: a remark

2\t"<e2>Owls</e2> dislike (<e1>rain</e1>)"
Other
Comment:

"""

ROWS = [
    ("A café, at last; open late.", "good"),
    ('"Never again," she said.', "bad"),
    ("NA", "bad"),
    ("It costs 3.50 for two", "good"),
    ("null and nan aren't missing", "bad"),
    ("Fine by me", "good"),
]


def _quoted(text):
    return '"' + text.replace('"', '""') + '"' if set(text) & set('",\t') else text


def _words(labels):
    return [(i, i + 1, label) for i, label in enumerate(labels.split())]


def _conllu(annotation, first, second):
    expected = [(ZOE, first), (OWLS, second)]
    return Example("a.conllu", "edge", "conllu", CONLLU, expected, {"annotation": annotation})


def _conll_2012(annotation, first, second=()):
    expected = [(ANN, first), (["Oslo", "too"], list(second))]
    settings = {"annotation": annotation}
    return Example("a.gold_conll", "edge", "conll-2012", CONLL_2012, expected, settings)


def _trees(annotation, first, second):
    expected = [(SWIM, first), (["(", "sic", ")"], second)]
    return Example("a.mrg", "edge", "ptb", TREES, expected, {"annotation": annotation})


def _tacred(words, subject, obj, relation):
    ends = ("subj_start", "subj_end", "obj_start", "obj_end")
    return {
        "id": "x",
        "token": words,
        "relation": relation,
        **dict(zip(ends, subject + obj, strict=True)),
    }


EXAMPLES = {
    "edge-json": Example(
        "a.jsonl",
        "edge",
        "edge-json",
        json_lines(
            [
                {
                    "text": "Zoë fed the cat",
                    "targets": [
                        {"span1": [1, 2], "span2": [0, 1], "label": ["aware", "moved"]},
                        {"span1": [1, 2], "span2": [2, 4], "label": []},
                    ],
                    "info": {"id": 1},
                },
                {"text": "Nothing here", "targets": []},
                {"text": "NA null", "targets": [{"span1": [0, 1], "span2": [1, 2], "label": "7"}]},
            ]
        ),
        [
            (["Zoë", "fed", "the", "cat"], [(1, 2, 0, 1, "aware", "moved"), (1, 2, 2, 4)]),
            (["Nothing", "here"], []),
            (["NA", "null"], [(0, 1, 1, 2, "7")]),
        ],
    ),
    "alternating": Example(
        "a.txt",
        "pairs",
        "alternating",
        "True\tthe café opens\nFalse\tthe café open\nTrue\tso, owls nap\nFalse\tso, owls naps\n",
        [("the café opens", "the café open", None), ("so, owls nap", "so, owls naps", None)],
    ),
    "conllu upos": _conllu(
        "upos", _words("PROPN VERB PRON AUX PART PUNCT"), _words("NOUN VERB NUM NOUN")
    ),
    "conllu xpos": _conllu("xpos", _words("NNP VBD PRP MD RB ."), _words("NNS VBP CD NNS")),
    "conllu feature": _conllu(
        "feats.Number", [(0, 1, "Sing"), (2, 3, "Sing")], [(0, 1, "Plur"), (3, 4, "Plur")]
    ),
    "conllu lemma": _conllu(
        "lemma",
        _words("Zoë say she can not ."),
        [(i, i + 1, x) for i, x in enumerate(["owl", "eat", OWLS[2], "mouse"])],
    ),
    "conllu depth": _conllu("depth", _words("1 0 2 1 2 1"), _words("1 0 2 1")),
    "conllu misc": _conllu("misc.SpaceAfter", [(4, 5, "No")], []),
    "conllu deprel": _conllu(
        "deprel",
        [
            *[(0, 1, 1, 2, "nsubj"), (1, 2, 1, 2, "root"), (2, 3, 3, 4, "nsubj")],
            *[(3, 4, 1, 2, "ccomp"), (4, 5, 3, 4, "advmod"), (5, 6, 1, 2, "punct")],
        ],
        [
            (0, 1, 1, 2, "nsubj"),
            (1, 2, 1, 2, "root"),
            (2, 3, 3, 4, "nummod:gov"),
            (3, 4, 1, 2, "obj"),
        ],
    ),
    "conllu coref": _conllu("coref", [(0, 1, 2, 3, "1"), (0, 1, 2, 5, "0"), (2, 3, 2, 5, "0")], []),
    "universal-propbank": Example(
        "a.conllu",
        "edge",
        "universal-propbank",
        PROPBANK,
        [
            (SWIM, [(1, 2, 0, 1, "ARG0"), (1, 2, 3, 4, "ARG1"), (3, 4, 0, 1, "ARG0")]),
            (["Hello"], []),
        ],
    ),
    "conll-2012 pos": _conll_2012("pos", _words("NNP NNP VBD PRP$ NN .")),
    "conll-2012 constituents": _conll_2012(
        "constituents", [(0, 6, "S"), (0, 6, "TOP"), (0, 2, "NP"), (2, 5, "VP"), (3, 5, "NP")]
    ),
    "conll-2012 entities": _conll_2012("entities", [(0, 2, "PERSON")], [(0, 1, "GPE")]),
    "conll-2012 roles": _conll_2012("roles", [(2, 3, 0, 2, "ARG0"), (2, 3, 3, 5, "ARG2")]),
    "conll-2012 coref": _conll_2012(
        "coref", [(0, 2, 3, 4, "1"), (0, 2, 3, 5, "0"), (3, 4, 3, 5, "0")]
    ),
    "bio": Example(
        "a.conll",
        "edge",
        "bio",
        BIO,
        [
            (["Zoë", "Lee", "Bo", '"', "#fun"], [(0, 2, "PER"), (2, 3, "PER")]),
            (["#", "NA", "null"], [(1, 2, "LOC")]),
        ],
    ),
    "word-table": Example(
        "a.tsv",
        "edge",
        "word-table",
        "sentence\tindex\tlabel\nZoë fed cats\t0\tB-PER\nZoë fed cats\t2\tO\nOwls hunt\t1\tO\n",
        [
            (["Zoë", "fed", "cats"], [(0, 1, "B-PER"), (2, 3, "O")]),
            (["Owls", "hunt"], [(1, 2, "O")]),
        ],
    ),
    "ptb pos": _trees("pos", _words("NNP VBD TO VB"), _words("-LRB- NN -RRB-")),
    "ptb constituents": _trees(
        "constituents",
        [(0, 4, "S"), (0, 1, "NP"), (1, 4, "VP"), (2, 4, "S"), (2, 4, "VP"), (3, 4, "VP")],
        [(0, 3, "NP"), (0, 3, "ROOT")],
    ),
    "semeval": Example(
        "a.txt",
        "edge",
        "semeval",
        SEMEVAL,
        [
            (
                ["The", "smoke", "came", "from", "a", '"small"', "café", "fire."],
                [(1, 2, 6, 8, "Cause-Effect(e2,e1)")],
            ),
            (["Owls", "dislike", "(rain)"], [(2, 3, 0, 1, "Other")]),
        ],
    ),
    "tacred": Example(
        "a.json",
        "edge",
        "tacred",
        json.dumps(
            [_tacred(ANN, (0, 1), (4, 4), "per:pet"), _tacred(OWLS, (3, 3), (0, 0), "no_relation")],
            ensure_ascii=False,
        ),
        [(ANN, [(0, 2, 4, 5, "per:pet")]), (OWLS, [(3, 4, 0, 1, "no_relation")])],
    ),
    "senteval": Example(
        "a.txt", "sentence", "senteval", "".join(f"va\t{b}\t{a}\n" for a, b in ROWS), ROWS
    ),
    "senteval jiant": Example(
        "val.csv",
        "sentence",
        "senteval",
        ",0,1,2\n" + "".join(f"{i},va,{b},{_quoted(a)}\n" for i, (a, b) in enumerate(ROWS)),
        ROWS,
    ),
    "csv": Example(
        "a.csv",
        "sentence",
        "csv",
        "id,text,label\n" + "".join(f"{i},{_quoted(a)},{b}\n" for i, (a, b) in enumerate(ROWS)),
        ROWS,
    ),
    "tsv": Example("a.tsv", "sentence", "tsv", "".join(f"{a}\t{b}\n" for a, b in ROWS), ROWS),
    "tsv pairs": Example(
        "a.tsv",
        "sentence",
        "tsv",
        "index\tsentence1\tsentence2\tlabel\n"
        + "".join(f"{i}\t{a}\tSo it is.\t{i % 2}\n" for i, (a, _) in enumerate(ROWS)),
        [(a, "So it is.", str(i % 2)) for i, (a, _) in enumerate(ROWS)],
    ),
    "jsonl": Example(
        "a.jsonl", "sentence", "jsonl", json_lines({"text": a, "label": b} for a, b in ROWS), ROWS
    ),
}
