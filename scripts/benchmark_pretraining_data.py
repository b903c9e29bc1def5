"""Speed and peak anonymous memory of `probing pretraining-data`, on a text and on ten copies."""

import argparse
import shutil
import tempfile
from pathlib import Path

from footprint import measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="+", type=Path)
    parser.add_argument("--tokenizer", default="bert-base-uncased")
    args = parser.parse_args()
    peaks = []
    for copies, workers in (1, 1), (10, 1), (10, 2):
        with tempfile.TemporaryDirectory() as folder:
            for i, path in enumerate(args.text * copies):
                shutil.copyfile(path, Path(folder, f"{i}.txt"))
            options = "--tokenizer", args.tokenizer, "--workers", str(workers)
            found = measure(
                "pretraining-data", f"{folder}/*.txt", *options, "--output", f"{folder}/out"
            )
        peaks.append(found.memory)
        counts = found.output.strip().rpartition("/out: ")[2]
        print(f"{copies} x, {workers} worker(s): {found.seconds:.1f} s in all; {counts}")
    print(f"ten times the text: {peaks[1]:.0f} MiB = {peaks[1] / peaks[0]:.2f} x the memory")


if __name__ == "__main__":
    main()
