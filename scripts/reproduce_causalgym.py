"""CausalGym (Arora, Jurafsky and Potts 2024) on pythia-70m.

    probing data download causalgym -o data_dir=data
    python scripts/reproduce_causalgym.py -o data_dir=data

Stopped at any point, the same command goes on from there. The exit status is 1 if, on the tasks
that compare with the paper's, accuracy, `whole` or `mean` is more than 0.02 from the published
figure, or `das` more than 15% on average.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import probing
from probing.cli.console import print_table
from probing.cli.options import add_config_options
from probing.config.build import load_tasks
from probing.config.catalogue import load_catalogue
from probing.config.task import TaskConfig
from probing.results.file import Results

PREFIX = "causalgym-"
COLUMNS = ("accuracy", "whole", "mean", "probe", "das")
# The paper's appendix, as the repository tanyelai/whose-effect transcribes it. In these tasks a
# pair's texts are equally long. In the others, the paper's code reads the wrong source position.
PUBLISHED = {
    "npi_any_subj-relc": (0.73, 1.97, 1.83, 1.77, 6.65),
    "npi_any_obj-relc": (0.78, 2.10, 2.04, 2.01, 7.03),
    "npi_ever_subj-relc": (0.68, 2.64, 2.70, 2.58, 6.69),
    "npi_ever_obj-relc": (0.84, 3.44, 3.39, 3.28, 8.18),
    "filler_gap_embed_3": (0.50, 0.49, 0.46, 0.48, 4.48),
    "filler_gap_embed_4": (0.51, 0.37, 0.39, 0.39, 4.05),
    "filler_gap_hierarchy": (0.55, 2.89, 2.88, 2.85, 7.06),
    "filler_gap_obj": (0.86, 3.94, 3.91, 4.02, 9.54),
    "filler_gap_pp": (0.59, 1.66, 1.65, 1.66, 5.49),
    "filler_gap_subj": (0.64, 1.94, 1.93, 1.93, 5.98),
}
EXACT = ("accuracy", "whole", "mean")
TOLERANCE = 0.02
DAS_TOLERANCE = 0.15
BLOCKS = [1, 2, 3, 4, 5, 6]

Figures = dict[str, float]


def run(args: argparse.Namespace, task: TaskConfig, data_dir: Path) -> Results:
    """The paper's score chooses nothing on the validation pairs, so only the test pairs are
    scored. They are given as `val`, since a task without one would lose some training pairs."""
    name = task.name.removeprefix(PREFIX)
    corpus = task.open_corpus(data_dir)
    directions = ["whole", "mean", "probe"]
    if name in PUBLISHED and not args.without_das:
        directions.append("das")
    block = {
        "kind": "swap",
        "train": [record.to_json() for record in corpus.read("train")],
        "val": [record.to_json() for record in corpus.read("test")],
        "overlap": "keep",
        "directions": directions,
    }
    return probing.run(
        ["causalgym.conf", *args.config],
        "\n".join(args.overrides),
        tasks={name: block},
        target_tasks=name,
        layers=BLOCKS,
        exp_name="causalgym",
        run_name=f"{name}-{directions[-1]}",
    )


def figures_of(results: Results) -> Figures:
    """The paper's score is the greatest log odds over regions, averaged over the layers."""
    figures = {}
    by_layer: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in results.results:
        if row["condition"] == "untouched":
            figures["accuracy"] = row["metrics"]["accuracy"]
        elif "direction" in row:
            column = row["direction"] + " control" * (row["condition"] == "swapped_control")
            by_layer[column][row["layer"]].append(row["metrics"]["log_odds"])
    for column, layers in by_layer.items():
        figures[column] = fmean(map(max, layers.values()))
    return figures


def cells(name: str, figures: Figures) -> list[str]:
    """Ours, with any published figure in brackets."""
    published = dict(zip(COLUMNS, PUBLISHED.get(name, ()), strict=False))
    row = [name]
    for column in (*COLUMNS, "das control"):
        ours = f"{figures[column]:.3f}" if column in figures else ""
        row.append(f"{ours} ({published[column]:.2f})" if ours and column in published else ours)
    return row


def agrees(measured: dict[str, Figures]) -> bool:
    """Prints how far we are from the paper."""
    gaps = []
    das_gaps = []
    for name in measured.keys() & PUBLISHED.keys():
        published = dict(zip(COLUMNS, PUBLISHED[name], strict=True))
        gaps += [abs(measured[name][column] - published[column]) for column in EXACT]
        if "das" in measured[name]:
            das_gaps.append(abs(measured[name]["das"] / published["das"] - 1))
    if gaps:
        print(f"{', '.join(EXACT)}: at most {max(gaps):.3f} from the published figures")
    if das_gaps:
        print(f"das: {fmean(das_gaps):.1%} from them on average, and at most {max(das_gaps):.1%}")
    return max(gaps, default=0) <= TOLERANCE and fmean(das_gaps or [0]) <= DAS_TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = [name.removeprefix(PREFIX) for name in load_catalogue().groups["causalgym"]]
    names.sort(key=lambda name: name not in PUBLISHED)
    parser.add_argument("--tasks", nargs="+", choices=names, default=names, metavar="TASK")
    parser.add_argument("--without-das", action="store_true", help="which takes most of the time")
    add_config_options(parser)
    args = parser.parse_args()
    wanted = [PREFIX + name for name in args.tasks]
    data_dir, tasks = load_tasks(wanted, ["causalgym.conf", *args.config], args.overrides)
    measured = {}
    for task in tasks:
        name = task.name.removeprefix(PREFIX)
        measured[name] = figures_of(run(args, task, data_dir))
        print(*cells(name, measured[name]), sep="  ", flush=True)
    rows = (cells(name, figures) for name, figures in measured.items())
    print_table("On the test pairs: ours (published)", ["task", *COLUMNS, "das control"], rows)
    return int(not agrees(measured))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except probing.UserError as error:
        sys.exit(str(error))
