"""Tenney et al. (2019) for BERT-base, and the layer profile of Tenney, Das and Pavlick (2019).

    probing data download edges-dep-ud-ewt edges-spr2 edges-rel-semeval -o data_dir=data
    python scripts/reproduce_edge_probing.py -o data_dir=data

Stopped at any point, the same command goes on from there. The exit status is 1 if an F1 is more
than 1 point below the published one, or a depth more than 1 layer from it.
"""

import argparse
import sys

from probing.cli import main as probing
from probing.cli.console import print_table
from probing.cli.options import add_config_options
from probing.config.build import load_config
from probing.results import Results

DEPENDENCIES = "edges-dep-ud-ewt"
# Development F1 by output mode, from the outputs saved in jiant's
# analysis_edgeprobe_ICLR_camera_ready.ipynb. The mix is first, as its store serves the others.
PUBLISHED = {
    "edges-spr2": {"mix": 82.82, "cat": 82.63, "only": 80.45},
    "edges-rel-semeval": {"mix": 83.18, "cat": 79.54, "only": 57.47},
    DEPENDENCIES: {"mix": 95.36, "cat": 93.41, "only": 80.19},
}
PUBLISHED_DEPTHS = {"expected_layer": 2.52, "centre_of_gravity": 6.55}


def run(args: argparse.Namespace, task: str, mode: str) -> Results:
    own = f"target_tasks={task}, transformers_output_mode={mode}, run_name={task}-{mode}"
    if (task, mode) == (DEPENDENCIES, "only"):
        own += ", analyses=cumulative"
    files, overrides = ["tenney2019.conf", *args.config], [*args.overrides, own]
    if status := probing(["--config", *files, *(f"--overrides={text}" for text in overrides)]):
        sys.exit(status)
    return Results.load(load_config(files, overrides).paths.run_dir)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tasks", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    add_config_options(parser)
    args = parser.parse_args()
    rows, misses = [], 0
    for task in args.tasks:
        for mode, theirs in PUBLISHED[task].items():
            results = run(args, task, mode)
            # SemEval's score leaves out `Other`.
            ours, test = (
                100 * metrics.get("micro_f1", metrics["f1"])
                for metrics in (results.headlines(s)[task]["metrics"] for s in ("val", "test"))
            )
            rows.append([task, mode, *(f"{x:.2f}" for x in (theirs, ours, ours - theirs, test))])
            misses += ours < theirs - 1
            for profile in results.tasks[task].get("cumulative", {}).get("val", [])[:1]:
                for key, depth in PUBLISHED_DEPTHS.items():
                    found = float("nan") if profile[key] is None else profile[key]
                    rows.append([task, key, *(f"{x:.2f}" for x in (depth, found, found - depth))])
                    misses += not abs(found - depth) <= 1
    print_table(
        "On the development sets",
        ["task", "", "published", "ours", "difference", "ours, test"],
        rows,
    )
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
