"""What benchmark_sweep.py measures us against, written with transformers and scikit-learn alone.

Each job runs in a process of its own, and prints its figures as JSON.
"""

import argparse
import gzip
import json
import random
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import AutoModel, AutoTokenizer

BATCH_TOKENS = 2048
Sentence = list[list[str]]
"""A CoNLL-U row for each word."""


def read_conllu(path: Path) -> list[Sentence]:
    data = path.read_bytes()
    text = (gzip.decompress(data) if path.suffix == ".gz" else data).decode()
    blocks = ([line.split("\t") for line in block.split("\n")] for block in text.split("\n\n"))
    return [words for rows in blocks if (words := [row for row in rows if row[0].isdigit()])]


def tokenize(tokenizer: Any, path: Path) -> list[Any]:
    if ".conllu" in path.name:
        words = [[row[1] for row in sentence] for sentence in read_conllu(path)]
        return tokenizer(words, is_split_into_words=True, truncation=True).encodings
    lines = path.read_text(encoding="utf-8").rstrip("\n").split("\n")
    if path.suffix == ".jsonl":
        chats = [json.loads(line)["messages"] for line in lines]
        texts = tokenizer.apply_chat_template(chats, tokenize=False)
        return tokenizer(texts, add_special_tokens=False).encodings
    return tokenizer([line.split("\t")[-1] for line in lines], truncation=True).encodings


