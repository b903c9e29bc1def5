"""Where nothing can be learnt, nothing that a run leads with beats chance.

Each group has a random label, and its vectors say which group it is. So a probe that has met a
row's group or its copy gets the row right, and one that hasn't can only guess.
"""

import numpy as np
from scipy.stats import binom

from probing._bundled import CONFIGS
from probing.api.keywords import configure
from probing.core.splitter import Splitter
from probing.data.array_corpus import ArrayCorpus, Arrays
from probing.encoder.settings import GIVEN_VECTORS
from probing.experiment.unsaved import run_in_memory
from probing.results.summary import mean_of

GROUPS = 120
WIDTH = 128
MLP = {"classifier": "mlp", "classifier_hid_dim": 16, "lr": 0.03, "max_epochs": 4}


def some_corpus(name, random, centres, labels, design):
    """Two rows a group, and a copy of some rows in a group of its own. Rows are held out one by
    one, as a careless user would."""
    groups = np.repeat(np.arange(GROUPS), 2)
    vectors = centres[groups]
    if design["grouped"]:
        vectors = vectors + 0.1 * random.standard_normal(vectors.shape)
    copied = random.choice(len(groups), 20, replace=False)
    vectors = np.concatenate([vectors, vectors[copied]]).astype(np.float32)
    owners = np.concatenate([groups, groups[copied]])
    named = np.concatenate([groups, GROUPS + np.arange(20)]) if design["grouped"] else None
    arrays = Arrays(vectors, labels[owners], named)
    # One row of some groups is held out, and a few groups are in both val and test.
    is_first = np.arange(len(owners)) % 2 == 0
    is_held = {
        "val": is_first & (owners < 28),
        "test": np.where(is_first, (owners >= 28) & (owners < 52), owners < 4),
    }
    rows = {split: np.flatnonzero(is_held[split]) for split in design["held_out"]}
    rows["train"] = np.setdiff1d(np.arange(len(vectors)), [*np.concatenate([[], *rows.values()])])
    parts = {split: (arrays, its_rows.astype(int)) for split, its_rows in rows.items()}
    folds = None if "val" in rows else design["folds"]
    return ArrayCorpus(name, parts.__getitem__, {split: split for split in rows}, folds)


def claims(seed):
    """For each score that a run of one drawn design leads with: whether it beats chance."""
    random = np.random.default_rng(seed)
    design = {
        "held_out": [(), ("val",), ("test",), ("val", "test")][seed % 4],
        "grouped": random.random() < 0.6,
        "folds": int(random.choice([2, 3, 5])),
    }
    settings = [{}, {}, {"classifier": "mass_mean"}, MLP][random.integers(4)] | {
        "metric": str(random.choice(["accuracy", "auroc", "balanced_accuracy"])),
        "analyses": [["transfer"], ["transfer", "mdl"], ["transfer", "baselines"]][seed % 3],
    }
    layers = 1 if "lr" in settings else random.choice([1, 3])
    centres = random.standard_normal((GROUPS, layers, WIDTH))
    labels = random.integers(2, size=GROUPS)
    corpora = {name: some_corpus(name, random, centres, labels, design) for name in "ab"}
    tasks = {"a": {"kind": "vectors", "train": "a"}, "b": {"kind": "vectors", "train": "b"}}
    tasks["b"]["analyses"] = "none"
    config, _ = configure(CONFIGS / "base.conf", "", GIVEN_VECTORS, None, tasks, settings)
    results = run_in_memory(config, corpora)

    headline = results.best("a")
    assert not headline["optimistic"]
    found = {"headline": headline["interval"] and headline["interval"][0] > 0.5}
    split = headline["split"]
    transferred = results.tasks["b"].get("cross_selected_transfer", {}).get("a", {}).get(split) or [
        row
        for row in results.results
        if (row.get("trained_on"), row["split"], row["layer"]) == ("a", split, headline["layer"])
    ]
    interval = mean_of(transferred, settings["metric"]).interval
    found["transfer"] = interval and interval[0] > 0.5
    compressions = [row["metrics"]["compression"] for row in results.results if "blocks" in row]
    if compressions:
        found["compression"] = max(compressions) > 1.05
    return found


def too_often(seeds):
    """The kinds of score that beat chance more often than 95% intervals allow, but by a fluke of
    one in a thousand."""
    runs = [claims(seed) for seed in seeds]
    kinds = {}
    for kind in ("headline", "transfer", "compression"):
        beats = [bool(run[kind]) for run in runs if run.get(kind) is not None]
        assert len(beats) >= len(runs) // 4
        if sum(beats) > binom.ppf(0.999, len(beats), 0.025):
            kinds[kind] = f"{sum(beats)} of {len(beats)}"
    return kinds


def test_nothing_beats_chance_more_often_than_its_interval_allows():
    assert not too_often(range(24))


def test_without_the_guard_the_same_test_fails(monkeypatch):
    monkeypatch.setattr(Splitter, "_apart", lambda self, split, rows, scored: rows)
    assert {"headline", "transfer"} <= too_often(range(12)).keys()
