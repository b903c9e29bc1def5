"""`probing compare`: runs side by side."""

import argparse
import json
from pathlib import Path
from typing import Any

from probing.cli.console import print_table
from probing.cli.options import run_paths
from probing.core.site import Place
from probing.errors import UserError
from probing.report.table import UNDEFINED, caveat, shown_p
from probing.results.differences import compare_scores, differing_settings, layer_name
from probing.results.file import Results
from probing.results.summary import finite

_METRICS = (
    *("mcc", "acc", "accuracy", "precision", "recall", "f1", "micro_f1", "macro_f1"),
    *("mse", "pearson", "em", "bleu", "chrf", "perplexity"),
    *("balanced_accuracy", "auroc", "average_precision", "recall_at_1pct_fpr", "r2"),
    *("uuas", "root_accuracy", "spearman"),
)


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("compare", help="show runs side by side")
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument(
        "--tolerance",
        type=float,
        help="exit with status 1 if any metric, at any layer, seed or split, differs by more",
    )
    parser.add_argument(
        "--split",
        choices=("val", "test"),
        help="the split shown; by default val, or test for a task that has no val",
    )
    parser.add_argument(
        "--layers",
        type=lambda text: [int(word) if word.isdecimal() else word for word in text.split(",")],
        metavar="A,B",
        help="the layers of the paired test: one for each run, or two for a single run; "
        "by default each run's best",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    args.runs = run_paths(args.runs)
    if args.layers and len(args.layers) != max(2, len(args.runs)):
        raise UserError("--layers takes one layer for each run, or two for a single run")
    if args.tolerance is not None and not (args.tolerance >= 0 and len(args.runs) > 1):
        raise UserError("--tolerance takes a number of 0 or more, and two or more runs")
    runs = [Results.load(path) for path in args.runs]
    names = [results.run for results in runs]
    if len(set(names)) < len(names):
        names = [str(path) for path in args.runs]
    for split, tasks in _tasks_by_split(runs, args.split).items():
        _show_scores(names, runs, split, tasks)
        if len(runs) > 1:
            _show_tests(names, runs, args.layers, split, tasks)
        elif args.layers:
            _show_tests(names * 2, runs * 2, args.layers, split, tasks)
    if len(runs) == 1:
        return 0
    if differing := differing_settings(runs):
        rows = ([key, *map(json.dumps, values)] for key, values in differing.items())
        print_table("Settings that differ", ["key", *names], rows)
    else:
        print("No setting that affects training differs.")
    widest, unmatched = compare_scores(runs)
    if unmatched:
        print(
            f"{len(unmatched)} scores can't be compared, as a run lacks that layer, seed or "
            f"analysis, or has other data or an undefined score. The first: {unmatched[0]}"
        )
    if widest:
        print(f"Largest difference: {widest.size:.6f} ({widest.place})")
    if args.tolerance is None:
        return 0
    agree = widest is not None and widest.size <= args.tolerance and not unmatched
    print(f"The runs {'agree' if agree else 'do not agree'} to within {args.tolerance:g}.")
    return 0 if agree else 1


def _tasks_by_split(runs: list[Results], split: str | None) -> dict[str, set[str]]:
    """Unless a split is asked for, a task is shown on val, or on test if a run has no val."""
    tasks = {task for run in runs for task in run.tasks}
    if split:
        return {split: tasks}
    lacking = {task for run in runs for task in run.tasks if not run.rows(task, "val")}
    return {split: each for split, each in (("val", tasks - lacking), ("test", lacking)) if each}


def _show_scores(names: list[str], runs: list[Results], split: str, tasks: set[str]) -> None:
    lines = [
        (task, name, results, row)
        for name, results in zip(names, runs, strict=True)
        for task, row in results.headlines(split).items()
        if task in tasks
    ]
    metrics = [m for m in _METRICS if any(m in row["metrics"] for *_, row in lines)]
    rows = [
        [
            *(task, name, results.tasks[task]["devices"], str(Place.of(row))),
            _shown(results.averages(split)["macro_avg"]),
            *(_shown(row["metrics"][m]) if m in row["metrics"] else "" for m in metrics),
            "optimistic" if results.is_optimistic(row) else "",
        ]
        for task, name, results, row in sorted(lines, key=lambda line: line[0])
    ]
    header = ["task", "run", "devices", "layer", "macro_avg", *metrics, ""]
    print_table(f"Scores on {split}: means over seeds, at the best layer", header, rows)
    notes = [results.provenance_note(task) for task, _, results, _ in lines]
    notes.append(caveat([split]) if any(row[-1] for row in rows) else None)
    if any(len(results.tasks) > 1 for results in runs):
        notes.append(f"macro_avg is the mean over a run's target tasks that have a {split} set.")
    if any(notes):
        print(*dict.fromkeys(filter(None, notes)), sep="\n", end="\n\n")


def _shown(score: float | None) -> str:
    return f"{score:.4f}" if finite([score]) else UNDEFINED


def _show_tests(
    names: list[str], runs: list[Results], layers: list[Any] | None, split: str, tasks: set[str]
) -> None:
    from probing.results.paired import paired_test

    rows = []
    for task in (task for task in runs[0].tasks if task in tasks):
        for i in (i for i in range(1, len(runs)) if task in runs[i].tasks):
            sides = [(runs[k], layers[k] if layers else runs[k].best_layer(task)) for k in (0, i)]
            test, remark = paired_test(task, split, *sides)
            cells = [f"no test: {remark}", "", "", ""]
            if test:
                ends = " to ".join(f"{end:+.4f}" for end in test.interval or ())
                marked = any(run.is_optimistic(run.rows(task, split)[0]) for run, _ in sides)
                remarks = filter(None, ["optimistic" if marked else "", remark])
                cells = [f"{test.difference:+.4f}", ends, shown_p(test.p), "; ".join(remarks)]
            pair = f"{names[i]} {layer_name(sides[1][1])} - {names[0]} {layer_name(sides[0][1])}"
            rows.append([task, runs[0].tasks[task]["metric"], pair, *cells])
    if rows:
        header = ["task", "metric", "pair", "difference", "95% interval", "p", ""]
        print_table(f"Paired sign-flip test over the sentences of {split}", header, rows)
