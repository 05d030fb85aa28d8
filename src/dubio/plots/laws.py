"""The gamma law's densities: Figure 1 of Mishima and Oda, arXiv:2505.06521."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dubio.errors import InputError
from dubio.model.gamma import ErrorOnError
from dubio.numerics.precision import as_floats
from dubio.plots.subject import axes_or_new
from dubio.report.figures import COLOURS, styled

EPSILONS = (0.2, 0.5, 1.0)
_DASHES = ("--", ":", "-.")
_POINTS = np.linspace(0, 3, 1201)[1:]


@styled()
def omega_density(ax: Axes | None = None, *, epsilons: Sequence[float] = EPSILONS) -> Axes:
    """Draw g(ω | k, λ), Eq. (15), for D'Agostini's law and for Cowan's at each ε."""
    ax = _draw(ax, epsilons, ErrorOnError.omega_density)
    ax.set(xlabel="ω = (quoted error / true error)²", ylabel="g(ω | k, λ)")
    return ax


@styled()
def ratio_density(ax: Axes | None = None, *, epsilons: Sequence[float] = EPSILONS) -> Axes:
    """Draw f(r | k, λ), Eq. (19), for the same laws."""
    ax = _draw(ax, epsilons, ErrorOnError.ratio_density)
    ax.set(xlabel="r = true error / quoted error", ylabel="f(r | k, λ)")
    return ax


def laws_of(epsilons: Sequence[float]) -> dict[str, ErrorOnError]:
    numbers = np.ravel(as_floats("epsilon", epsilons)).tolist()
    if 0 in numbers:
        raise InputError("at ε = 0 the errors are exact, and have no density; give a positive ε")
    cowan = {f"Cowan, ε = {x:g}": ErrorOnError.from_epsilon(x) for x in numbers}
    return {"D'Agostini": ErrorOnError.dagostini()} | cowan


def _draw(ax: Axes | None, epsilons: Sequence[float], density: Callable[..., Any]) -> Axes:
    laws, ax, heights = laws_of(epsilons), axes_or_new(ax), []
    styles = zip(itertools.cycle(COLOURS), itertools.cycle(_DASHES))
    for (name, law), (colour, dashes) in zip(
        laws.items(), itertools.chain([("black", "-")], styles), strict=False
    ):
        curve = np.asarray(density(law, _POINTS))
        ax.plot(_POINTS, curve, color=colour, linestyle=dashes, label=name)
        heights.append(curve[_POINTS >= 0.1].max())  # g diverges at 0 for k < 1
    ax.set(xlim=(0, _POINTS[-1]), ylim=(0, 1.25 * max(heights)))
    ax.legend(loc="upper right")
    return ax
