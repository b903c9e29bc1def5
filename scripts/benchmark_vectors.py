"""The memory that `probing.fit` takes for a memory-mapped array, beside the array's size.

    python scripts/benchmark_vectors.py --gigabytes 4

The vectors are noise, but for one feature of the last layer, which carries the label.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from footprint import measure_python

_BLOCK = 4096
_FIT = """
import sys, numpy, probing
folder, *analyses = sys.argv[1:]
vectors = numpy.load(f"{folder}/vectors.npy", mmap_mode="r")
print(probing.fit(vectors, numpy.load(f"{folder}/labels.npy"), analyses=analyses, cuda=-1).best())
"""


def write_arrays(folder: Path, shape: tuple[int, int, int]) -> None:
    random = np.random.default_rng(0)
    labels = random.integers(2, size=shape[0])
    np.save(folder / "labels.npy", labels)
    vectors = np.lib.format.open_memmap(folder / "vectors.npy", "w+", np.float32, shape)
    for start in range(0, shape[0], _BLOCK):
        block = vectors[start : start + _BLOCK]
        random.standard_normal(dtype=np.float32, out=block)
        block[:, -1, 0] += 2 * labels[start : start + _BLOCK]
    vectors.flush()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--analyses", nargs="*", default=[])
    args = parser.parse_args()
    size = args.gigabytes * 2**30
    shape = round(size / (4 * args.layers * args.width)), args.layers, args.width
    with tempfile.TemporaryDirectory() as folder:
        write_arrays(Path(folder), shape)
        fitted = measure_python("-c", _FIT, folder, *args.analyses)
    print(fitted.output)
    print(
        f"{list(shape)} in fp32: {fitted.seconds:.0f} s, and at most {fitted.memory:.0f} MiB of "
        f"anonymous memory, {fitted.memory * 2**20 / size:.2f} x the array"
    )


if __name__ == "__main__":
    main()