def sorted_batches(encodings: list[Any]) -> Iterator[list[int]]:
    order = sorted(range(len(encodings)), key=lambda i: -len(encodings[i]))
    while order:
        size = max(1, BATCH_TOKENS // len(encodings[order[0]]))
        yield order[:size]
        del order[:size]


def pad(encodings: list[Any], rows: list[int]) -> dict[str, torch.Tensor]:
    ids = [torch.tensor(encodings[row].ids) for row in rows]
    mask = nn.utils.rnn.pad_sequence([torch.ones_like(each) for each in ids], batch_first=True)
    return {"input_ids": nn.utils.rnn.pad_sequence(ids, batch_first=True), "attention_mask": mask}


@torch.inference_mode()
def floor(model: Any, tokenizer: Any, files: list[Path], most: int | None) -> dict[str, Any]:
    """Only the forward passes are timed: not imports, loading, tokenizing or padding. Beyond the
    `most` batches, the time is extrapolated from so many, evenly spaced, by their padded size."""
    encodings = [encoding for path in files for encoding in tokenize(tokenizer, path)]
    batches = [pad(encodings, rows) for rows in sorted_batches(encodings)]
    count = min(most or len(batches), len(batches))
    timed = [batches[(2 * i + 1) * len(batches) // (2 * count)] for i in range(count)]
    sizes = [sum(batch["input_ids"].numel() for batch in some) for some in (timed, batches)]
    share = sizes[0] / sizes[1]
    model.config.use_cache = False
    model(**batches[0])
    start = time.perf_counter()
    for batch in timed:
        model(**batch, output_hidden_states=True)
    seconds = (time.perf_counter() - start) / share
    return {"seconds": seconds, "share": share, "pieces": sum(map(len, encodings))}


@torch.inference_mode()
def scikit_learn(model: Any, tokenizer: Any, files: list[Path]) -> dict[str, Any]:
    """UPOS from the mean of each word's pieces: a logistic regression for each layer."""
    from sklearn.linear_model import LogisticRegression

    splits = []
    for path in files:
        sentences, encodings = read_conllu(path), tokenize(tokenizer, path)
        vectors, tags = [], []
        for rows in sorted_batches(encodings):
            states = model(**pad(encodings, rows), output_hidden_states=True).hidden_states
            for row, layers in zip(rows, torch.stack(states, dim=1), strict=True):
                owners = torch.tensor([-1 if i is None else i for i in encodings[row].word_ids])
                weights = (owners == torch.arange(len(sentences[row]))[:, None]).float()
                weights /= weights.sum(dim=1, keepdim=True).clamp(min=1)
                vectors.append((weights @ layers[:, : len(owners)]).numpy())
                tags += [word[3] for word in sentences[row]]
        splits.append((np.concatenate(vectors, axis=1), tags))
    (train, train_tags), *held_out = splits
    scores = []
    for layer, features in enumerate(train):
        fitted = LogisticRegression(max_iter=200).fit(features, train_tags)
        scores.append([fitted.score(vectors[layer], tags) for vectors, tags in held_out])
    return {"val": [score[0] for score in scores]}


def labelled(path: Path) -> tuple[list[str], list[str]]:
    rows = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]
    return [text for _, text in rows], [label for label, _ in rows]


@torch.inference_mode()
def decoder(model: Any, tokenizer: Any, files: list[Path]) -> dict[str, Any]:
    """A logistic regression on each layer's standardised vector of the final piece."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    splits = []
    for path in files:
        encodings, labels = tokenize(tokenizer, path), labelled(path)[1]
        vectors, order = [], []
        for rows in sorted_batches(encodings):
            batch = pad(encodings, rows)
            states = model(**batch, output_hidden_states=True, use_cache=False).hidden_states
            last = torch.arange(len(rows)), batch["attention_mask"].sum(dim=1) - 1
            vectors.append(torch.stack([layer[last] for layer in states]))
            order += rows
        splits.append((torch.cat(vectors, dim=1).numpy(), [labels[row] for row in order]))
    (train, train_labels), (val, val_labels) = splits
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    pairs = zip(train, val, strict=True)
    return {"val": [probe.fit(x, train_labels).score(held, val_labels) for x, held in pairs]}


def lmprobe(name: str, files: list[Path]) -> dict[str, Any]:
    from lmprobe import Probe

    (texts, labels), (val, val_labels) = map(labelled, files)
    sides = [[t for t, y in zip(texts, labels, strict=True) if y == x] for x in sorted(set(labels))]
    found = Probe.sweep_layers(name, sides[1], sides[0], device="cpu", dtype="float32")
    return {"val": list(found.score(val, [int(y == max(labels)) for y in val_labels]).values())}


def jiant(model: Any, tokenizer: Any, files: list[Path], steps: int = 30) -> dict[str, Any]:
    """One layer's training steps with the whole frozen encoder in each. In jiant's favour, batches
    hold sentences of like length, and the probe has the papers' size but no span pooling."""
    encodings = sorted(tokenize(tokenizer, files[0]), key=len)
    batches = [list(range(i, min(i + 32, len(encodings)))) for i in range(0, len(encodings), 32)]
    sample = [batches[(2 * i + 1) * len(batches) // (2 * steps)] for i in range(steps)]
    random.Random(0).shuffle(sample)
    probe = nn.Sequential(
        *(nn.Linear(model.config.hidden_size, 512), nn.Linear(512, 256), nn.Tanh()),
        *(nn.LayerNorm(256), nn.Dropout(0.3), nn.Linear(256, 50)),
    )
    optimizer = torch.optim.Adam(probe.parameters(), amsgrad=True)
    start = time.perf_counter()
    for rows in sample:
        with torch.no_grad():
            hidden = model(**pad(encodings, rows)).last_hidden_state
        logits = probe(hidden)
        nn.functional.binary_cross_entropy_with_logits(logits, torch.zeros_like(logits)).backward()
        optimizer.step()
        optimizer.zero_grad()
    seconds = (time.perf_counter() - start) / steps
    return {"seconds_per_step": seconds, "steps": steps, "steps_per_epoch": len(batches)}


def main() -> None:
    jobs: dict[str, Any] = {"floor": floor, "scikit-learn": scikit_learn, "jiant": jiant}
    jobs["decoder"] = decoder
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=[*jobs, "lmprobe"])
    parser.add_argument("model")
    parser.add_argument(
        "files", nargs="+", type=Path, help="CoNLL-U, SentEval or chats; training first"
    )
    parser.add_argument("--batches", type=int, help="extrapolate the floor from so many")
    args = parser.parse_args()
    jobs["floor"] = partial(floor, most=args.batches)
    if args.job == "lmprobe":
        print(json.dumps(lmprobe(args.model, args.files)))
        return
    model = AutoModel.from_pretrained(args.model, dtype=torch.float32).eval()
    print(json.dumps(jobs[args.job](model, AutoTokenizer.from_pretrained(args.model), args.files)))


if __name__ == "__main__":
    main()
