"""A second maximum that is as high as the best fit, as two equal errors far apart give."""

import dataclasses

import numpy as np

from dubio.fitting.fit import fit, likelihood_ratio
from dubio.model.independent import Independent, Model
from dubio.numerics.precision import Array

_SYMMETRIC = 1e-2  # of the least error; float64 may round a value by a thousandth of that
_DISTINCT = 0.05  # of the least error
_TILT = 1e-8  # of the errors; maxima that it reorders are equally high
_AS_HIGH = 1e-6  # in q


@np.errstate(all="ignore")  # failed rows, and lone measurements
def tied_fit(model: Model, best: Array) -> np.ndarray:
    """Return that maximum for each row of a concrete model of one parameter, or else NaN.

    It takes values and doubted errors that are their own mirror image, so others compile nothing.
    """
    doubted = model.errors if isinstance(model, Independent) else model.total_errors
    values, doubted, totals = (
        np.where(model.mask, x, np.nan)
        for x in np.broadcast_arrays(model.values, doubted, model.total_errors)
    )
    ends, least = (
        np.fmin.reduce(values, -1) + np.fmax.reduce(values, -1),
        np.fmin.reduce(totals, -1),
    )
    rising, falling = (
        np.take_along_axis(np.stack([x, doubted]), np.lexsort((doubted, x))[None], -1)
        for x in (values, ends[..., None] - values)
    )
    is_possible = np.fmax.reduce(np.abs(rising - falling), (0, -1)) <= _SYMMETRIC * least
    other = np.where(
        is_possible & (np.abs(ends - 2 * best) > _DISTINCT * least), ends - best, np.nan
    )
    if np.isnan(other).all():
        return other
    if isinstance(model, Independent):  # unequal known errors move a tie off the mirror image
        other = _tilted_fit(model, np.asarray(best))
        return np.where(np.abs(other - best) > _DISTINCT * least, other, np.nan)
    return np.where(np.asarray(likelihood_ratio(model, other)) < _AS_HIGH, other, np.nan)


def _tilted_fit(model: Independent, best: np.ndarray) -> np.ndarray:
    """Return the best fit once the errors far from the `best` have shrunk a little."""
    distances = np.abs(model.values - best[..., None])
    factors = 1 - _TILT * np.nan_to_num(distances / distances.max(-1, keepdims=True))
    return np.asarray(fit(dataclasses.replace(model, errors=model.errors * factors)).mu)
