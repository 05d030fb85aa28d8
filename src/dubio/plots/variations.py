"""How a result, or its coverage, changes with what is assumed."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dubio.errors import InputError
from dubio.plots import subject
from dubio.plots.subject import Combined
from dubio.report.figures import BLUE, COLOURS, GREY, literal, styled
from dubio.report.parameters import Parameter, Result
from dubio.report.study import grid_axes
from dubio.report.study_plot import draw_coverage


@styled()
def epsilon(
    result: Combined, ax: Axes | None = None, *, parameter: str | int | None = None
) -> Axes:
    """Draw the best fit and the calibrated interval at each point of `scan_epsilon`."""
    x, report = subject.chosen(result, parameter), result.report
    points, ax = _scanned(report, "epsilon"), subject.axes_or_new(ax)
    _draw(ax, points, "epsilon", x, BLUE, f"Calibrated {subject.level(report)} interval")
    ax.set_xlabel("Error on the errors, ε")
    return _finished(ax, report, x)


@styled()
def correlation(
    result: Combined, ax: Axes | None = None, *, parameter: str | int | None = None
) -> Axes:
    """Draw the best fit and the calibrated interval at each point of `scan_correlation`."""
    x, report = subject.chosen(result, parameter), result.report
    points, ax = _scanned(report, "correlation"), subject.axes_or_new(ax)
    for number, source in enumerate(dict.fromkeys(point["source"] for point in points)):
        own = [point for point in points if point["source"] == source]
        label = f"Calibrated {subject.level(report)}, varying {literal(source, 30)}"
        _draw(ax, own, "correlation", x, COLOURS[number % len(COLOURS)], label)
    ax.set_xlabel("Correlation, ρ")
    return _finished(ax, report, x)


@styled()
def coverage(study: Any, ax: Axes | None = None, *, cl: float | None = None) -> Axes:
    """Draw the coverage in a study from `dubio.open_study`, at `cl` or at its first level."""
    if not callable(getattr(study, "report", None)):
        raise InputError(f"study is a {type(study).__name__}; give what dubio.open_study returns")
    report = study.report()
    levels = list(dict.fromkeys(row["cl"] for row in report["results"]))
    if not levels:
        raise InputError("the study has no coverage to plot")
    if cl is not None and cl not in levels:
        raise InputError(f"cl is {cl!r}; choose from the study's {', '.join(map(str, levels))}")
    rows = [row for row in report["results"] if row["cl"] == (cl or levels[0])]
    ax = subject.axes_or_new(ax, 4.0)
    draw_coverage(ax, rows, grid_axes(report["settings"]))
    return ax


def _scanned(report: Result, name: str) -> list[Result]:
    points = sorted((x for x in report["scan"] if name in x), key=lambda x: x[name])
    if not points:
        raise InputError(f"this plot needs a scan; give dubio.combine its scan_{name}")
    return points


def _draw(ax: Axes, points: list[Result], name: str, x: Parameter, colour: str, label: str) -> None:
    """Join neighbours with a band only where both intervals are of one piece."""
    found = [x.part_of(point) for point in points]
    places, values, lower, upper = (
        np.array([point[key] for point in found]) for key in (name, "value", "lower", "upper")
    )
    is_whole = [len(point["pieces"]) == 1 for point in found]
    ax.fill_between(places, lower, upper, where=is_whole, color=colour, alpha=0.14, linewidth=0)
    bars = np.array([(point[name], *piece) for point in found for piece in point["pieces"]])
    ax.plot(places, np.where(is_whole, values, np.nan), color=colour, linewidth=1)
    ax.plot(places, values, "s", color=colour, markersize=4)
    ax.vlines(bars[:, 0], bars[:, 1], bars[:, 2], colour, linewidth=1.6, label=label)


def _finished(ax: Axes, report: Result, x: Parameter) -> Axes:
    for end, label in (("lower", "PDG interval"), ("upper", None)):
        ax.axhline(x.methods["pdg"][end], color=GREY, linewidth=0.8, linestyle="--", label=label)
    subject.value_axis(ax.yaxis, report, x)
    subject.legend_above(ax)
    return ax
