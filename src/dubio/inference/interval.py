"""Confidence intervals: all μ whose likelihood ratio is below a threshold."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.errors import InputError, Status
from dubio.model.status import HasStatus
from dubio.fitting.landmarks import survey
from dubio.inference.calibration import calibrate
from dubio.inference.crossings import crossings, reach_to, turning_points
from dubio.inference.thresholds import bartlett_factor, wilks_threshold
from dubio.model.checks import require, require_choice, require_probability
from dubio.model.independent import Independent
from dubio.model.status import downgrade
from dubio.model.status import nan_unless_converged
from dubio.model.independent import with_arguments
from dubio.model.likelihood import Profile
from dubio.model.terms import Standardised, standardise
from dubio.numerics.batching import each_row, on_cpu, over_batch, rows_within
from dubio.numerics.precision import Array, as_floats, namespace
from dubio.numerics.roots import implicit_root
from dubio.toys.ensembles import drawable, require_drawable
from dubio.toys.variates import key_words

METHODS = ("toys", "bartlett", "wilks")
MAX_CALIBRATED_SIZE = 500
CALIBRATED_LEVELS = (0.1, 0.99995)  # to just beyond four standard deviations
LEVELS_REMEDY = "toys calibrate levels from {} to {}".format(*CALIBRATED_LEVELS)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Interval(HasStatus):
    mu: Array  # the best fit
    lower: Array  # with `upper`, the hull of the pieces
    upper: Array
    pieces: Array  # (..., N, 2), ascending, padded with NaN
    monte_carlo_error: Array  # a bound on the standard error of any end; zero without toys
    status: Array


def interval(
    model: Independent,
    cl: Any = 0.6827,
    method: str = "toys",
    *,
    key: Any = 0,
    precision: Any = 0.01,
    double_bootstrap: bool = True,
) -> Interval:
    """Return the confidence interval at the level `cl`, for each row of the batch.

    "toys" calibrates the threshold on q at each μ, in Cowan's ensemble, until the Monte Carlo error
    of every end is below `precision` times the half-width. "wilks" takes it from χ², and "bartlett"
    corrects that to order ε²; both are far cheaper, and under-cover as ε grows.

    >>> import dubio
    >>> model = dubio.independent([1, 3, 2.5], 1, dubio.ErrorOnError.from_epsilon(0.3))
    >>> round(float(interval(model, method="wilks").lower), 3)
    1.585
    """
    require_choice("method", method, METHODS)
    cl, precision = as_floats("cl", cl), as_floats("precision", precision)
    require_probability("cl", cl)
    if method != "toys":
        return analytic_interval(model, cl, is_corrected=method == "bartlett")

    require_calibratable(model, cl)
    require("precision", precision, _is_precision(precision), "give a fraction from 0.001 to 0.2")
    return calibrated_interval(model, cl, key_words(key), precision, 2 if double_bootstrap else 1)


def analytic_interval(model: Independent, cl: Any, is_corrected: Any) -> Interval:
    """Return Bartlett's interval in the rows where `is_corrected`, and Wilks's in the others."""
    rows = with_arguments(model, cl=cl, is_corrected=is_corrected)
    block = rows_within(2**13 if on_cpu() else 2**22, model.size * max(model.size, 8))
    return over_batch(_analytic, rows[0].batch_shape, rows, block=block)


def calibrated_interval(
    model: Independent, cl: Any, words: Array, precision: Any, levels: int
) -> Interval:
    """Return the interval calibrated by toys, where each row may have seed words of its own."""
    model, cl, precision = with_arguments(model, cl=cl, precision=precision)
    rows = (model, cl, precision, namespace(words).broadcast_to(words, (*cl.shape, 2)))
    return over_batch(_calibrated, cl.shape, rows, block=1, levels=levels)


def require_calibratable(model: Independent, cl: Array) -> None:
    require_drawable(model)
    require("cl", cl, is_calibratable(cl), LEVELS_REMEDY)
    if model.size > MAX_CALIBRATED_SIZE:
        raise InputError(
            f"there are {model.size} measurements; toys calibrate {MAX_CALIBRATED_SIZE} at most"
        )


def is_calibratable(cl: Array) -> Array:
    return (cl >= CALIBRATED_LEVELS[0]) & (cl <= CALIBRATED_LEVELS[1])


def _is_precision(precision: Array) -> Array:
    return (precision >= 0.001) & (precision <= 0.2)


def _with_settings_checked(standard: Standardised, are_valid: Array) -> Standardised:
    return standard._replace(status=downgrade(standard.status, are_valid, Status.INVALID_INPUT))


@each_row
def _analytic(model: Independent, cl: Array, is_corrected: Array) -> Interval:
    is_level = (cl > 0) & (cl < 1)
    standard = _with_settings_checked(standardise(model), is_level)
    best, landmarks = survey(standard)
    threshold = wilks_threshold(jnp.where(is_level, cl, 0.5))
    threshold *= jnp.where(is_corrected, bartlett_factor(standard.terms, best.mu), 1.0)
    problem = Profile(standard.terms, best.mu), threshold
    profile, level = fixed = lax.stop_gradient(problem)
    points = turning_points(profile, landmarks, reach_to(profile, landmarks, level))
    ends, count = crossings(lambda mu: _surplus(mu, fixed), points, model.size)
    ends = implicit_root(_surplus, ends, problem)
    return _assembled(standard.unit, best.mu, ends, count, jnp.zeros_like(cl), best.status)


def _surplus(mu: Array, problem: tuple[Profile, Array]) -> Array:
    return problem[0].at(mu) / problem[1] - 1


@jax.custom_jvp
def _not_differentiable(arguments: Any) -> Any:
    return arguments


@_not_differentiable.defjvp
def _refuse_derivative(primals: Any, tangents: Any) -> Any:
    raise InputError('an interval calibrated by toys has no derivative; use method="bartlett"')


@each_row
def _calibrated(
    model: Independent, cl: Array, precision: Array, words: Array, levels: int
) -> Interval:
    model, cl = _not_differentiable((model, cl))
    model = _in_order(model)
    are_valid = is_calibratable(cl) & _is_precision(precision)
    standard = drawable(_with_settings_checked(standardise(model), are_valid))
    best, landmarks = survey(standard)
    is_usable = best.status == Status.CONVERGED  # otherwise, spend as few toys as can be
    cl, precision = jnp.where(is_usable, cl, 0.5), jnp.where(is_usable, precision, 1.0)
    profile = Profile(standard.terms, best.mu)
    found = calibrate(standard.model, profile, landmarks, cl, words, precision, levels)
    ends, count = crossings(
        lambda mu: profile.at(mu) - jnp.interp(mu, found.knots, found.thresholds),
        found.points,
        model.size,
    )
    result = _assembled(standard.unit, best.mu, ends, count, found.error, best.status)
    return dataclasses.replace(
        result, status=downgrade(result.status, found.is_precise, Status.IMPRECISE)
    )


def _in_order(model: Independent) -> Independent:
    """Sort the measurements, so that the variates they get do not depend on their order."""
    keys = (*jax.tree.leaves(model.eoe), model.errors, model.values, ~model.mask)
    order = jnp.lexsort(jnp.broadcast_arrays(*keys))
    return jax.tree.map(lambda x: x[order] if len(x) > 1 else x, model)


def _assembled(
    unit: Array, best: Array, ends: Array, count: Array, error: Array, status: Array
) -> Interval:
    ends = ends * unit
    status = downgrade(status, jnp.isfinite(ends).all(), Status.NOT_FINITE)
    pieces = jnp.where(np.arange(len(ends)) < count, ends, jnp.nan).reshape(-1, 2)
    found = Interval(best * unit, ends[0], ends[-1], pieces, error * unit, status)
    masked = jax.tree.map(lambda x: nan_unless_converged(status, x), found)
    return dataclasses.replace(masked, status=status)
