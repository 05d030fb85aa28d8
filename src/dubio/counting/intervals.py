"""Intervals and upper limits for a cross section, by each method."""

import dataclasses
from typing import Any

import numpy as np

from dubio.counting.acceptance import exact_ends, passes_toys, passes_wilks
from dubio.counting.inputs import checked, checked_level
from dubio.counting.marginal import FINE, PRIORS, posterior_cdf
from dubio.counting.model import Data, Experiment
from dubio.counting.search import UNIT, best_signal, boundary, hull, span
from dubio.counting.toys import Test, p_values
from dubio.errors import InputError
from dubio.model.checks import require_choice
from dubio.numerics.precision import Array
from dubio.toys.variates import key_words

METHODS = ("toys", "profile", *PRIORS)
MAX_TOY_LEVEL = 0.9999


@dataclasses.dataclass(frozen=True, eq=False)
class CrossSection:
    """The best fit or posterior median, and its interval, whose ends are NaN if it is empty.

    `upper` is infinite where the efficiency or the luminosity could be zero.
    """

    value: Array
    lower: Array
    upper: Array
    toy_error: Array  # the larger Monte Carlo error of the two ends

    @property
    def is_empty(self) -> Array:
        return np.isnan(self.lower)


def interval(
    experiment: Experiment,
    *,
    cl: Any = 0.9,
    method: str = "toys",
    upper_limit: bool = False,
    key: Any = 0,
) -> CrossSection:
    """Return the interval of σ, or with `upper_limit` the one-sided one. `cl` broadcasts.

    "toys" adjusts the profile likelihood's threshold by toys, and is never shorter than Neyman's
    interval for exact values, which it equals if there are no errors. "profile" takes the
    threshold from χ². "flat" and "jeffreys" are posteriors' central intervals.

    >>> from dubio.counting import experiment
    >>> found = interval(experiment(6, background=3, luminosity=10))
    >>> [round(float(x), 3) for x in (found.lower, found.value, found.upper)]
    [0.015, 0.3, 0.847]
    """
    require_choice("method", method, METHODS)
    data, exposure, cl = rows_of(experiment, method, cl)
    value, error = best_signal(data), np.zeros(len(cl))
    if method in PRIORS:
        value, lower, upper = _credible(data, cl, PRIORS[method], upper_limit)
    elif method == "profile":

        def accepts(rows: np.ndarray, signal: np.ndarray) -> np.ndarray:
            return passes_wilks(data.taken(rows), signal, cl[rows], upper_limit)

        lower, upper = hull(accepts, data, upper_limit, bits=44)
    else:
        lower, upper, error = _adjusted(data, cl, upper_limit, key_words(key))
    found = (x.reshape(exposure.shape) / exposure for x in (value, lower, upper, error))
    return CrossSection(*found)


def rows_of(experiment: Experiment, method: str, cl: Any, **others: np.ndarray) -> tuple[Any, ...]:
    """Check the arguments, and return `experiment.against` the level and the others."""
    if not isinstance(experiment, Experiment):
        raise InputError(f"experiment is {experiment!r}; build one with counting.experiment")
    cl = checked_level("cl", cl)
    if method == "toys" and experiment.data.errors.any():
        remedy = f"toys reach levels from 0.01 to {MAX_TOY_LEVEL}"
        checked("cl", cl, lambda x: (x >= 0.01) & (x <= MAX_TOY_LEVEL), remedy)
    return experiment.against(cl=cl, **others)


def _adjusted(data: Data, cl: Array, is_upper: bool, words: Array) -> tuple[np.ndarray, ...]:
    """Return the hull of the toys' interval and the exact one, and its Monte Carlo error."""
    ends, errors = np.array(exact_ends(data, cl, is_upper)), np.zeros(len(cl))
    is_uncertain = data.errors.any(1)
    if not is_uncertain.any():
        return *ends, errors
    data, tail, exact = data.taken(is_uncertain), 1 - cl[is_uncertain], ends[:, is_uncertain]
    most = np.maximum(1e5, 1e3 / tail)
    test = Test(tail, most, np.tile(words, (len(tail), 1)), is_upper)

    def accepts(rows: np.ndarray, signal: np.ndarray) -> np.ndarray:
        return passes_toys(data.taken(rows), signal, exact[:, rows], test.taken(rows))

    found = hull(accepts, data, is_upper, bits=10)
    found = np.array([np.fmin(found[0], exact[0]), np.fmax(found[1], exact[1])])
    ends[:, is_uncertain] = found
    sides, rows = np.nonzero((found != exact) & (found > 0) & np.isfinite(found))
    if len(rows):
        places = found[sides, rows]
        step = 0.1 * np.minimum(np.abs(places - best_signal(data)[rows]) + UNIT, 5 * places)
        twice, signals = np.tile(rows, 2), np.append(places - step, places + step)
        nearby = p_values(data.taken(twice), signals, test.taken(twice)).reshape(2, -1)
        noise = np.sqrt(tail * (1 - tail) / most)[rows]
        slopes = np.maximum(np.abs(nearby[1] - nearby[0]), noise / 5) / (2 * step)
        np.maximum.at(errors, np.flatnonzero(is_uncertain)[rows], noise / slopes)
    return *ends, errors


def _credible(data: Data, cl: Array, exponent: float, is_upper: bool) -> np.ndarray:
    """Return the posterior's median and the interval's two ends."""
    half = np.full(len(cl), 0.5)
    levels = np.ravel([half, cl] if is_upper else [half, (1 - cl) / 2, (1 + cl) / 2])
    rows = np.arange(len(levels)) % len(cl)

    def is_below(rows: np.ndarray, signal: np.ndarray) -> np.ndarray:
        return posterior_cdf(data.taken(rows), signal, np.full(len(rows), exponent), FINE) < levels

    low, high = (x[rows] for x in span(data))
    found = boundary(is_below, data, rows, low, high + 30, bits=40).reshape(-1, len(cl))
    return np.insert(found, 1, 0.0, 0) if is_upper else found
