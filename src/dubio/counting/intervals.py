"""Intervals and upper limits for a cross section, by each method."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from dubio.counting.belts import ends_of
from dubio.counting.inputs import checked, checked_level
from dubio.counting.marginal import FINE, PRIORS, posterior_cdf
from dubio.counting.model import Data, Experiment
from dubio.counting.profile import profiled
from dubio.counting.toys import Test, p_values
from dubio.errors import InputError
from dubio.inference.neyman import Bounds
from dubio.model.checks import require_choice
from dubio.numerics.precision import Array
from dubio.toys.variates import key_words

METHODS = ("toys", "profile", *PRIORS)
MAX_TOY_LEVEL = 0.9999
LEAST_LIMIT = 1e-3  # events; all deficits tie at no signal, so one-sided tests start above it
_KNOTS = 96  # on each side of the best fit
_UNIT = 0.5  # events; knots are evenly spaced within this of the best fit, and geometric beyond
_ENDLESS = 1e7  # a signal so many times the data's scale stands for an infinite one

# Takes the indices of rows and a signal for each, and tells whether they accept it.
Accepts = Callable[[np.ndarray, np.ndarray], np.ndarray]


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

        lower, upper = _hull(accepts, data, upper_limit, bits=44)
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


def best_signal(data: Data) -> np.ndarray:
    return np.maximum(data.observed - data.values[:, 0], 0.0)


def passes_wilks(data: Data, signal: Array, cl: Array, is_upper: bool) -> np.ndarray:
    roots = profiled(data, signal).roots
    return roots <= special.ndtri(cl) if is_upper else np.abs(roots) <= special.ndtri((1 + cl) / 2)


def exact_ends(data: Data, cl: Array, is_upper: bool) -> Bounds:
    """Return Neyman's interval for the signal, as if the measured values were the true ones."""
    values = np.maximum(data.values, 0.0)
    ordering = "upper" if is_upper else "feldman-cousins"
    ends = ends_of(data.observed, values[:, 0], cl, ordering=ordering)
    exposure = values[:, 1] * values[:, 2]
    return Bounds(*(np.asarray(x) / np.where(exposure > 0, exposure, np.nan) for x in ends))


def _adjusted(data: Data, cl: Array, is_upper: bool, words: Array) -> tuple[np.ndarray, ...]:
    """Return the hull of the toys' interval and the exact one, and its Monte Carlo error."""
    ends, errors = np.array(exact_ends(data, cl, is_upper)), np.zeros(len(cl))
    is_uncertain = data.errors.any(1)
    if not is_uncertain.any():
        return *ends, errors
    data, tail, exact = data.taken(is_uncertain), 1 - cl[is_uncertain], ends[:, is_uncertain]
    most = np.maximum(1e5, 1e3 / tail)

    def p_value(rows: np.ndarray, signal: np.ndarray) -> np.ndarray:
        test = Test(tail[rows], most[rows], np.tile(words, (len(rows), 1)), is_upper)
        return p_values(data.taken(rows), signal, test)

    def accepts(rows: np.ndarray, signal: np.ndarray) -> np.ndarray:
        is_inside = (exact[0, rows] <= signal) & (signal <= exact[1, rows])
        if not is_inside.all():
            rows, signal = rows[~is_inside], signal[~is_inside]
            is_inside[~is_inside] = p_value(rows, signal) > tail[rows]
        return is_inside

    found = _hull(accepts, data, is_upper, bits=10)
    found = np.array([np.fmin(found[0], exact[0]), np.fmax(found[1], exact[1])])
    ends[:, is_uncertain] = found
    sides, rows = np.nonzero((found != exact) & (found > 0) & np.isfinite(found))
    if len(rows):
        places = found[sides, rows]
        step = 0.1 * np.minimum(np.abs(places - best_signal(data)[rows]) + _UNIT, 5 * places)
        nearby = p_value(np.tile(rows, 2), np.append(places - step, places + step)).reshape(2, -1)
        noise = np.sqrt(tail * (1 - tail) / most)[rows]
        slopes = np.maximum(np.abs(nearby[1] - nearby[0]), noise / 5) / (2 * step)
        np.maximum.at(errors, np.flatnonzero(is_uncertain)[rows], noise / slopes)
    return *ends, errors


def _span(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates of no signal and of an infinite one."""
    scale = data.observed + data.errors[:, 0] + 1
    return -np.arcsinh(best_signal(data) / _UNIT), np.arcsinh(_ENDLESS * scale / _UNIT)


def _signal_at(data: Data, rows: np.ndarray, coordinate: np.ndarray) -> np.ndarray:
    signal = best_signal(data)[rows] + _UNIT * np.sinh(coordinate)
    return np.where(coordinate <= _span(data)[0][rows], 0.0, np.maximum(signal, 0.0))


def _boundary(
    accepts: Accepts, data: Data, rows: np.ndarray, inside: Array, outside: Array, bits: int
) -> np.ndarray:
    """Return the signal at which acceptance ends, between two coordinates."""
    for _ in range(bits if len(rows) else 0):
        middle = (inside + outside) / 2
        is_inside = accepts(rows, _signal_at(data, rows, middle))
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
    return _signal_at(data, rows, (inside + outside) / 2)


def _hull(accepts: Accepts, data: Data, is_upper: bool, bits: int) -> np.ndarray:
    """Return the least and the greatest accepted signal (2, rows), from a scan and bisection."""
    low, high = _span(data)
    steps = np.linspace(0, 1, _KNOTS)
    knots = np.hstack([low[:, None] * steps[::-1], high[:, None] * steps[1:]])
    if is_upper:
        knots = np.maximum(knots, np.arcsinh((LEAST_LIMIT - best_signal(data)) / _UNIT)[:, None])
    is_new = np.diff(knots, prepend=-np.inf) > 0
    rows, is_accepted = np.nonzero(is_new)[0], np.zeros(knots.shape, bool)
    is_accepted[is_new] = accepts(rows, _signal_at(data, rows, knots[is_new]))
    is_accepted = np.take_along_axis(
        is_accepted, np.maximum.accumulate(is_new * np.arange(knots.shape[1]), 1), 1
    )
    final = knots.shape[1] - 1
    outermost = np.array([is_accepted.argmax(1), final - is_accepted[:, ::-1].argmax(1)])
    ends = np.where(is_accepted.any(1), np.array([[0.0], [np.inf]]), np.nan)
    sides, rows = np.nonzero((outermost != [[0], [final]]) & is_accepted.any(1))
    index = outermost[sides, rows]
    brackets = knots[rows, index], knots[rows, index + 2 * sides - 1]
    ends[sides, rows] = _boundary(accepts, data, rows, *brackets, bits)
    return ends


def _credible(data: Data, cl: Array, exponent: float, is_upper: bool) -> np.ndarray:
    """Return the posterior's median and the interval's two ends."""
    half = np.full(len(cl), 0.5)
    levels = np.ravel([half, cl] if is_upper else [half, (1 - cl) / 2, (1 + cl) / 2])
    rows = np.arange(len(levels)) % len(cl)

    def is_below(rows: np.ndarray, signal: np.ndarray) -> np.ndarray:
        return posterior_cdf(data.taken(rows), signal, np.full(len(rows), exponent), FINE) < levels

    low, high = (x[rows] for x in _span(data))
    found = _boundary(is_below, data, rows, low, high + 30, bits=40).reshape(-1, len(cl))
    return np.insert(found, 1, 0.0, 0) if is_upper else found
