"""The maximum-likelihood fit, the likelihood and its ratio, for every kind of model."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dubio.errors import Status
from dubio.fitting.minima import MANY, global_minimum
from dubio.fitting.scales import PRECISE, THOROUGH, Effort, best_solution, search
from dubio.fitting.search import polish
from dubio.model.correlated import Correlated
from dubio.model.datasets import data_of
from dubio.model.dispatch import extensible
from dubio.model.independent import Independent, Model, with_arguments, with_mu
from dubio.model.likelihood import Profile, deviance, log_normalisation
from dubio.model.solution import Solution, log_constant
from dubio.model.status import HasStatus, downgrade, nan_unless_converged, result_of
from dubio.model.system import (
    System,
    centre,
    held_at,
    lane_count,
    over_systems,
    system_of,
)
from dubio.model.terms import Standardised, standardise
from dubio.numerics.batching import Kernel, each_row, on_cpu, over_batch, rows_within
from dubio.numerics.derivatives import floored
from dubio.numerics.precision import Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Fit(HasStatus):
    mu: Array  # with a last axis of parameters, if the model has a design matrix
    deviance: Array  # the least Q, which is χ² at ε = 0
    status: Array  # a Status code for each fit


@extensible
def fit(model: Model) -> Fit:
    """Return the global maximum of the likelihood, for each row of the batch.

    >>> import dubio
    >>> model = dubio.independent([1, 3, 2.5], 1, dubio.ErrorOnError.from_epsilon(0.3))
    >>> round(float(fit(model).mu), 4)
    2.2279
    """
    return fit_with(model, PRECISE)


def fit_with(model: Model, effort: Effort) -> Fit:
    """Do as `fit`, with this effort for a batch of correlated models."""
    (model,) = with_arguments(model)
    if isinstance(model, Correlated):
        found = over_fits(_fit_system, system_of(model), model.batch_shape, effort=effort)
        return (
            found if model.parameter_shape else dataclasses.replace(found, mu=found.mu[..., 0][()])
        )
    if model.size > MANY:
        block = rows_within(2**11 if on_cpu() else 2**20, model.size)
        return over_batch(_fit_each, model.batch_shape, (model,), block=block)
    block = 3 * rows_within(2**10 if on_cpu() else 2**21, model.size)
    return over_batch(_fit, model.batch_shape, (model,), block=block, blocks_per_call=8)


@extensible
def log_likelihood(model: Model, mu: Any) -> Array:
    """Return ln L(mu), Cowan's profile. For whole errors it is the logarithm of Eq. (30).

    `mu` broadcasts against the batch axes. An invalid row gives NaN.
    """
    rows, mu, _ = with_mu(model, mu)
    if isinstance(model, Correlated):
        return over_fits(_system_log_likelihood, system_of(rows), rows.batch_shape, (mu,))
    return over_points(_log_likelihood, model, mu[..., 0])


@extensible
def likelihood_ratio(model: Model, mu: Any, *, parameters: Any = None) -> Array:
    """Return q(mu) = 2 ln[L(best fit) / L(mu)] ≥ 0. `mu` broadcasts against the batch axes.

    With a design matrix, `parameters` are the indices that `mu` holds. The others are profiled.
    """
    best = fit(model)
    rows, mu, tested = with_mu(model, mu, parameters)
    if isinstance(model, Correlated):
        system, least = data_of(rows, tested)[0], with_arguments(rows, q=best.deviance)[1]
        return over_fits(_system_ratio, system, rows.batch_shape, (mu, least))
    return over_points(_ratio, model, mu[..., 0], with_arguments(rows, best=best.mu)[1])


def over_points(kernel: Kernel, model: Independent, *points: Array) -> Array:
    """The model broadcasts against the points. A single dataset is prepared once for them all."""
    block, batch = rows_within(2**13 if on_cpu() else 2**22, model.size), np.shape(points[0])
    if batch and not model.batch_shape:
        own = _sharing(kernel)
        return over_batch(own, batch, points, block=4 * block, blocks_per_call=4, shared=model)
    rows = model if batch == model.batch_shape else model.broadcast_to(batch)
    return over_batch(kernel, batch, (rows, *points), block=block, blocks_per_call=4)


@functools.cache
def _sharing(kernel: Kernel) -> Kernel:
    return lambda *points, shared: kernel(shared, *points)


def over_fits(
    kernel: Kernel, system: System, batch: tuple[int, ...], arguments: Any = (), **options: Any
) -> Any:
    """Run a kernel on blocks of rows that are large enough to keep the search's lanes busy."""
    lanes = lane_count(system.rows.mask.shape[-1], system.rows.rank.shape[-1])
    return over_systems(kernel, system, batch, arguments, block=3 * lanes, **options)


def best_fit(standard: Standardised, start: Array) -> Fit:
    """Return the fit, in the standard units, from a start at the global minimum."""
    terms = standard.terms
    mu, is_settled = polish(terms, start, final_step=True)
    status = downgrade(standard.status, jnp.isfinite(mu), Status.NOT_FINITE)
    return Fit(mu, deviance(terms, mu), downgrade(status, is_settled, Status.STEP_LIMIT))


def fit_system(system: System, status: Array, effort: Effort = PRECISE) -> tuple[Solution, Array]:
    """Return the best solution of a centred system. A single dataset can afford every start."""
    effort = THOROUGH if system.rows.values.shape[-1] == 1 else effort
    return best_solution(system, search(system, effort), status)


def _fit(model: Independent) -> Fit:
    standard = standardise(model)
    best = best_fit(standard, global_minimum(standard.terms))
    return result_of(Fit, best.status, best.mu * standard.unit, best.deviance)


_fit_each = each_row(_fit)


def _log_likelihood(model: Independent, mu: Array) -> Array:
    standard = standardise(model)
    logarithm = log_normalisation(standard) - deviance(standard.terms, mu / standard.unit) / 2
    return nan_unless_converged(standard.status, logarithm)


def _ratio(model: Independent, mu: Array, best: Array) -> Array:
    standard = standardise(model)
    is_usable = ~jnp.isnan(best + mu)  # NaN would reach the derivatives of the other rows
    best, mu = (jnp.where(is_usable, x, 0.0) / standard.unit for x in (best, mu))
    return jnp.where(is_usable, floored(Profile(standard.terms, best).at(mu)), jnp.nan)


def _fit_system(system: System, effort: Effort) -> Fit:
    centred = centre(system)
    solution, status = fit_system(centred.system, centred.status, effort)
    numbers = centred.to_mu(solution.beta).T, floored(solution.deviance)
    return result_of(Fit, status, *numbers)


def _held_deviance(system: System, mu: Array) -> tuple[Array, System]:
    centred = centre(system)
    solution, status = fit_system(held_at(centred.system, centred.to_beta(mu.T)), centred.status)
    return nan_unless_converged(status, solution.deviance), centred.system


def _system_log_likelihood(system: System, mu: Array) -> Array:
    held, system = _held_deviance(system, mu)
    return log_constant(system) - held / 2


def _system_ratio(system: System, mu: Array, least: Array) -> Array:
    return floored(_held_deviance(system, mu)[0] - least)
