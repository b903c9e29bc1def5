"""Time and peak anonymous memory of a cold sweep on a corpus and on ten times that, and how soon
`--help` and a config error answer. Linux only. The corpus is generated: distinct random sentences.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path
from statistics import median

from footprint import measure

_WORDS = """the a of and to in it was for on with as at by from house river stone light night old
new red cold small runs takes finds makes sees quickly never often children windows unhurried
badgers"""
WORDS = _WORDS.split()


def write_corpus(path: Path, sentences: int, generator: random.Random) -> None:
    """Sixteen words a sentence on average, each a target, as in a treebank."""
    with path.open("w", encoding="utf-8") as file:
        for _ in range(sentences):
            words = generator.choices(WORDS, k=generator.randint(8, 24))
            targets = [{"span1": [i, i + 1], "label": len(word)} for i, word in enumerate(words)]
            file.write(json.dumps({"text": " ".join(words), "targets": targets}) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--sentences", type=int, default=16_000, help="in the smaller corpus")
    args = parser.parse_args()
    for name, arguments, status in ("--help", ["--help"], 0), ("config error", ["-o", "lrr=1"], 2):
        seconds = median(measure(*arguments, status=status).seconds for _ in range(5))
        print(f"{name}: {seconds:.2f} s (median of 5)")
    found, generator = [], random.Random(0)
    for size in args.sentences, 10 * args.sentences:
        with tempfile.TemporaryDirectory() as folder:
            for split, share in ("train", 0.8), ("val", 0.1), ("test", 0.1):
                write_corpus(Path(folder, f"{split}.json"), round(share * size), generator)
            overrides = (
                f'input_module="{args.model}", data_dir="{folder}", project_dir="{folder}", '
                "cuda=-1, layers=all, classifier=log_reg, target_tasks=t, "
                "t { kind = edge, train = train.json, val = val.json, test = test.json }"
            )
            found.append(measure("-c", "base.conf", "-o", overrides)[:2])
        print(f"{size:,} sentences: {found[-1][0]:.1f} s, {found[-1][1]:.0f} MiB", flush=True)
    (short, small), (long, large) = found
    print(f"ten times the corpus: {long / short:.2f} x the time, {large / small:.2f} x the memory")


if __name__ == "__main__":
    main()
