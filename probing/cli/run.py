"""The main job: run a config, and show its scores."""

import argparse
from collections.abc import Sequence
from itertools import product

from probing import progress
from probing.cli.console import print_table, tune_process
from probing.cli.options import add_config_options
from probing.core.site import RESIDUAL
from probing.errors import UserError
from probing.report import tables
from probing.report.erasure_charts import erasure_table
from probing.report.runs import group_by_task
from probing.report.table import UNDEFINED, caveat
from probing.report.transfer_matrix import transfer_table
from probing.results.file import Results
from probing.results.summary import SPLITS, Layer, SeedMean, TaskSummary, seed_mean

_METRICS = (
    "acc",
    "mse",
    "micro_f1",
    "macro_f1",
    "em",
    "answerable_f1",
    "chrf",
    "perplexity",
    "spearman",
)
_ANALYSIS_COLUMNS = {
    "val selectivity": "selectivity",
    "compression": "compression",
    "val conditional bits": "conditional_bits",
}


def add_options(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if not (args.config or args.overrides):
        raise UserError("nothing to run; try `--config base.conf`, or `--help`")
    from probing.config.build import load_config
    from probing.experiment.preflight import preflight

    config = load_config(args.config, args.overrides)
    corpora = preflight(config)

    tune_process(offloads=bool(config.devices.device_map or config.devices.max_memory))
    from probing.experiment.order import run_experiment

    with progress.bars():
        results = run_experiment(config, corpora)
    if progress.is_first_process():
        for task in config.evaluated_tasks:
            _show(results, task)
        _show_analyses(results, config.evaluated_tasks)
        print(f"Saved in {config.paths.run_dir}" + (", with report.html" if results.tasks else ""))
    return 0


def _show(results: Results, task: str) -> None:
    """Print a task's scores by layer, then notes on its best probe and its baselines."""
    summary = TaskSummary(results, task)
    metric = summary.metric
    baselines = [each for site in summary.sites for each in _show_layers(summary.at_site(site))]
    if note := results.provenance_note(task):
        print(note)
    if not (splits := [split for split in SPLITS if summary.best_rows(split)]):
        return
    if marked := [split for split in splits if summary.optimistic(split)]:
        print(caveat(marked))
    split = splits[-1]
    if (best := summary.score("probe", split, summary.best_layer)) and best.interval:
        ends = " to ".join(f"{end:.4f}" for end in best.interval)
        mark = " (optimistic)" if split in marked else ""
        print(f"95% interval of the best probe's {split} {metric}: {ends}{mark}")
    for score, signature in summary.best_rows(split)[0].get("sacrebleu", {}).items():
        print(f"sacreBLEU's signature for {score}: {signature}")
    if baselines:
        print(f"Baselines, val {metric}: {', '.join(dict.fromkeys(baselines))}")
    for key in ("expected_layer", "centre_of_gravity") if "cumulative" in summary.entry else ():
        depth = seed_mean(summary.depths(key, "val"))
        print(f"{key}: {_shown(depth)}{'' if depth else ' (no gain beyond noise)'}")


def _show_analyses(results: Results, names: Sequence[str]) -> None:
    tasks = [task for task in group_by_task([results]) if task.name in names]
    makers = erasure_table, tables.ranking, tables.breakdowns
    found = [(f"{task.name}: ", make(task)) for task in tasks for make in makers]
    for prefix, whole in *found, ("", transfer_table(tasks)):
        if whole.columns:
            table = whole.without_repeated_caveat()
            rows = ([*map(table.shown, table.columns, row)] for row in table.rows)
            print_table(prefix + table.title.lower(), list(table.columns), rows)
            print(table.basis)


def _show_layers(summary: TaskSummary) -> list[str]:
    """Print the table of layers. Return the baselines that have no layer, each with its score."""
    entry, metric = summary.entry, summary.metric
    columns: dict[str, dict[Layer, str]] = {}
    baselines = []
    for (condition, split), by_layer in summary.groups.items():
        keys = {f"val {condition}": metric} | _ANALYSIS_COLUMNS if split == "val" else {}
        if condition == "probe":
            keys = {f"{split} {key}": key for key in (metric, *_METRICS)}
        elif split == "train":
            keys = _ANALYSIS_COLUMNS
        for (layer, rows), (title, key) in product(by_layer.items(), keys.items()):
            # With one label for each target, acc only repeats F1.
            if key not in rows[0]["metrics"] or (key == "acc" and entry["loss"] == "softmax"):
                continue
            cell = _shown(summary.score(condition, split, layer, key))
            if condition == "lexical" or layer == "none":
                baselines.append(f"{condition} {cell}")
            else:
                columns.setdefault(title, {})[layer] = cell
    layers = list(dict.fromkeys(layer for column in columns.values() for layer in column))
    titles = sorted(columns, key=lambda title: title.split()[-1] not in (metric, *_METRICS))
    if summary.heads:
        columns["best head"] = {layer: str(head) for layer, head in summary.heads.items()}
        titles.insert(0, "best head")
    has_rivals = len(layers) > 1 or len(summary.sites) > 1
    best = summary.best_layer if has_rivals and summary.site == summary.best_place.site else None
    lines = [
        [
            f"{layer} *" if layer == best else str(layer),
            *(columns[t].get(layer, "") for t in titles),
        ]
        for layer in layers
    ]
    chooser = f"{entry['probes_of']}'s validation" if "probes_of" in entry else "validation"
    heading = summary.task + ("" if summary.sites == [RESIDUAL] else f", {summary.site}")
    heading += "" if best is None else f" (* best on {chooser})"
    print_table(heading, ["layer", *titles], lines)
    return baselines


def _shown(score: SeedMean | None) -> str:
    if score is None:
        return UNDEFINED
    text = f"{score.value:.4f}" + ("" if score.deviation is None else f" ± {score.deviation:.4f}")
    total = score.seeds + score.undefined_seeds
    return text + (f" ({score.seeds} of {total} seeds)" if score.undefined_seeds else "")
