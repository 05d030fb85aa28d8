"""The frequentist tests of a signal, which the intervals invert and their coverage counts."""

import numpy as np
from scipy import special

from dubio.counting.belts import ends_of
from dubio.counting.model import Data
from dubio.counting.profile import profiled
from dubio.counting.search import LEAST_LIMIT
from dubio.counting.toys import Test, p_values
from dubio.inference.neyman import Bounds
from dubio.numerics.precision import Array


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


def passes_toys(data: Data, signal: Array, exact: Array, test: Test) -> np.ndarray:
    """Accept a signal within the `exact` ends (2, rows), or else one that toys do not reject."""
    is_inside = (exact[0] <= signal) & (signal <= exact[1])
    rows = np.flatnonzero(~is_inside & data.errors.any(1))
    if len(rows):
        tested = np.maximum(signal[rows], LEAST_LIMIT * test.is_upper)
        is_inside[rows] = p_values(data.taken(rows), tested, test.taken(rows)) > test.tail[rows]
    return is_inside
