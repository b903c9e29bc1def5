"""How often is a meaningless label reported as used, and is number?

    python scripts/meaningless_erasure.py --data-dir DATA

DATA holds what `probing data download ewt-number blimp-agreement` fetches. The targets are the
singular and plural words of a sample of the English Web Treebank. A meaningless label is one bit of
a hash of the word. It counts as used if that is reported at any layer, under either behaviour:
subject-verb agreement, on a sample of BLiMP, or the model's own loss.
"""

import argparse
import gzip
import hashlib
import json
import random
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import xprobe
from sweep_rivals import Sentence, read_conllu

import probing
from probing.config.catalogue import load_catalogue
from probing.results.file import Results

MODELS = ["EleutherAI/pythia-70m", "distilbert/distilgpt2"]
NUMBER = "number"
WORD, FEATURES = 1, 5
"""CoNLL-U's columns."""


def number_of(row: list[str]) -> str | None:
    features = row[FEATURES].split("|")
    return next((each for each in ("Sing", "Plur") if f"Number={each}" in features), None)


def hash_of(salt: int, row: list[str]) -> str:
    return "ab"[hashlib.sha256(f"{salt} {row[WORD]}".encode()).digest()[0] % 2]


def sample_sentences(data: Path, split: str, count: int) -> list[Sentence]:
    path = xprobe.existing(data / f"ud_english_ewt/en_ewt-ud-{split}.conllu")
    with_targets = [each for each in read_conllu(path) if any(map(number_of, each))]
    return random.Random(0).sample(with_targets, count)


def sample_pairs(data: Path, count: int) -> list[dict[str, str]]:
    pairs = []
    for task in load_catalogue().groups["blimp-agreement"]:
        path = xprobe.existing(data / "blimp" / f"{task.removeprefix('blimp-')}.jsonl")
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
            for record in map(json.loads, file):
                pairs.append({key: record[key] for key in ("sentence_good", "sentence_bad")})
    return random.Random(0).sample(pairs, count)


def write_edges(path: Path, sentences: list[Sentence], label_of: Callable[..., Any]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        for sentence in sentences:
            targets = [
                {"span1": [i, i + 1], "label": label_of(row)}
                for i, row in enumerate(sentence)
                if number_of(row)
            ]
            text = " ".join(row[WORD] for row in sentence)
            file.write(json.dumps({"text": text, "targets": targets}) + "\n")
    return path


def erase(model: str, salts: range, args: argparse.Namespace, folder: Path) -> Results:
    labels: dict[str, Callable[..., Any]] = {NUMBER: number_of}
    labels |= {f"hash{salt}": partial(hash_of, salt) for salt in salts}
    splits = {
        "train": sample_sentences(args.data_dir, "train", args.train),
        "val": sample_sentences(args.data_dir, "dev", args.val),
    }
    tasks: dict[str, dict[str, Any]] = {}
    for name, label_of in labels.items():
        tasks[name] = {"kind": "edge"}
        for split, sentences in splits.items():
            tasks[name][split] = write_edges(folder / f"{name}-{split}.json", sentences, label_of)
    tasks["agreement"] = {"kind": "pairs", "val": sample_pairs(args.data_dir, args.pairs)}
    return probing.run(
        model=model,
        tasks=tasks,
        target_tasks=list(labels),
        layers=args.layers,
        analyses=["erasure"],
        behaviours=args.behaviours,
        classifier="log_reg",
        project_dir=folder,
    )


def show(results: Results) -> None:
    untouched = {}
    used = set()
    for row in results.results:
        if row["condition"] == "untouched":
            untouched[row["behaviour"]] = row["metrics"][row["metric"]]
        if row["condition"] == "erased":
            test = row["against_control"]
            print(
                f"{row['task']:8} {row['behaviour']:10} layer {row['layer']}: "
                f"{untouched[row['behaviour']]:.3f} untouched, "
                f"{row['metrics'][row['metric']]:.3f} erased, "
                f"{test['difference']:+.3f} from the controls, Holm's p {test['p_holm']:.4f}"
            )
            if test["used"]:
                used.add(row["task"])
    print(f"Number is {'' if NUMBER in used else 'not '}reported as used.")
    print(f"Meaningless labels that are: {len(used - {NUMBER})} of {len(results.tasks) - 1}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--labels", type=int, default=10, help="meaningless ones for each model")
    parser.add_argument("--layers", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--behaviours", nargs="+", default=["agreement", "lm"])
    parser.add_argument("--train", type=int, default=500, help="sentences that fit the erasers")
    parser.add_argument("--val", type=int, default=30, help="sentences for the model's own loss")
    parser.add_argument("--pairs", type=int, default=120)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the runs here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.keep or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for place, model in enumerate(args.models):
            start = time.process_time()
            salts = range(place * args.labels, (place + 1) * args.labels)
            results = erase(model, salts, args, folder)
            print(f"{model}, in {time.process_time() - start:.0f} core-seconds:")
            show(results)


if __name__ == "__main__":
    main()
