"""A report's figures and tables, each in a file of its own: SVG, PDF or PNG; and CSV and LaTeX."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from probing.report.charts import Chart, LineChart
from probing.report.content import content_of
from probing.report.latex import as_float, as_latex
from probing.report.paper import paper_tables
from probing.report.probe_figures import tree_charts
from probing.report.table import Cell, Table, columns_in_order
from probing.report.tables import every_score
from probing.report.text import printable
from probing.results.file import Results, escape_formula
from probing.results.summary import SPLITS

FIGURE_FORMATS = ("svg", "pdf", "png")
Drawn = Chart | dict[str, LineChart]
"""What one figure shows: a chart, or a panel for each name."""


def as_csv(table: Table) -> str:
    """With numbers at full precision, and an interval in two columns."""
    columns: list[Sequence[Cell]] = []
    said: dict[str, list[Cell]] = {"basis": [table.basis] * len(table.rows)} if table.basis else {}
    for name, cells in columns_in_order(table.columns | said).items():
        if any(isinstance(cell, tuple) for cell in cells):
            for end, word in enumerate(("low", "high")):
                ends = (cell[end] if isinstance(cell, tuple) else None for cell in cells)
                columns.append([f"{name} {word}", *ends])
        else:
            columns.append([name, *cells])
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_csv_cell, row) for row in zip(*columns, strict=True))
    return text.getvalue()


def _csv_cell(cell: Cell) -> Cell:
    return escape_formula(printable(cell)) if isinstance(cell, str) else cell


def figures_by_path(
    runs: Sequence[Results], folder: Path, figure_format: str, *, with_trees: bool = False
) -> dict[Path, Drawn]:
    """A file for each chart; and, for each split, one with a panel for each task's layers."""
    content = content_of(runs)
    figures: dict[str, Drawn] = {}
    for section in content.sections:
        trees = tree_charts(section.task) if with_trees else []
        for chart in (*section.charts, *trees):
            figures[f"{chart.name}_{section.task.slug}"] = chart
    figures |= {chart.name: chart for chart in content.charts}
    for split in SPLITS:
        panels = {
            section.task.name: chart
            for section in content.sections
            for chart in section.charts
            if chart.name == f"scores-{split}" and isinstance(chart, LineChart)
        }
        if len(panels) > 1:
            figures[f"panels-{split}"] = panels
    return {folder / f"{name}.{figure_format}": drawn for name, drawn in figures.items()}


def tables_by_path(runs: Sequence[Results], folder: Path) -> dict[Path, str]:
    """Each table as CSV and as LaTeX, the chief ones as floats too, and every score as CSV."""
    content = content_of(runs)
    tables = {table.name: table for table in content.tables} | {
        f"{table.name}_{section.task.slug}": table
        for section in content.sections
        for table in (*section.scores, *section.setup)
    }
    texts = {
        folder / f"{name}.{suffix}": written(table)
        for name, table in tables.items()
        for suffix, written in (("csv", as_csv), ("tex", as_latex))
    }
    for name, table in paper_tables(content).items():
        texts[folder / f"paper-{name}.tex"] = as_float(table, name)
    if content.sections:
        scores = every_score([section.task for section in content.sections])
        texts[folder / f"{scores.name}.csv"] = as_csv(scores)
    return texts
