"""The ends of the signals that a test accepts, by a scan and bisection, for flat rows of data."""

from collections.abc import Callable

import numpy as np

from dubio.counting.model import Data
from dubio.numerics.precision import Array

LEAST_LIMIT = 1e-3  # events; all deficits tie at no signal, so one-sided tests start above it
_KNOTS = 96  # on each side of the best fit
UNIT = 0.5  # events; knots are evenly spaced within this of the best fit, and geometric beyond
_ENDLESS = 1e7  # a signal so many times the data's scale stands for an infinite one

# Takes the indices of rows and a signal for each, and tells whether they accept it.
Accepts = Callable[[np.ndarray, np.ndarray], np.ndarray]


def best_signal(data: Data) -> np.ndarray:
    return np.maximum(data.observed - data.values[:, 0], 0.0)


def span(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates of no signal and of an infinite one."""
    scale = data.observed + data.errors[:, 0] + 1
    return -np.arcsinh(best_signal(data) / UNIT), np.arcsinh(_ENDLESS * scale / UNIT)


def _signal_at(data: Data, rows: np.ndarray, coordinate: np.ndarray) -> np.ndarray:
    signal = best_signal(data)[rows] + UNIT * np.sinh(coordinate)
    return np.where(coordinate <= span(data)[0][rows], 0.0, np.maximum(signal, 0.0))


def boundary(
    accepts: Accepts, data: Data, rows: np.ndarray, inside: Array, outside: Array, bits: int
) -> np.ndarray:
    """Return the signal at which acceptance ends, between two coordinates."""
    for _ in range(bits if len(rows) else 0):
        middle = (inside + outside) / 2
        is_inside = accepts(rows, _signal_at(data, rows, middle))
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
    return _signal_at(data, rows, (inside + outside) / 2)


def hull(accepts: Accepts, data: Data, is_upper: bool, bits: int) -> np.ndarray:
    """Return the least and the greatest accepted signal (2, rows), from a scan and bisection."""
    low, high = span(data)
    steps = np.linspace(0, 1, _KNOTS)
    knots = np.hstack([low[:, None] * steps[::-1], high[:, None] * steps[1:]])
    if is_upper:
        knots = np.maximum(knots, np.arcsinh((LEAST_LIMIT - best_signal(data)) / UNIT)[:, None])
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
    ends[sides, rows] = boundary(accepts, data, rows, *brackets, bits)
    return ends
