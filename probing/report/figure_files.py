"""Charts as files for a paper: a column wide, with no title, and with the legend and what the
scores are beneath them."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib import rcParams
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox, offset_copy

from probing.files.ownership import writing
from probing.report import plots
from probing.report.charts import (
    Chart,
    HeatMap,
    LineChart,
    Maps,
    PointChart,
    Restyle,
    Style,
    TreeChart,
)
from probing.report.runs import BASELINES
from probing.report.text import printable
from probing.report.theme import dot_look, font_size, label, line_look, themed, wrapped

# In points: a column and the text of a two-column paper, a little under ACL's.
_COLUMN = 216
_PAGE = 453

_PANELS_ACROSS = 3
_NOTE_SIZE = "x-small"
_UNDATED: dict[str, dict[str, Any]] = {
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
    "png": {},
}


def save(
    drawn: Chart | Mapping[str, LineChart],
    path: Path,
    restyle: Restyle | None = None,
    *,
    force: bool = False,
) -> None:
    """As SVG, PDF or PNG, by the path's suffix. Charts by name become one figure across the page,
    with a panel for each."""
    file_format = path.suffix.removeprefix(".")
    with themed("lm-probing", is_svg=file_format == "svg"):
        figure = _panels_figure(drawn) if isinstance(drawn, Mapping) else _single_figure(drawn)
        if restyle:
            restyle(path.stem, figure)
        with writing(path, force=force) as temporary:
            # The legend and the note hang below the figure, and the tight box takes them in.
            figure.savefig(
                temporary, format=file_format, metadata=_UNDATED[file_format], bbox_inches="tight"
            )


def _single_figure(chart: Chart) -> Figure:
    if isinstance(chart, LineChart):
        chart = _with_baselines_in_view(chart)
    is_wide = isinstance(chart, TreeChart | Maps) or (
        isinstance(chart, HeatMap) and len(chart.columns) > 5
    )
    figure = plots.new_figure(_COLUMN, _COLUMN)
    plot = plots.draw(chart, figure, _COLUMN, _PAGE if is_wide else _COLUMN)
    entries = {}
    if isinstance(chart, LineChart | PointChart | TreeChart):
        entries = dict(chart.legend())
    notes = [chart.basis, chart.caveat]
    if isinstance(chart, HeatMap) and (len(chart.columns) >= 16 or not plot.axes.texts):
        values = [cell.value for _, cells in chart.rows for cell in cells.values()]
        notes.append(f"Values run from {min(values):.3f} (light) to {max(values):.3f} (dark).")
    has_dots = isinstance(chart, PointChart) and not chart.joined
    _explain(figure, entries, notes, dot_look if has_dots else line_look)
    return figure


def _panels_figure(charts: Mapping[str, LineChart]) -> Figure:
    across = 2 if len(charts) == 4 else min(_PANELS_ACROSS, len(charts))
    down = math.ceil(len(charts) / across)
    width = _PAGE / across
    titles = [wrapped(label(name), width - 5 * font_size()) for name in charts]
    title_lines = max(len(title.splitlines()) for title in titles)
    height = plots.LINE_CHART_ASPECT * width + font_size() * (1 + 1.2 * title_lines)
    figure = plots.new_figure(_PAGE, down * height)
    entries: dict[str, Style] = {}
    notes = []
    for index, chart in enumerate(charts.values()):
        axes = figure.add_subplot(down, across, index + 1)
        axes.set_title(titles[index])
        plots.draw_lines(_with_baselines_in_view(chart), plots.Plot(axes), width)
        # A level's value differs between the panels, so the shared legend has only its name.
        entries |= {curve.name: curve.style for curve in chart.curves}
        entries |= {level.name: level.style for level in chart.horizontals}
        notes += [chart.basis, chart.caveat]
    plots.fit_margins(figure)
    _explain(figure, entries, notes, line_look)
    return figure


def _with_baselines_in_view(chart: LineChart) -> LineChart:
    """A reader of a paper can't look up the baseline, so its line stays in view."""
    return chart.holding(BASELINES["majority"]).holding(BASELINES["chain"])


def _explain(
    figure: Figure,
    entries: Mapping[str, Style],
    notes: Sequence[str],
    look: Callable[[Style], dict[str, Any]],
) -> None:
    """Hang the legend below the figure, and the notes below that."""
    width = max(figure.bbox.width, _COLUMN) - 2 * plots.MARGIN
    if entries and list(entries) != ["probe"]:
        handles = [Line2D([], [], **look(style)) for style in entries.values()]
        legend = _legend(figure, handles, list(entries), width)
        below = offset_copy(figure.transFigure, figure, plots.MARGIN, -1, units="points")
        legend.set_bbox_to_anchor((0, 0), below)

    def above_note(renderer: RendererBase) -> Bbox:
        """Found as the figure is drawn, since a user may have changed or removed the legend."""
        legends = [legend.get_window_extent(renderer) for legend in figure.legends]
        # While a figure is saved, `figure.bbox` is the whole file's, with the note in it.
        chart = Bbox.unit().transformed(figure.transFigure)
        return Bbox.union([chart, *legends])

    note = printable(" ".join(dict.fromkeys(filter(None, notes))))
    annotation = Annotation(
        wrapped(note, width, _NOTE_SIZE),
        xy=(0, 0),
        xycoords=above_note,
        xytext=(plots.MARGIN, -3),
        textcoords="offset points",
        annotation_clip=False,
        size=_NOTE_SIZE,
        va="top",
    )
    figure.add_artist(annotation)


def _legend(figure: Figure, handles: list[Line2D], names: list[str], width: float) -> Legend:
    """In as many columns as fit the width."""
    size = rcParams["legend.fontsize"]
    key_in_ems = rcParams["legend.handlelength"] + rcParams["legend.handletextpad"]
    key_width = key_in_ems * FontProperties(size=size).get_size_in_points()
    texts = [wrapped(label(name), width - key_width, size) for name in names]
    columns = min(len(names), 6)
    while True:
        # matplotlib may leave out an entry whose label starts with "_", so texts are set after.
        legend = figure.legend(handles, ["entry"] * len(names), loc="upper left", ncols=columns)
        for drawn, text in zip(legend.get_texts(), texts, strict=True):
            drawn.set_text(text)
        if columns == 1 or legend.get_window_extent().width <= width:
            return legend
        legend.remove()
        columns -= 1
