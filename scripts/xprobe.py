"""X-Probe's English tasks (Ravishankar et al. 2019), rewritten into SentEval's layout."""

import gzip
import random
import sys
from collections.abc import Sequence
from pathlib import Path


def existing(path: Path) -> Path:
    for candidate in path, path.with_name(f"{path.name}.gz"):
        if candidate.exists():
            return candidate
    sys.exit(f"{path} is missing; see --help")


def task_names(tasks: Sequence[str]) -> str:
    return ",".join(f"se-probing-{task.replace('_', '-')}" for task in tasks)


def rewrite(source: Path, folder: Path, tasks: Sequence[str], limit: int = 0) -> list[Path]:
    """`va` is for training, and `te`'s lines alternate as val and test. A `limit` takes a seeded
    sample of so many lines from each."""
    folder.mkdir(parents=True, exist_ok=True)
    for task in tasks:
        with (folder / f"{task}.txt").open("w", encoding="utf-8") as output:
            for split, partitions in ("va", ["tr"]), ("te", ["va", "te"]):
                path = existing(source / task / f"{split}.txt")
                data = (
                    gzip.decompress(path.read_bytes())
                    if path.suffix == ".gz"
                    else path.read_bytes()
                )
                lines = data.decode().rstrip("\n").split("\n")
                if 0 < limit < len(lines):
                    lines = random.Random(0).sample(lines, limit)
                for i, line in enumerate(lines):
                    sentence, _, label = line.rpartition("\t")
                    output.write(f"{partitions[i % len(partitions)]}\t{label}\t{sentence}\n")
    return [folder / f"{task}.txt" for task in tasks]
