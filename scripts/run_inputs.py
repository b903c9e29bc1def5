"""Texts that tempt a shortcut, as the tasks of a run; and whether the run stores their vectors.

A word is one letter and one piece. The texts are of unequal lengths. Some share their beginnings,
some are the beginnings of others, and some are equal.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from plain_states import own_states

import probing

TOLERANCE = 1e-3
"""Of a layer's largest value."""
_STEM = "thequickbrownf"
PAIRS = [
    (" ".join(good), " ".join(bad))
    for good, bad in [
        (f"{_STEM}oxjumpsover", f"{_STEM}lewlazily"),
        ("thequiz", "thequizdays"),
        ("vex", "gabvex"),
        ("thequiz", "thequiz"),
    ]
]
SENTENCES = list(dict.fromkeys(sentence for pair in PAIRS for sentence in pair))
TEXTS = [*SENTENCES, SENTENCES[0], "t"]
LABELS = "wxyz"


def task_on_words(folder: str) -> dict[str, Any]:
    """Its training texts are `TEXTS`, and its validation texts `SENTENCES`."""
    block = {"kind": "edge"}
    for split, texts in ("train", TEXTS), ("val", SENTENCES):
        path = Path(folder, f"{split}.jsonl")
        path.write_text("".join(f"{json.dumps(_tagged(text))}\n" for text in texts))
        block[split] = str(path)
    return block


def _tagged(text: str) -> dict[str, Any]:
    labels = [LABELS[ord(word) % len(LABELS)] for word in text.split()]
    targets = [{"span1": [i, i + 1], "label": label} for i, label in enumerate(labels)]
    return {"text": text, "targets": targets}


def run_settings(folder: str) -> dict[str, Any]:
    """For the model that is saved there, with its tokenizer."""
    paths = {"model": folder, "tokenizer": f"{folder}/tokenizer", "project_dir": f"{folder}/runs"}
    return paths | {"cuda": -1, "precision": "fp32", "cache_dtype": "fp32", "overlap": "keep"}


def stored_difference(model: Any, tokenizer: Any, folder: str) -> str | None:
    """How the stored vectors of `TEXTS` differ from each text's own, if they do. Those that a run
    in this folder hasn't stored are computed now."""
    own: dict[str, Any] = {text: own_states(model, tokenizer(text).input_ids) for text in {*TEXTS}}
    widths = [state.shape[-1] for state in own[TEXTS[0]]]
    tasks = {"words": task_on_words(folder)}
    for width in dict.fromkeys(widths):
        layers = [layer for layer, each in enumerate(widths) if each == width]
        found = probing.get_vectors("words", tasks=tasks, layers=layers, **run_settings(folder))
        for layer in layers:
            expected = np.concatenate([own[t][layer][1 : 1 + len(t.split())] for t in TEXTS])
            share = np.abs(found.layers[layer] - expected).max() / np.abs(expected).max()
            if not share <= TOLERANCE:
                return f"the stored vectors of layer {layer} are off by {share:.2%}"
    return None
