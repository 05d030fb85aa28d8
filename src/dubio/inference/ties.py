"""A second maximum that is as high as the best fit, as two equal errors far apart give."""

import numpy as np

from dubio.fitting.fit import log_likelihood
from dubio.model.independent import Model
from dubio.numerics.precision import Array

_SYMMETRIC = 1e-2  # of the least error; float64 may round a value by a thousandth of that
_DISTINCT = 0.05  # of the least error
_AS_HIGH = 1e-6  # in q


@np.errstate(all="ignore")  # failed rows
def tied_fit(model: Model, best: Array) -> np.ndarray:
    """Return that maximum for each row of a concrete model of one parameter, or else NaN.

    It is the best fit's mirror image. Only symmetric measurements have one, so others compile
    nothing here.
    """
    mask, values, errors = np.broadcast_arrays(model.mask, model.values, model.total_errors)
    values, errors = np.where(mask, values, np.nan), np.where(mask, errors, np.nan)
    ends, least = (
        np.fmin.reduce(values, -1) + np.fmax.reduce(values, -1),
        np.fmin.reduce(errors, -1),
    )
    rising, falling = (
        np.take_along_axis(np.stack([x, errors]), np.lexsort((errors, x))[None], -1)
        for x in (values, ends[..., None] - values)
    )
    other, misses = ends - best, np.fmax.reduce(np.abs(rising - falling), (0, -1))
    is_tied = (misses <= _SYMMETRIC * least) & (np.abs(other - best) > _DISTINCT * least)
    if is_tied.any():
        heights = [np.asarray(log_likelihood(model, mu)) for mu in (best, other)]
        is_tied &= 2 * (heights[0] - heights[1]) < _AS_HIGH
    return np.where(is_tied, other, np.nan)
