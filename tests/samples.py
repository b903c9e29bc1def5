"""Data for tests: small generated files for jiant's task names, and the real sets if present."""

import csv
import json
import os
import random
from pathlib import Path

import pytest

SIZES = (60, 20, 20)
_ONTONOTES = ("train.json", "development.json", "test.json")
_PLAIN = ("train.json", "dev.json", "test.json")

# Task: folder, files, spans per target, labels.
EDGE_TASKS = {
    "edges-pos-ontonotes": ("ontonotes/const/pos", _ONTONOTES, 1, ("NN", "VB", "JJ")),
    "edges-nonterminal-ontonotes": ("ontonotes/const/nonterminal", _ONTONOTES, 1, ("NP", "VP")),
    "edges-ner-ontonotes": ("ontonotes/ner", _ONTONOTES, 1, ("PERSON", "ORG", "GPE")),
    "edges-srl-ontonotes": ("ontonotes/srl", _ONTONOTES, 2, ("ARG0", "ARG1", "ARGM-TMP")),
    "edges-coref-ontonotes": ("ontonotes/coref", _ONTONOTES, 2, ("0", "1")),
    "edges-dep-ud-ewt": ("dep_ewt", [f"en_ewt-ud-{x}" for x in _PLAIN], 2, ("nsubj", "obj", "det")),
    "edges-spr1": ("spr1", [f"spr1.{x}" for x in _PLAIN], 2, ("awareness", "volition", "moved")),
    "edges-spr2": ("spr2", [f"edges.{x}" for x in _PLAIN], 2, ("awareness", "volition", "moved")),
    "edges-dpr": ("dpr", _PLAIN, 2, ("entailed", "not-entailed")),
    "edges-rel-semeval": (
        "semeval",
        ("train.0.85.json", *_PLAIN[1:]),
        2,
        ("Other", "Cause-Effect(e1,e2)", "Cause-Effect(e2,e1)"),
    ),
    "edges-rel-tacred": ("tacred/rel", _PLAIN, 2, ("no_relation", "per:title", "org:founded")),
}
MULTI_LABEL = ("edges-spr1", "edges-spr2")

# File stem: labels, and the layout that the sample takes.
SENTEVAL_TASKS = {
    "sentence_length": (("0", "1", "2"), "original"),
    "word_content": (("cat", "run", "red"), "jiant, one cell"),
    "tree_depth": (("5", "6", "7"), "jiant, one cell"),
    "bigram_shift": (("O", "I"), "original"),
    "top_constituents": (("NP_VP_.", "OTHER"), "in probing/"),
    "past_present": (("PAST", "PRES"), "jiant"),
    "subj_number": (("NN", "NNS"), "original"),
    "obj_number": (("NN", "NNS"), "in probing/"),
    "odd_man_out": (("O", "C"), "jiant"),
    "coordination_inversion": (("O", "I"), "original"),
}
TASK_NAMES = (*EDGE_TASKS, *(f"se-probing-{stem.replace('_', '-')}" for stem in SENTEVAL_TASKS))

# The label of a target or a sentence is the group that its cue word is in.
_CUES = (("cat", "dog", "bird"), ("run", "walk", "jump"), ("red", "blue", "green"))
_FILLERS = ("the", "a", "and", "of", "in", "on", "with", "it", "was", "very")


def shared_data() -> Path:
    """The folder of real data sets. Skips the calling test where there is none."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("PROBING_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip(f"no real data at {folder}; set PROBING_TEST_DATA to a folder of it")
    return folder


def write_catalogue_data(data_dir: Path) -> None:
    """Write generated, learnable files for each of jiant's 21 task names, in jiant's layouts."""
    generator = random.Random(0)
    for task, (folder, names, spans, labels) in EDGE_TASKS.items():
        for name, size in zip(names, SIZES, strict=True):
            records = [_edge_record(generator, task, spans, labels, i) for i in range(size)]
            path = data_dir / "edges" / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
    for stem, (labels, layout) in SENTEVAL_TASKS.items():
        rows = {
            partition: [_sentence_row(generator, labels, i) for i in range(size)]
            for partition, size in zip(("tr", "va", "te"), SIZES, strict=True)
        }
        if layout.startswith("jiant"):
            _write_jiant_tables(data_dir / stem, rows, one_cell=layout != "jiant")
        else:
            path = data_dir / ("" if layout == "original" else "probing") / f"{stem}.txt"
            path.parent.mkdir(exist_ok=True)
            path.write_text("".join(f"{p}\t{a}\t{b}\n" for p in rows for a, b in rows[p]))


def _edge_record(generator, task, spans, labels, number):
    words = generator.choices(_FILLERS, k=generator.randint(5, 9))
    *cues, other = generator.sample(range(len(words) - 1), 3)
    targets = []
    for offset, position in enumerate(cues):
        group = (number + offset) % len(labels)
        words[position] = generator.choice(_CUES[group])
        label = list(labels[: group + 1]) if task in MULTI_LABEL else labels[group]
        second = {"span2": [other, other + 2]} if spans == 2 else {}
        targets.append({"span1": [position, position + 1], **second, "label": label})
    return {"text": " ".join(words), "targets": targets, "info": {"source": "generated"}}


def _sentence_row(generator, labels, number):
    group = number % len(labels)
    words = generator.choices(_FILLERS, k=4) + generator.choices(_CUES[group], k=3)
    generator.shuffle(words)
    return labels[group], " ".join(words)


def _write_jiant_tables(folder, rows, *, one_cell):
    folder.mkdir(exist_ok=True)
    for split, partition in zip(("train", "val", "test"), rows, strict=True):
        with (folder / f"{split}.csv").open("w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["", 0, 1, 2])
            for number, (label, text) in enumerate(rows[partition]):
                cells = [f"{label}\t{text}", ""] if one_cell else [label, text]
                writer.writerow([number, partition, *cells])
