"""Write a report where a user asks for it: the page, and perhaps its figures and tables."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from probing.errors import UserError
from probing.files.atomic import check_folder
from probing.report.charts import Restyle
from probing.report.export import FIGURE_FORMATS, write_figures, write_tables
from probing.report.html import write_report
from probing.results.file import Results


class Exports(NamedTuple):
    """The files that were written besides the page."""

    figures: list[Path]
    tables: list[Path]


def publish(
    runs: Sequence[Results],
    page: Path,
    *,
    figures: Path | None = None,
    tables: Path | None = None,
    figure_format: str = "svg",
    names: Sequence[str] | None = None,
    restyle: Restyle | None = None,
) -> Exports:
    """`figures` and `tables` are folders. Arguments are checked before anything is written."""
    if figure_format not in FIGURE_FORMATS:
        raise UserError(f"figure_format is {figure_format!r}; use {', '.join(FIGURE_FORMATS)}")
    # Requiring the suffix also stops a mistyped command from overwriting results.json.
    if not page.is_dir() and page.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{page}: the report is HTML; end its name with .html")
    for folder in (page.parent, figures, tables):
        if folder:
            check_folder(folder)
    if names is not None:
        runs = _renamed(runs, names)

    figure_paths = []
    table_paths = []
    try:
        write_report(runs, page)
        if figures:
            figure_paths = write_figures(runs, figures, figure_format, restyle)
        if tables:
            table_paths = write_tables(runs, tables)
    except PermissionError as error:
        folder = Path(error.filename).parent
        raise UserError(f"{folder}: no permission to write there; name another place") from error
    return Exports(figure_paths, table_paths)


def _renamed(runs: Sequence[Results], names: Sequence[str]) -> list[Results]:
    """Copies, so that the caller's results keep their names."""
    if isinstance(names, str):
        names = [names]
    if len(names) != len(runs):
        raise UserError(f"names has {len(names)} names for {len(runs)} runs; give one each")
    copies = [copy.copy(results) for results in runs]
    for results, name in zip(copies, names, strict=True):
        results.run = str(name)
    return copies
