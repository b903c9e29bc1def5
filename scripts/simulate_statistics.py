"""How often the 95% intervals hold the truth, and how often the paired test rejects a true null.

    python scripts/simulate_statistics.py

Each case draws test sets for systems whose true scores are known. It is repeated until each of
its figures is three standard errors from its bound, so that chance doesn't decide. The table has
each design's worst case, and the exit status is 1 if any case misses a bound.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from probing.core import ranks
from probing.core.intervals import Estimate, estimate, sign_flip_p
from probing.core.sums import score_of

LEAST_COVERAGE, MOST_REJECTIONS = 0.92, 0.06
SIZES, LEVELS = (30, 100, 2000), (0.5, 0.9, 0.99)
SMALL = (30, 100, 300)
"""For the metrics that cost most to test. It is on small sets that the methods could fail."""
BATCH, MOST_REPEATS = 500, 20_000

Draw = Callable[[Generator, int, np.ndarray], np.ndarray]
"""From a number of texts and each system's level, [systems, texts, terms]."""


def single(random: Generator, n: int, levels: np.ndarray) -> np.ndarray:
    """One target a text. On half of the texts the systems share their luck."""
    luck = np.where(random.random(n) < 0.5, random.random(n), random.random((len(levels), n)))
    return _terms(luck < levels[:, None], 1)


def _chances(random: Generator, n: int, levels: np.ndarray, spread: float = 4) -> np.ndarray:
    """[systems, texts]: a sentence's targets share one chance, so they are correlated by 0.2."""
    return random.beta(spread * levels[:, None], spread * (1 - levels[:, None]), (len(levels), n))


def correlated(random: Generator, n: int, levels: np.ndarray) -> np.ndarray:
    sizes = random.geometric(1 / 12, n)
    return _terms(random.binomial(sizes, _chances(random, n, levels)), sizes)


def several_labels(random: Generator, n: int, levels: np.ndarray) -> np.ndarray:
    """Misses and false alarms are as common as each other, so F1 is the level."""
    gold, chances = random.geometric(1 / 5, n), _chances(random, n, levels)
    hits, false = random.binomial(gold, chances), random.poisson(gold * (1 - chances))
    return _terms(2 * hits, gold + hits + false)


def answers(random: Generator, n: int, levels: np.ndarray) -> np.ndarray:
    """Each answer's F1 is mostly near 0 or 1."""
    return _terms(_chances(random, n, levels, spread=0.3), 1)


def values(random: Generator, n: int, levels: np.ndarray) -> np.ndarray:
    """Skewed gold values. Each system predicts on a scale of its own."""
    y, r = (random.gamma(4, size=n) - 4) / 2, levels[:, None]
    x = r * y + np.sqrt(1 - r * r) * random.normal(size=(len(levels), n))
    x = (x + 1) * np.arange(1, len(levels) + 1)[:, None]
    return _terms(1, x, y, x * x, y * y, x * y)


def translations(random: Generator, n: int, levels: np.ndarray) -> np.ndarray:
    """An n-gram matches with the sentence's chance to the power n."""
    reference, chances = 6 + random.poisson(random.gamma(3, 5, n)), _chances(random, n, levels)
    length = reference - random.binomial(2, 1 - chances)
    totals = [length - k for k in range(4)]
    matches = [random.binomial(total, chances ** (k + 1)) for k, total in enumerate(totals)]
    return _terms(length, reference, *matches, *totals)


def ranked(
    metric: str, random: Generator, n: int, levels: np.ndarray, sixths: int = 2
) -> np.ndarray:
    """Two classes, with so many sixths of the texts positive, whose normal scores have the level
    as AUROC."""
    positive = np.isin(np.arange(n) % 6, (0, 3, 1, 4, 2)[:sixths])
    noise = random.normal(size=(1 + len(levels), n))
    scores = (noise[0] + noise[1:]) / 2 + (gaps := ndtri(levels)[:, None]) * positive
    scores = scores > gaps / 2 if metric == "balanced_accuracy" else scores
    return np.stack([getattr(ranks, metric)(each, positive) for each in scores])


def fitted(metric: str, random: Generator, n: int, levels: np.ndarray) -> np.ndarray:
    """Skewed gold values, and predictions whose R² is the level."""
    y = (random.gamma(4, size=n) - 4) / 2
    x = y + np.sqrt(1 - levels[:, None]) * random.normal(size=(len(levels), n))
    if metric == "spearman":
        return np.stack([ranks.spearman(each[:, None], y[:, None]) for each in x])
    return _terms(1, x, y, x * x, y * y, x * y)


def _terms(*terms: np.ndarray | int) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*terms), axis=-1).astype(np.float64)


@dataclass(frozen=True)
class Design:
    metric: str
    draw: Draw
    copies: bool = False
    """Whether a text occurs from 1 to 9 times, in place of once."""
    seeds: int = 1
    sizes: tuple[int, ...] = SIZES


