"""Whether the headline is right where the truth is known, and how wrong the best place's score is.

    python scripts/simulate_headline.py [--repeats 1000] [--places 100] [--folds 3] [DESIGN ...]

Each repeat draws 200 rows with two classes, and independent vectors at each place. A `null` design
has nothing to learn. In a `planted` one, a tenth of the places carry the label, more or less
strongly, and the truth is the best probe's accuracy on 5,000 fresh rows.
"""

import argparse
import logging
from statistics import fmean

import numpy as np

import probing

ROWS = 200
FRESH_ROWS = 5000
WIDTH = 8
DESIGNS = ("null-folds", "null-val", "planted-folds", "planted-val")


def draw(
    random: np.random.Generator, rows: int, shifts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Vectors and labels. At each place, the classes' means are twice its shift apart."""
    labels = random.integers(2, size=rows)
    vectors = random.standard_normal((rows, len(shifts), WIDTH), np.float32)
    vectors[:, :, 0] += np.outer(2 * labels - 1, shifts)
    return vectors, labels


def repeat(design: str, places: int, folds: int, seed: int) -> dict[str, float]:
    random = np.random.default_rng(seed)
    shifts = np.zeros(places)
    if design.startswith("planted"):
        carrying = random.choice(places, max(1, places // 10), replace=False)
        shifts[carrying] = np.linspace(0.9, 0.3, len(carrying))
    vectors, labels = draw(random, ROWS, shifts)
    if design.endswith("val"):
        results = probing.fit(vectors, labels, val=np.arange(ROWS) >= ROWS // 2)
    else:
        results = probing.fit(vectors, labels, folds=folds)
    headline = results.best()
    truth = 0.5
    if shifts.any():
        fresh, gold = draw(random, FRESH_ROWS, shifts[[headline["layer"]]])
        truth = float(np.mean(np.array(results.probe().predict(fresh[:, 0])) == gold))
    (best,) = (row for row in results.rows("vectors", "val") if row["layer"] == headline["layer"])
    low, high = headline["interval"]
    return {
        "truth": truth,
        "headline": headline["value"],
        "interval misses": not low <= truth <= high,
        "of which above": truth < low,
        "best place's own score": best["metrics"]["accuracy"],
        "its interval misses": not best["interval"][0] <= truth <= best["interval"][1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("designs", nargs="*", metavar="DESIGN", help=", ".join(DESIGNS))
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--places", type=int, default=100)
    parser.add_argument("--folds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.designs) - set(DESIGNS):
        parser.error(f"there is no design {min(unknown)}")
    logging.disable(logging.WARNING)
    for design in args.designs or DESIGNS:
        repeats = [repeat(design, args.places, args.folds, seed) for seed in range(args.repeats)]
        means = (f"{name} {fmean(each[name] for each in repeats):.3f}" for name in repeats[0])
        print(f"{design}, {args.repeats} repeats: {', '.join(means)}", flush=True)


if __name__ == "__main__":
    main()
