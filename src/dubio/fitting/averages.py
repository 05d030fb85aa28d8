"""The conventional averages: the weighted mean, and the Particle Data Group's procedure."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.errors import Status
from dubio.fitting.fit import over_fits
from dubio.model.checks import (
    checked_mask,
    is_positive,
    measurement_shape,
    require_errors,
    require_values,
)
from dubio.model.correlated import Correlated
from dubio.model.independent import MAX_MEASUREMENTS
from dubio.model.solution import solve_at
from dubio.model.status import (
    HasStatus,
    downgrade,
    measurement_status,
    nan_unless_converged,
    result_of,
)
from dubio.model.system import System, centre, system_of
from dubio.model.terms import error_unit
from dubio.numerics.batching import Kernel, on_cpu, over_batch, rows_within
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array, as_floats, namespace
from dubio.numerics.roots import implicit_root, solve

_UNROLLED = 16  # measurements; a sum of more is not worth compiling term by term


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class WeightedMean(HasStatus):
    mean: Array
    error: Array  # not scaled
    chi_squared: Array
    scale_factor: Array  # max(1, √(χ²/(N − 1))), Eq. (1)
    status: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class PDGAverage(HasStatus):
    mean: Array
    upper_error: Array  # already scaled
    lower_error: Array
    scale_factor: Array
    within_cut: Array  # how many measurements the scale factor rests on
    status: Array


def weighted_mean(values: Any, errors: Any, *, mask: Any = None) -> WeightedMean:
    """Return the inverse-variance mean of Eq. (8), with χ² and the plain scale factor of Eq. (1).

    >>> float(weighted_mean([1.0, 3.0], 1.0).chi_squared)
    2.0
    """
    return _over_rows(_weighted_mean, values, mask, errors=errors)


def pdg_average(
    values: Any, upper_errors: Any, lower_errors: Any = None, *, mask: Any = None
) -> PDGAverage:
    """Return the average of the Review of Particle Physics. Both errors are given as positive.

    A measurement's working error runs linearly from its lower to its upper error as the mean moves
    across its error bar. The scale factor uses only working errors up to 3√N times the mean's.
    """
    lower = {} if lower_errors is None else {"lower_errors": lower_errors}
    return _over_rows(_pdg_average, values, mask, upper_errors=upper_errors, **lower)


def least_squares(model: Correlated) -> WeightedMean:
    """Return the generalised least-squares fit at the quoted errors."""
    found = over_fits(_least_squares, system_of(model), model.batch_shape)
    if model.parameter_shape:
        return found
    return dataclasses.replace(found, mean=found.mean[..., 0], error=found.error[..., 0])


def _least_squares(system: System) -> WeightedMean:
    centred = centre(system)
    rows = centred.system.rows
    solution = solve_at(centred.system, -jnp.log(rows.variance_scale))
    variances = jnp.einsum(
        "pil,ijl,pjl->lp", centred.basis, solution.beta_covariance, centred.basis
    )
    scale = _scale_factor(solution.chi_squared, rows.mask.sum(0) - rows.design.shape[1])
    numbers = centred.to_mu(solution.beta).T, jnp.sqrt(variances), solution.chi_squared, scale
    return result_of(WeightedMean, centred.status, *numbers)


def _over_rows(kernel: Kernel, values: Any, mask: Any, **errors: Any) -> Any:
    values, mask = _floats("values", values), checked_mask(mask)
    errors = {name: _floats(name, numbers) for name, numbers in errors.items()}
    shape = measurement_shape(
        values, MAX_MEASUREMENTS, mask=mask.shape, **{n: x.shape for n, x in errors.items()}
    )
    # The rows of a batch get a status instead.
    if values.ndim == 1:
        require_values(values, mask)
    for name, numbers in errors.items():
        if numbers.ndim <= 1:
            require_errors(name, numbers, mask)
    rows = tuple(namespace(x).broadcast_to(x, shape) for x in (values, mask, *errors.values()))
    block = 3 * rows_within(2**11 if on_cpu() else 2**20, shape[-1])
    return over_batch(kernel, shape[:-1], rows, block=block, blocks_per_call=16)


def _floats(name: str, numbers: Any) -> Array:
    """No result keeps its input, so an array that is ready need not be copied."""
    is_ready = type(numbers) is np.ndarray and numbers.dtype == float
    return numbers if is_ready else as_floats(name, numbers)


def _standardised(values: Array, mask: Array, *errors: Array) -> tuple[Array, ...]:
    """Return the status, the unit, the mask, and then the values and errors in that unit.

    From here on the measurement is the first axis, so that the rows fill the vector lanes.
    """
    values, mask, *errors = computed_once([x.T for x in (values, mask, *errors)])
    smaller = jnp.minimum(errors[0], errors[-1])
    is_valid = jnp.isfinite(values) & is_positive(errors[0]) & is_positive(errors[-1])
    status = measurement_status(values.T, smaller.T, mask.T, is_valid.T)
    is_invalid = (status != Status.CONVERGED)[None]
    is_used = mask & ~is_invalid
    unit = error_unit(smaller.T, is_used.T)
    scaled = (jnp.where(is_used, x, unit[None]) / unit[None] for x in (values, *errors))
    return status, unit, mask | is_invalid, *scaled


def _sum(terms: Array, mask: Array) -> Array:
    terms = jnp.where(mask, terms, 0.0)
    is_short = len(terms) <= _UNROLLED and terms.shape[1] > 1
    return sum(terms) if is_short else terms.sum(0)


def _mean_and_error(values: Array, errors: Array, mask: Array) -> tuple[Array, Array]:
    weights = 1 / errors**2
    total = _sum(weights, mask)
    return _sum(weights * values, mask) / total, 1 / jnp.sqrt(total)


def _chi_squared_and_scale(values: Array, errors: Array, mask: Array, mean: Array) -> Any:
    chi_squared = _sum((values - mean[None]) ** 2 * (1 / errors**2), mask)
    return chi_squared, _scale_factor(chi_squared, _sum(1.0, mask) - 1)


def _scale_factor(chi_squared: Array, freedom: Array) -> Array:
    excess = jnp.where(freedom > 0, chi_squared / jnp.maximum(freedom, 1), 1.0)
    return jnp.sqrt(jnp.maximum(excess, 1.0))


def _finished(status: Array, *numbers: Array) -> tuple[Array, ...]:
    is_finite = functools.reduce(jnp.logical_and, map(jnp.isfinite, numbers))
    status = downgrade(status, is_finite, Status.NOT_FINITE)
    return *(nan_unless_converged(status, x) for x in numbers), status


def _weighted_mean(values: Array, mask: Array, errors: Array) -> WeightedMean:
    status, unit, mask, values, errors = _standardised(values, mask, errors)
    mean, error = _mean_and_error(values, errors, mask)
    chi_squared, scale = _chi_squared_and_scale(values, errors, mask, mean)
    return WeightedMean(*_finished(status, mean * unit, error * unit, chi_squared, scale))


def upper_fraction(deviation: Array, upper: Array, lower: Array) -> Array:
    """Return how far a point that deviates so from a value lies along its error bar."""
    return ((deviation + lower) / (upper + lower)).clip(0.0, 1.0)


def _working_errors(mean: Array, values: Array, upper: Array, lower: Array) -> Array:
    return lower + upper_fraction(mean[None] - values, upper, lower) * (upper - lower)


def _imbalance(mean: Array, data: tuple[Array, ...]) -> Array:
    values, upper, lower, mask = data
    working = _working_errors(mean, values, upper, lower)
    shift, error = _mean_and_error(mean[None] - values, working, mask)
    return shift / error


def _consistent_mean(values: Array, upper: Array, lower: Array, mask: Array) -> Array:
    """Return the mean that is the weighted mean with its own working errors."""
    data = (values, upper, lower, mask)
    values, upper, lower, _ = fixed = lax.stop_gradient(data)
    root = solve(
        lambda mean: _imbalance(mean, fixed),
        jnp.min(values, 0, where=mask, initial=jnp.inf),
        jnp.max(values, 0, where=mask, initial=-jnp.inf),
        _mean_and_error(values, (upper + lower) / 2, mask)[0],
    )
    return implicit_root(_imbalance, root, data)


def _pdg_average(values: Array, mask: Array, *errors: Array) -> PDGAverage:
    """The errors are the upper and the lower ones, or one array for both."""
    status, unit, mask, values, *sides = _standardised(values, mask, *errors)
    upper, lower = sides[0], sides[-1]
    if upper is lower:
        mean, working = _mean_and_error(values, upper, mask)[0], upper
    else:
        mean = _consistent_mean(values, upper, lower, mask)
        working = _working_errors(mean, values, upper, lower)
    cut = 3 * jnp.sqrt(_sum(1.0, mask)) * _mean_and_error(values, working, mask)[1]
    # Rounded inputs can lie exactly on the cut. The PDG keeps those, so rounding must not decide.
    is_kept = mask & (working <= cut[None] * (1 + 64 * float(jnp.finfo(cut.dtype).eps)))
    _, scale = _chi_squared_and_scale(values, working, is_kept, mean)
    scaled = (scale * unit * _mean_and_error(values, side, mask)[1] for side in (upper, lower))
    return PDGAverage(*_finished(status, mean * unit, *scaled, scale, _sum(1.0, is_kept)))
