"""A scan as a page: its scores' histograms, and its texts with each piece shaded by its score."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from probing.analyses.score_curves import histograms
from probing.errors import UserError
from probing.files.ownership import refuse_to_replace, write_own_text
from probing.report.charts import Chart
from probing.report.html import filled_page
from probing.report.publish import check_page
from probing.report.threshold_figures import histogram_chart, length_cells

if TYPE_CHECKING:
    from probing.monitors.scanned import Scan, ScannedText

_DARKEST = 0.75
"""The greatest opacity, under which black text can still be read."""


class Run(NamedTuple):
    """Some characters of a text."""

    text: str
    score: float | None = None
    """None if the probe doesn't read them."""
    opacity: float = 0


def write_page(scan: "Scan", path: Path, most: int, *, force: bool) -> None:
    if not isinstance(most, int) or most < 0:
        raise UserError(f"`most` is {most!r}; give the number of texts to show, such as 200")
    check_page(path)
    if not force:
        refuse_to_replace([path], "name another file, or add --force (in Python, force=True)")
    texts = [scan[number] for number in np.argsort(-scan.scores, kind="stable")[:most]]
    logits = np.array([piece.score for text in texts for piece in text.pieces] or [0.0])
    palest = min(0.0, float(np.quantile(logits, 0.9)))
    darkest = max(float(np.quantile(logits, 0.99)), palest + 1)
    calibration = scan.calibration
    page = filled_page(
        "scan",
        scan=scan,
        chart=_chart(scan),
        lengths=length_cells(calibration.by_length) if calibration else None,
        texts=[(text, list(_runs(text, palest, darkest))) for text in texts],
        palest=palest,
        darkest=darkest,
    )
    write_own_text(path, page, force=force)


def _chart(scan: "Scan") -> Chart | None:
    scores = {}
    if scan.calibration:
        scores["benign, in calibration"] = scan.calibration.scores
    labels = np.array(scan.labels, object)
    for label in sorted(set(scan.labels), key=lambda name: name != scan.label):
        scores["scanned" if label is None else f"scanned, {label}"] = scan.scores[labels == label]
    if not scores:
        return None
    heading = Chart("scores", "Scores and the threshold")
    return histogram_chart(heading, histograms(scores, scan.threshold), "threshold")


def _runs(text: "ScannedText", palest: float, darkest: float) -> Iterator[Run]:
    """All of what the model was given. A character of several pieces has their highest score."""
    position = 0
    score = -np.inf
    for piece, start in zip(text.pieces, text.rendered_starts, strict=True):
        if start is None:
            continue
        score = max(score, piece.score)
        if not piece.text:
            continue
        if position < start:
            yield Run(text.rendered[position:start])
        shade = min(max((score - palest) / (darkest - palest), 0), 1)
        yield Run(piece.text, score, _DARKEST * shade)
        position = start + len(piece.text)
        score = -np.inf
    if position < len(text.rendered):
        yield Run(text.rendered[position:])
