"""Finding a run's rows of behaviours, and what all their charts and sentences share."""

from probing.report import charts
from probing.report.charts import Level, Style
from probing.report.runs import TaskRun
from probing.results.chance import ACCURACY, MARGIN, is_above_chance
from probing.results.file import Row
from probing.results.summary import SeedMean, mean_interval

UNTOUCHED_STYLE = Style(charts.BLACK, charts.DASHED)
_CHANCE_STYLE = Style(charts.GREY, charts.DOTTED)


def named_behaviours(run: TaskRun, condition: str) -> list[str]:
    """The names in `behaviours` that have rows of that condition. A group's tasks are pooled."""
    asked = run.entry.get("settings", {}).get("behaviours", ["lm"])
    return [name for name in dict.fromkeys(asked) if rows_of(run, name, condition)]


def rows_of(run: TaskRun, behaviour: str, condition: str) -> list[Row]:
    """At every site."""
    wanted = behaviour, condition
    return [row for row in run.all_rows if (row.get("behaviour"), row["condition"]) == wanted]


def untouched_row(run: TaskRun, behaviour: str) -> Row:
    (row,) = rows_of(run, behaviour, "untouched")
    return row


def fields_of(row: Row, metric: str) -> Row:
    """The part of a row, or of a bin, that has that metric's interval and tests."""
    return row if row.get("metric", metric) == metric else row.get("secondary", {})


def score_in(row: Row, metric: str) -> SeedMean:
    return SeedMean(row["metrics"][metric], mean_interval([fields_of(row, metric).get("interval")]))


def is_at_chance(untouched: Row) -> bool:
    if untouched["metric"] != ACCURACY:
        return False
    return not is_above_chance(untouched.get("interval"), untouched.get("chance", 0.5))


def chance_levels(untouched: Row, metric: str) -> list[Level]:
    """The line that a model with no preference would lie on, if the metric has one."""
    if metric == ACCURACY:
        return [Level("chance", _CHANCE_STYLE, SeedMean(untouched.get("chance", 0.5)))]
    return [Level("no preference", _CHANCE_STYLE, SeedMean(0.0))] if metric == MARGIN else []


def chance_sentence(run: TaskRun, behaviour: str) -> str:
    untouched = untouched_row(run, behaviour)
    accuracy = untouched["metrics"][ACCURACY]
    chance = untouched.get("chance", 0.5)
    return (
        f"For {subject_of(run, behaviour)}, the untouched model isn't shown to be above chance "
        f"(accuracy {accuracy:.2f} on {untouched['n']:,} rows, chance {chance:.2f}), "
        "so no effect on its accuracy is claimed."
    )


def subject_of(run: TaskRun, behaviour: str) -> str:
    return f"{behaviour} in {run.name}" if run.name else behaviour


def listed_layers(sites: list[str]) -> str:
    separator = "; " if any("," in site for site in sites) else ", "
    return f"{'layers' if sites[1:] else 'layer'} {separator.join(sites)}"


def axis_label(metric: str) -> str:
    return {MARGIN: "margin in nats", "loss_bits": "loss in bits"}.get(metric, metric)


def behaviour_basis(run: TaskRun, behaviour: str, metric: str, spread: str = "Bands") -> str:
    """What the scores are of, and what their intervals allow for."""
    n = untouched_row(run, behaviour)["n"]
    scored = {"lm": "pieces of the validation texts", "ask": "validation rows"}.get(
        behaviour, "pairs"
    )
    said = f"The model's {axis_label(metric)} on {n:,} {scored}."
    if run.entry.get("settings", {}).get("positions") == "last":
        said += " Only the last piece before the answer is edited."
    if run.max_examples:
        said += f" From a sample (max_examples = {run.max_examples})."
    return f"{said} {spread}: 95% intervals over the sampled texts or items." if spread else said
