"""What a threshold does: ROC curves, histograms of scores, and false alarms by length."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from probing.report.charts import BLACK, DASHED, DOTTED, GREY, Axis, Chart, Cloud, PointChart, Style


def roc_chart(heading: Chart, curves: Sequence[Cloud]) -> PointChart:
    """False positives are on a logarithmic axis, since monitors work at rates of 1% and less. It
    reaches below the least rate that the data can show, and a rate of 0 is at its left end."""
    least = min(false for curve in curves for false, _ in curve.points if false > 0)
    low = min(math.ceil(math.log10(least)) - 1, -1)
    clouds = []
    for curve in curves:
        points = [(math.log10(false) if false else low, true) for false, true in curve.points]
        clouds.append(Cloud(curve.name, curve.style, _steps(points)))
    exponents = [low * step / 40 for step in range(41)]
    clouds.append(Cloud("chance", Style(GREY, DOTTED), [(x, 10**x) for x in exponents]))
    ticks = {float(x): f"{100 * 10.0**x:g}%" for x in range(0, low - 1, -1 if low > -5 else -2)}
    x = Axis("false positive rate", 1.03 * low, -0.03 * low, ticks)
    y = Axis.around("true positive rate", [0, 1])
    return PointChart(**vars(heading), x=x, y=y, clouds=clouds, joined=True)


def histogram_chart(heading: Chart, drawn: Mapping[str, Any], threshold_name: str) -> PointChart:
    """`drawn` is from `histograms`. Each is of shares, so that a rare class shows."""
    edges = drawn["edges"]
    clouds = []
    for number, (name, counts) in enumerate(drawn["counts"].items()):
        total = sum(counts)
        shares = [count / total for count in counts]
        points = [(edges[0], 0.0), *zip(edges, [*shares, 0.0], strict=True)]
        clouds.append(Cloud(f"{name} ({total:,})", Style.numbered(number), _steps(points)))
    top = max(share for cloud in clouds for _, share in cloud.points)
    if (threshold := drawn["threshold"]) is not None:
        line = [(threshold, 0), (threshold, 1.05 * top)]
        clouds.append(Cloud(f"{threshold_name}: {threshold:.2f}", Style(BLACK, DASHED), line))
    x = Axis.around("score (logit)", edges)
    y = Axis("share", 0, 1.05 * top)
    return PointChart(**vars(heading), x=x, y=y, clouds=clouds, joined=True)


def length_cells(rates: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of a table of a monitor's `fpr_by_length`."""
    rows = [
        [
            " to ".join(f"{x:,}" for x in dict.fromkeys([rate["shortest"], rate["longest"]])),
            f"{rate['texts']:,}",
            f"{rate['flagged']:,}",
            f"{rate['rate']:.2%}",
            "{:.2%} to {:.2%}".format(*rate["interval"]),
        ]
        for rate in rates
    ]
    return ["pieces", "benign texts", "flagged", "rate", "95% interval"], rows


def _steps(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Each height holds until the next point."""
    steps = [points[0]]
    for x, y in points[1:]:
        steps += [(x, steps[-1][1]), (x, y)]
    return steps
