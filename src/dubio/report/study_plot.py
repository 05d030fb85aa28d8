"""A study as a figure: a panel for each level's coverage and power, and one for the tails."""

import itertools
from collections import defaultdict
from os import PathLike
from typing import Any

import numpy as np

from dubio.errors import InputError
from dubio.report.figures import require_picture, save, styled
from dubio.report.parameters import METHOD_TITLES
from dubio.report.study import AXIS_TITLES, ENSEMBLES, Row, grid_axes, is_finished, setting_text

_PANELS_ACROSS = 3
_METHOD_TITLES = METHOD_TITLES | {
    "toys": METHOD_TITLES["cowan"],
    "posterior": METHOD_TITLES["bayesian"],
}
_MARKERS = "os^vDP<>X"  # which also tell curves apart in grey


@styled()
def study_figure(report: dict[str, Any], file: str | PathLike[str] | None = None) -> Any:
    from matplotlib.figure import Figure

    require_picture(file)
    settings, axes = report["settings"], grid_axes(report["settings"])
    panels = [
        (draw, [row for row in report[name] if row.get("cl") == cl])
        for name, draw in (("results", draw_coverage), ("power", _power), ("tails", _tails))
        for cl in dict.fromkeys(row.get("cl") for row in report[name])
    ]
    if not panels:
        raise InputError("no shard is finished, so there is nothing to plot")
    across, down = min(len(panels), _PANELS_ACROSS), -(-len(panels) // _PANELS_ACROSS)
    figure = Figure(figsize=(5.2 * across, 4 * down), layout="constrained")
    for number, (draw, rows) in enumerate(panels, 1):
        panel = figure.add_subplot(down, across, number)
        draw(panel, rows, axes)
    title = f"N = {report['size']}, {ENSEMBLES[settings['ensemble']]} ensemble"
    figure.suptitle(title + ("" if is_finished(report) else ", unfinished"))
    if file is not None:
        save(figure, file)
    return figure


def draw_coverage(panel: Any, rows: list[Row], axes: list[str]) -> None:
    along = max(axes, key=lambda axis: len({str(row[axis]) for row in rows}))
    _curves(panel, rows, along, "coverage", [axis for axis in axes if axis != along])
    panel.axhline(rows[0]["cl"], color="black", linewidth=0.8, linestyle="--", label="Nominal")
    panel.set(xlabel=AXIS_TITLES[along], ylabel=f"Coverage at {100 * rows[0]['cl']:.10g}%")
    panel.legend()


def _power(panel: Any, rows: list[Row], axes: list[str]) -> None:
    _curves(panel, rows, "alternative", "power", axes)
    panel.set(xlabel="Tested value", ylabel=f"Power at {100 * rows[0]['cl']:.10g}%")
    panel.legend()


def _tails(panel: Any, rows: list[Row], axes: list[str]) -> None:
    from scipy.special import chdtrc

    _curves(panel, rows, "q", "p_value", axes)
    q = np.linspace(0.9 * min(row["q"] for row in rows), 1.1 * max(row["q"] for row in rows))
    panel.plot(q, chdtrc(1, q), color="black", linewidth=0.8, linestyle="--", label="Wilks")
    panel.set(xlabel="q", ylabel="Tail probability", yscale="log")
    panel.legend()


def _curves(panel: Any, rows: list[Row], x: str, y: str, axes: list[str]) -> None:
    """Draw a curve for each method, and each place on the other `axes`."""
    curves = defaultdict(list)
    for row in rows:
        names = [f"{AXIS_TITLES[axis]} = {setting_text(row[axis])}" for axis in axes]
        place = row[x] if isinstance(row[x], float) else setting_text(row[x])
        methods = [str(row["method"])] if "method" in row else []
        label = ", ".join([*(_METHOD_TITLES.get(name, name) for name in methods), *names])
        curves[label].append((place, row[y], row[f"{y}_error"]))
    for (label, points), marker in zip(curves.items(), itertools.cycle(_MARKERS)):
        panel.errorbar(*zip(*sorted(points), strict=True), marker=marker, markersize=4, label=label)
