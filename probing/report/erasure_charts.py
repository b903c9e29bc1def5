"""What erasing a concept does to the model's behaviour, as a chart and a table."""

from collections.abc import Iterator

from probing.core.site import Site
from probing.report import charts
from probing.report.charts import Chart, Style
from probing.report.figures import Series, by_layer
from probing.report.probe_figures import of_run
from probing.report.runs import TaskRun, TaskScores, basis, metric_name
from probing.report.table import HOLM, OPTIMISTIC, Cell, Table, caveat, columns_of
from probing.report.text import slug
from probing.results.file import Row
from probing.results.summary import Layer, SeedMean, means_by


def erasure_charts(task: TaskScores) -> list[Chart]:
    """One for each name in `behaviours`. The tasks of a group are pooled there."""
    return [of_run(chart, run) for run in task.runs for chart in _charts(run)]


def erasure_table(task: TaskScores, *, members: bool = False) -> Table:
    """With `members`, the tasks of a group have rows of their own too."""
    records: list[dict[str, Cell]] = []
    for run in task.runs:
        every = dict.fromkeys(row["behaviour"] for row in run.detailed if "behaviour" in row)
        decoded, guarded = _decoded(run), run.curve("guarded", "val")
        for name in every if members else _named(run):
            (untouched,) = _rows(run, name, "untouched")
            metric = untouched["metric"]
            controls = _curve(run, name, "erased_control", metric)
            for row in _rows(run, name, "erased"):
                layer = row["layer"]
                records.append(
                    {"run": run.name, "behaviour": name, "layer": layer}
                    | {"decoded": _value(decoded.get(layer)), "guarded": _value(guarded.get(layer))}
                    | {"untouched": untouched["metrics"][metric], "erased": row["metrics"][metric]}
                    | {"control": _value(controls.get(layer))}
                    | _test_cells(row)
                    | {OPTIMISTIC: run.optimistic("val")}
                )
    note = (
        f"Decoded and guarded are a probe's {metric_name(task.metric)} before and after erasure. "
        "The others are the model's accuracy on pairs, or for lm its loss in bits. The change is "
        "erased minus untouched."
    )
    notes = (sentence for run in task.runs for sentence in _control_notes(run))
    note = " ".join([note, *dict.fromkeys(notes)])
    said = f"{basis(task.runs, 'val')} {note}"
    if members:
        return Table("erasure-sets", "Erasure, set by set", note, columns_of(records), basis=said)
    note = " ".join([*erasure_verdicts(task), note])
    return Table("erasure", "Erasure", note, columns_of(records), basis=said)


def erasure_verdicts(task: TaskScores) -> list[str]:
    """For each behaviour, a sentence that says where the concept is used."""
    return [verdict for run in task.runs for verdict in _verdicts(run)]


def has_groups(task: TaskScores) -> bool:
    rows = ((run, row) for run in task.runs for row in run.detailed if "behaviour" in row)
    return any(row["behaviour"] not in _named(run) for run, row in rows)


def _test_cells(row: Row) -> dict[str, Cell]:
    """A row is tested against its controls if it can be, and else against the untouched model."""
    change = row.get("against_untouched", {})
    cells: dict[str, Cell] = {"change": change.get("difference")}
    if (test := row.get("against_control")) is None:
        interval = tuple(change["interval"]) if change.get("interval") else None
        return cells | {"its 95% interval": interval, "p": change.get("p")}
    return cells | {
        "minus control": test["difference"],
        "95% interval": tuple(test["interval"]),
        HOLM: test["p_holm"],
        "used": "yes" if test["used"] else "no",
    }


def _controls_name(run: TaskRun) -> str:
    """Only a control task's rows have a `draw`."""
    has_draws = any("draw" in row for row in run.all_rows)
    return "control tasks" if has_draws else "random directions"


def _control_notes(run: TaskRun) -> Iterator[str]:
    erased = [row for row in run.all_rows if row["condition"] == "erased"]
    if erased:
        yield f"The control is the mean with {_controls_name(run)} erased instead."
    if any("against_control" in row for row in erased):
        yield (
            "The concept is used where erased is worse than its controls at 0.05, allowing for "
            "their spread, with Holm's correction over the layers."
        )
    if any("against_untouched" in row and "against_control" not in row for row in erased):
        yield "The plain p tests only the change, which a control may cause too."


def _verdicts(run: TaskRun) -> Iterator[str]:
    """They cover every site, and not just those in the table."""
    for name in _named(run):
        tested = [r for r in run.all_rows if r.get("behaviour") == name and "against_control" in r]
        used = [str(Site.of(row)) for row in tested if row["against_control"]["used"]]
        subject = f"{name} in {run.name}" if run.name else name
        if used:
            separator = "; " if any("," in site for site in used) else ", "
            layers = "layers" if used[1:] else "layer"
            yield f"For {subject}, the concept is used at {layers} {separator.join(used)}."
        elif tested:
            yield f"For {subject}, no layer shows that it is used."


def _charts(run: TaskRun) -> Iterator[Chart]:
    for name in _named(run):
        (untouched,) = _rows(run, name, "untouched")
        metric = untouched["metric"]
        erased, control = (_curve(run, name, each, metric) for each in ("erased", "erased_control"))
        level = _curve(run, name, "untouched", metric)
        series = [
            Series(f"{name}, concept erased", Style(charts.RED), erased),
            Series(f"{_controls_name(run)} erased", Style(charts.GREEN, charts.DASHED), control),
            Series("untouched", Style(charts.BLACK, charts.DOTTED), level, baseline=True),
        ]
        said, warning = basis([run], "val", "Bands", metric), ""
        if metric == "accuracy":  # the probe's score is on the same scale
            series.insert(
                0, Series(f"probe's {metric_name(run.metric)}", Style.numbered(0), _decoded(run))
            )
            said = f"The model's accuracy on {untouched['n']:,} pairs. Probe: "
            said += basis([run], "val", "Bands")
            warning = caveat([run.optimistic("val")]).replace("Scores", "The probe's scores")
        title = f"Erasure: {name}"
        heading = Chart(f"erasure-{slug(name)}", title, note=said, caveat=warning, basis=said)
        values = [score.value for score in level.values()]
        if chart := by_layer(heading, metric_name(metric), series, including=values):
            yield chart


def _named(run: TaskRun) -> list[str]:
    asked = run.entry.get("settings", {}).get("behaviours", ["lm"])
    return [name for name in dict.fromkeys(asked) if _rows(run, name, "untouched")]


def _rows(run: TaskRun, name: str, condition: str) -> list[Row]:
    return [r for r in run.detailed if (r.get("behaviour"), r["condition"]) == (name, condition)]


def _curve(run: TaskRun, name: str, condition: str, metric: str) -> dict[Layer, SeedMean]:
    return means_by(_rows(run, name, condition), lambda row: row["layer"], metric)


def _decoded(run: TaskRun) -> dict[Layer, SeedMean]:
    """A probe on the `top` layer goes by the number of the one layer that was erased."""
    curve, erased = run.curve("probe", "val"), run.layers("guarded", "val")
    return {erased[0]: curve["top"]} if "top" in curve and erased else curve


def _value(score: SeedMean | None) -> float | None:
    return score.value if score else None
