"""Plots for a paper. Each draws on the Matplotlib axes `ax`, or on new ones, and returns them.

Coordinates are in the data's own unit, whatever power of ten the axis shows.
"""

from dubio.plots.bars import impacts, pulls
from dubio.plots.curves import likelihood, posterior
from dubio.plots.forest import measurements
from dubio.plots.laws import omega_density, ratio_density
from dubio.plots.variations import correlation, coverage, epsilon

__all__ = [
    "correlation",
    "coverage",
    "epsilon",
    "impacts",
    "likelihood",
    "measurements",
    "omega_density",
    "posterior",
    "pulls",
    "ratio_density",
]
