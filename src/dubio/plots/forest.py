"""The measurements, above the interval of each method."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dubio.model.checks import require_choice
from dubio.plots import subject
from dubio.plots.subject import Combined
from dubio.report.figures import BLUE, GREEN, GREY, PURPLE, RED, styled
from dubio.report.parameters import METHOD_TITLES, Parameter, Result, epsilon_text
from dubio.report.rounding import with_errors, with_two_digits

METHODS = ("cowan", "bayesian", "pdg", "weighted_mean")
_COLOURS = {"cowan": BLUE, "bayesian": RED, "pdg": GREY, "weighted_mean": GREY}
_GAP = 0.6  # rows, between the blocks
_REACH = 2.0  # how far an error bar may widen the axis, in spans of the values and intervals


@styled()
def measurements(
    result: Combined,
    ax: Axes | None = None,
    *,
    parameter: str | int | None = None,
    methods: Sequence[str] | None = None,
    numbers: bool = True,
) -> Axes:
    """Draw each measurement with its total error, the `methods`, and any prediction.

    Inner ticks mark the statistical error, and the band is the calibrated interval. Of several
    parameters, this shows the measurements of `parameter` alone.
    """
    x, report = subject.chosen(result, parameter), result.report
    names = default_methods(report) if methods is None else methods
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        require_choice("a method", name, x.methods)
    rows, predictions = _rows(result, x), report["predictions"]
    ax = subject.axes_or_new(ax, height(result, x, len(names)))
    places, labelled = subject.places_of(len(rows))
    _draw_rows(ax, rows, places, color="black", marker="o", is_crowded=labelled.step > 1)
    ticks = [_tick(*pair, x) for pair in zip(places, rows, strict=True)][labelled]
    last = places[-1] if rows else -1 - _GAP

    def block(count: int) -> np.ndarray:
        nonlocal last
        if count and last >= 0:
            ax.axhline(last + (1 + _GAP) / 2, color="0.75", linewidth=0.6)
        first, last = last + 1 + _GAP, last + (count + _GAP if count else 0)
        return first + np.arange(count)

    for place, name in zip(block(len(names)), names, strict=True):
        found, colour = x.methods[name], _COLOURS.get(name, GREEN)
        lower, upper = _pieces(found).T
        ax.hlines(np.full(len(lower), place), lower, upper, colour, linewidth=2.2)
        ax.plot(found["value"], place, "s", color=colour, markersize=5)
        value, count = found["value"], len(lower)
        text = _numbers(with_errors, value, value - found["lower"], found["upper"] - value, x)
        text = f"{count} pieces" if count > 1 else text
        ticks.append((place, METHOD_TITLES[name], text))
    places = block(len(predictions))
    _draw_rows(ax, predictions, places, color=PURPLE, marker="D", is_crowded=False)
    ticks += [_tick(*pair, x) for pair in zip(places, predictions, strict=True)]
    for lower, upper in x.headline["pieces"]:
        ax.axvspan(lower, upper, color=BLUE, alpha=0.14, linewidth=0, zorder=0)

    positions, labels, texts = zip(*ticks, strict=True) if ticks else ((), (), ())
    size = subject.name_rows(ax, positions, labels, last)
    if numbers:
        side = ax.secondary_yaxis("right")
        side.set_yticks(positions, texts, fontsize=size)
        side.tick_params(which="both", length=0)
    ax.set_xlim(_limits([*rows, *predictions], [x.methods[name] for name in ("cowan", *names)]))
    subject.value_axis(ax.xaxis, report, x)
    settings = f"{epsilon_text(report)}; {subject.level(report)} intervals"
    ax.set_title(settings, fontsize="small", loc="right")
    return ax


def default_methods(report: Result) -> list[str]:
    """The usual ones, and the hierarchical ones if they were asked for."""
    asked = list(report["methods"])[list(report["methods"]).index("weighted_mean") + 1 :]
    return [*METHODS[:2], *asked, *METHODS[2:]]


def height(result: Combined, parameter: Parameter, methods: int | None = None) -> float:
    methods = len(default_methods(result.report)) if methods is None else methods
    labels = [x["label"] for x in (*_rows(result, parameter), *result.report["predictions"])]
    return subject.height_of_rows(labels, methods + _GAP)


def _rows(result: Combined, parameter: Parameter) -> list[Result]:
    rows = result.report["measurements"]
    if parameter.index is None:
        return rows
    design = np.asarray(result.model.design)  # type: ignore[union-attr]
    is_direct = (design == np.eye(design.shape[1])[parameter.index]).all(1)
    return [rows[i] for i in np.flatnonzero(is_direct)]


def _errors(row: Result) -> tuple[float, float]:
    return (row["error_minus"], row["error_plus"]) if "error_plus" in row else (row["error"],) * 2


def _pieces(found: Result) -> np.ndarray:
    return np.array(found.get("pieces", [[found["lower"], found["upper"]]]))


def _tick(place: float, row: Result, x: Parameter) -> tuple[float, str, str]:
    return place, row["label"], _numbers(with_two_digits, row["value"], *_errors(row), x)


def _numbers(
    rounded: Callable[..., str], value: float, down: float, up: float, x: Parameter
) -> str:
    """Return a rounded value and its errors, on the scale of the axis."""
    exponent, offset = subject.scale_of(x)
    value = float(Decimal(repr(value)) - offset)
    text = rounded(value, down, up, exponent)
    if parts := re.fullmatch(r"(\S+) (\+\S+) (-\S+)", text):
        return r"$\mathdefault{{{}^{{{}}}_{{{}}}}}$".format(*parts.groups())
    return text.replace("-", "−")


def _draw_rows(
    ax: Axes, rows: list[Result], places: np.ndarray, is_crowded: bool, **style: Any
) -> None:
    if not rows:
        return
    values, size = np.array([x["value"] for x in rows]), 0.4 if is_crowded else 1.0
    errors = np.transpose([_errors(x) for x in rows])
    ax.errorbar(values, places, xerr=errors, ls="", ms=3.5 * size, elinewidth=size, **style)
    stat = np.array([x.get("stat") or np.nan for x in rows])
    stat[errors[0] != errors[1]] = np.nan  # the report has only its size at the best fit
    for ends in (values - stat, values + stat) if np.isfinite(stat).any() else ():
        ax.plot(ends, places, "|", color=style["color"], markersize=5 * size)


def _limits(rows: list[Result], results: list[Result]) -> tuple[float, float]:
    """Hold every value and interval. A huge error bar leaves the plot, and does not squash it."""
    held = [x["value"] for x in rows] + [x[end] for x in results for end in ("lower", "upper")]
    low, high = min(held), max(held)
    ends = [x["value"] + side for x in rows for side in (-_errors(x)[0], _errors(x)[1])]
    ends = [x for x in ends if low - _REACH * (high - low) <= x <= high + _REACH * (high - low)]
    low, high = min([low, *ends]), max([high, *ends])
    return low - 0.05 * (high - low), high + 0.05 * (high - low)
