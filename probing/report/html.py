"""The report as one page that needs no script, no network and no other file."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from probing.errors import UserError
from probing.files.atomic import write_text
from probing.report import tables
from probing.report.charts import Chart
from probing.report.content import content_of
from probing.report.runs import group_by_task, run_names
from probing.report.setup_tables import model_of
from probing.report.text import printable, shortened, stretches
from probing.results.file import Results
from probing.version import VERSION


def write_report(runs: Sequence[Results], path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path}: is a folder; name a file, such as {path / 'report.html'}")
    page = (
        _environment()
        .get_template("report.html.j2")
        .render(
            names=run_names(runs),
            models=list(dict.fromkeys(filter(None, map(model_of, runs)))),
            content=content_of(runs),
            version=VERSION,
        )
    )
    write_text(path, page + "\n")


def notebook_view(results: Results) -> str:
    """The summary, and each task's scores by layer."""
    tasks, macros = group_by_task([results]), _environment().get_template("table.html.j2")
    grid = vars(macros.module)["grid"]
    parts = [grid(tables.summary(tasks))] if tasks else []
    folded = Markup("<details{}><summary>{}</summary>{}</details>")
    parts += (
        folded.format(" open" * (len(tasks) == 1), t.name, grid(tables.layers(t))) for t in tasks
    )
    if results.folder is not None:
        parts.append(Markup("<p>Saved in {}</p>").format(results.folder))
    return "".join(parts)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"svg": _svg, "shortened": shortened, "stretches": stretches}
    return environment


def _svg(chart: Chart, section: str) -> Markup:
    from probing.report.inline import inline_svg  # matplotlib is slow to import

    return Markup(inline_svg(chart, f"{section}/{chart.name}"))
