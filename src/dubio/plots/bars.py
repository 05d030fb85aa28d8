"""The parts of the error, and the pulls."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from dubio.plots import subject
from dubio.plots.subject import Combined
from dubio.report.figures import BLUE, GREY, styled
from dubio.report.parameters import Parameter, Result
from dubio.report.rounding import common_exponent

_MOST_IMPACTS = 30
_KINDS = {"Doubted": BLUE, "Trusted": GREY, "The rest, in quadrature": "0.75"}


class Impact(NamedTuple):
    name: str
    size: float
    kind: str


@styled()
def impacts(
    result: Combined, ax: Axes | None = None, *, parameter: str | int | None = None
) -> Axes:
    """Draw each source's part of the error, from the largest. Whole errors are each a source."""
    x, report = subject.chosen(result, parameter), result.report
    parts = ranked_impacts(report, x)
    names = [part.name for part in parts]
    ax = subject.axes_or_new(ax, subject.height_of_rows(names))
    for kind, colour in _KINDS.items():
        if bars := [(i, part.size) for i, part in enumerate(parts) if part.kind == kind]:
            places, sizes = zip(*bars, strict=True)
            ax.barh(places, sizes, height=0.7, color=colour, label=kind)
    subject.name_rows(ax, range(len(parts)), names, len(parts) - 1)
    exponent = common_exponent(0, max(abs(part.size) for part in parts))
    subject.scaled_axis(
        ax.xaxis, f"Impact on {x.name or 'μ'}", subject.Scale(exponent), report["unit"]
    )
    if len({part.kind for part in parts}) > 1:
        subject.legend_above(ax)
    return ax


@styled()
def pulls(result: Combined, ax: Axes | None = None) -> Axes:
    """Draw each measurement's residual over its quoted total error."""
    rows = subject.report_of(result)["measurements"]
    labels, numbers = [x["label"] for x in rows], np.array([x["pull"] for x in rows])
    ax = subject.axes_or_new(ax, subject.height_of_rows(labels))
    places, labelled = subject.places_of(len(rows))
    for width in (1, 2):
        ax.axvspan(-width, width, color="black", alpha=0.05, linewidth=0)
    ax.barh(places, numbers, height=0.7 / labelled.step, color=BLUE)
    ax.axvline(0, color="black", linewidth=0.8)
    subject.name_rows(ax, places[labelled].tolist(), labels[labelled], places[-1])
    reach = max(1.08 * np.abs(numbers).max(), 2.5)
    ax.set(xlim=(-reach, reach), xlabel="Pull: residual / quoted error")
    return ax


def ranked_impacts(report: Result, x: Parameter) -> list[Impact]:
    def impact(name: str, size: float, is_doubted: bool) -> Impact:
        return Impact(name, size, "Doubted" if is_doubted else "Trusted")

    sources = report["sources"]
    if len(sources) == 1 and sources[0].get("per_measurement", True):
        rows, own = report["measurements"], sources[0]
        inflation = np.nan_to_num(np.array(own["fitted_inflation"], float), nan=1.0)
        sizes = inflation * [abs(x.own(row["weight"])) * row["error"] for row in rows]
        epsilons = np.broadcast_to(own.get("epsilon", report["epsilon"]), len(rows))
        parts = [
            impact(row["label"], size, epsilon > 0)
            for row, size, epsilon in zip(rows, sizes, epsilons, strict=True)
        ]
    else:
        has_doubt = bool(report["epsilon"])
        parts = [
            impact(y["name"], x.own(y["impact"]), has_doubt and y["fitted_inflation"] is not None)
            for y in sources
        ]
    parts.sort(key=lambda part: -abs(part.size))
    if len(parts) <= _MOST_IMPACTS + 1:
        return parts
    rest = np.array([part.size for part in parts[_MOST_IMPACTS:]])
    largest = abs(rest[0]) or 1.0
    variance = np.sum(np.sign(rest) * (rest / largest) ** 2)
    size = largest * math.copysign(math.sqrt(abs(variance)), variance)
    return [*parts[:_MOST_IMPACTS], Impact(f"{len(rest)} others", size, list(_KINDS)[-1])]
