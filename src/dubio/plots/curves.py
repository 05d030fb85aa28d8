"""The likelihood ratio and the posterior, along one parameter."""

import numpy as np
from matplotlib.axes import Axes
from scipy.special import chdtri

from dubio.bayes.marginals import marginal_density
from dubio.fitting.fit import likelihood_ratio
from dubio.plots import subject
from dubio.plots.subject import Combined
from dubio.report.figures import BLUE, GREY, RED, styled
from dubio.report.parameters import Parameter

_POINTS, _POINTS_OF_A_PEAK = 161, 21
_SIGMAS = 3.0  # that the curves reach, were they Gaussian
_MOST_PEAKS = 30


@styled()
def likelihood(
    result: Combined, ax: Axes | None = None, *, parameter: str | int | None = None
) -> Axes:
    """Draw q = −2 ln(L / L_max) with the calibrated interval. Other parameters are profiled."""
    x, report = subject.chosen(result, parameter), result.report
    points, ax = _points(result, x), subject.axes_or_new(ax)
    q = np.asarray(likelihood_ratio(result.model, points, parameters=x.index))
    ax.plot(points, q, color=BLUE)
    for number, (lower, upper) in enumerate(x.headline["pieces"]):
        label = None if number else f"Calibrated {subject.level(report)} interval"
        ax.axvspan(lower, upper, color=BLUE, alpha=0.14, linewidth=0, label=label)
    threshold = chdtri(1, 1 - report["cl"])
    ax.axhline(threshold, color=GREY, linewidth=0.8, linestyle="--", label="Wilks's threshold")
    ax.set_ylabel(r"$q = -2\,\ln(L/L_\mathrm{max})$")
    return _finished(ax, result, x, points)


@styled()
def posterior(
    result: Combined, ax: Axes | None = None, *, parameter: str | int | None = None
) -> Axes:
    """Draw the marginal posterior for a flat prior, with its central interval and median."""
    x, report = subject.chosen(result, parameter), result.report
    points, ax, found = _points(result, x), subject.axes_or_new(ax), x.methods["bayesian"]
    density = marginal_density(
        result.model, points, x.index or 0, found["log_evidence"], report["seed"]
    )
    ax.plot(points, density, color=RED)
    is_inside = (found["lower"] <= points) & (points <= found["upper"])
    label = f"Central {subject.level(report)} interval"
    ax.fill_between(points[is_inside], density[is_inside], color=RED, alpha=0.18, lw=0, label=label)
    height = np.interp(found["value"], points, density)
    ax.vlines(found["value"], 0, height, RED, "--", label="Median", linewidth=0.8)
    _finished(ax, result, x, points)
    unit = f"per {report['unit']}" * bool(report["unit"])
    exponent = int(np.floor(np.log10(np.nanmax(density, initial=0) or 1)))
    scale = subject.Scale(exponent if abs(exponent) > 2 else 0)
    subject.scaled_axis(ax.yaxis, "Posterior density", scale, unit)
    return ax


def _points(result: Combined, x: Parameter) -> np.ndarray:
    """Return an even grid, refined in each piece, and at each measurement too narrow for it."""
    report, found = result.report, x.methods["bayesian"]
    pieces, marks = np.array(x.headline["pieces"]), [found[k] for k in ("lower", "value", "upper")]
    low, high = min(pieces.min(), *marks), max(pieces.max(), *marks)
    sigmas = np.sqrt(chdtri(1, 1 - report["cl"]))
    margin = max(np.ptp(pieces, axis=1).sum() / 2 * (_SIGMAS / sigmas - 1), 0.15 * (high - low))
    grid, step = np.linspace(low - margin, high + margin, _POINTS, retstep=True)
    rows = report["measurements"] if x.index is None else []
    peaks = [(lower + (upper - lower) / 2, (upper - lower) / 2) for lower, upper in pieces]
    peaks += sorted(((row["value"], row["error"]) for row in rows), key=lambda peak: peak[1])
    narrow = [(at, width) for at, width in peaks if width < 8 * step and grid[0] < at < grid[-1]]
    offsets = np.sinh(np.linspace(-3, 3, _POINTS_OF_A_PEAK)) / 2
    near = [at + width * offsets for at, width in narrow[:_MOST_PEAKS]]
    points = np.concatenate([grid, pieces.ravel(), marks, [x.headline["value"]], *near])
    return np.sort(np.clip(points, grid[0], grid[-1]))


def _finished(ax: Axes, result: Combined, x: Parameter, points: np.ndarray) -> Axes:
    ax.set_xlim(points[0], points[-1])
    ax.set_ylim(bottom=0)
    subject.value_axis(ax.xaxis, result.report, x)
    subject.legend_above(ax)
    return ax