DESIGNS = {
    "Accuracy": Design("accuracy", single),
    "Accuracy, with copies": Design("accuracy", single, copies=True),
    "Accuracy, mean of 3 seeds": Design("accuracy", single, seeds=3),
    "Correlated targets": Design("f1", correlated),
    "Correlated targets, with copies": Design("f1", correlated, copies=True),
    "F1 of several labels": Design("f1", several_labels, sizes=SMALL),
    "F1 of answers": Design("f1", answers, sizes=SMALL),
    "Pearson": Design("pearson", values, sizes=SMALL),
    "BLEU": Design("bleu", translations, sizes=SMALL),
    **{
        metric: Design(metric, partial(ranked, metric), sizes=sizes)
        for metric, sizes in (
            ("auroc", SMALL),
            ("balanced_accuracy", SMALL),
            ("average_precision", (90, 300)),  # from the fewest texts that get an interval
            ("recall_at_1pct_fpr", (300, 1000)),
        )
    },
    "recall_at_1pct_fpr, 200 negatives of 1,200": Design(
        "recall_at_1pct_fpr", partial(ranked, "recall_at_1pct_fpr", sixths=5), sizes=(1200,)
    ),
    **{
        metric: Design(metric, partial(fitted, metric), sizes=SMALL)
        for metric in ("r2", "spearman")
    },
}


@cache
def truth(design: Design, level: float) -> float:
    if design.metric in ("accuracy", "f1", "pearson", "auroc", "r2"):
        return level
    terms = design.draw(np.random.default_rng(0), 500_000, np.array([level]))
    return float(score_of(design.metric, terms[0].sum(axis=0)))


def systems(design: Design, n: int, levels: list[float], random: Generator) -> list[Estimate]:
    """Systems of these levels, on one new test set."""
    terms = design.draw(random, n, np.repeat(levels, design.seeds))
    groups = np.repeat(np.arange(n), random.integers(1, 10, n) if design.copies else 1)
    each = np.split(terms[:, groups], len(levels))
    return [estimate(list(seeds), design.metric, groups) for seeds in each]


def covers(design: Design, n: int, level: float, random: Generator) -> list[bool]:
    """Whether a score's interval holds the truth, and whether that of its gain over a system with
    half as many errors again does. A missing interval is a miss."""
    worse = level - (1 - level) / 2
    one, lesser = systems(design, n, [level, worse], random)
    score, gain, real = one.interval, one.interval_of_gain(lesser), truth(design, level)
    return [
        score is not None and score[0] <= real <= score[1],
        gain is not None and gain[0] <= real - truth(design, worse) <= gain[1],
    ]


def rejects(design: Design, n: int, level: float, random: Generator) -> list[bool]:
    """Whether two equally good systems are told apart."""
    one, other = systems(design, n, [level, level], random)
    return [sign_flip_p(one.formula, one.terms, other.terms) <= 0.05]


def rates(trial: Callable[[], list[bool]], bound: float) -> tuple[np.ndarray, int]:
    """How often each of the trial's answers is yes, and in how many repeats."""
    found: list[list[bool]] = []
    while True:
        found += [trial() for _ in range(BATCH)]
        shares, error = np.mean(found, axis=0), np.sqrt(bound * (1 - bound) / len(found))
        if len(found) >= MOST_REPEATS or (np.abs(shares - bound) > 3 * error).all():
            return shares, len(found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("designs", nargs="*", help=f"default: all of {list(DESIGNS)}")
    parser.add_argument("--cases", action="store_true", help="also print every case")
    args, holds = parser.parse_args(), True
    if unknown := set(args.designs) - set(DESIGNS):
        parser.error(f"no such design: {sorted(unknown)}")
    print("| Design | Score covered | Difference covered | False rejections | Test sets |")
    print("|---|---|---|---|---|")
    for name in args.designs or DESIGNS:
        design, cases, repeats = DESIGNS[name], [], 0
        for n, level in product(design.sizes, LEVELS):
            case = design, n, level, np.random.default_rng([n, round(100 * level)])
            covered, some = rates(partial(covers, *case), LEAST_COVERAGE)
            rejected, more = rates(partial(rejects, *case), MOST_REJECTIONS)
            cases.append(np.concatenate([covered, rejected]))
            repeats += some + more
            if args.cases:
                print(f"{name}, n={n}, {level}: {cases[-1].round(3)}", file=sys.stderr)
        (score, gain, _), rejections = np.min(cases, axis=0), np.max(cases, axis=0)[2]
        holds &= min(score, gain) >= LEAST_COVERAGE and rejections <= MOST_REJECTIONS
        print(f"| {name} | {score:.1%} | {gain:.1%} | {rejections:.1%} | {repeats:,} |", flush=True)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
