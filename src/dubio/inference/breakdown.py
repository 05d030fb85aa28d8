"""What each measurement and each source contributes to the best fit."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.fitting.fit import fit, fit_system, over_fits, over_points
from dubio.model.correlated import Correlated
from dubio.model.independent import Independent, Model, predicted, with_arguments
from dubio.model.likelihood import bias, weight
from dubio.model.sources import aligned, joined, product, stacked
from dubio.model.status import HasStatus, result_of
from dubio.model.system import System, centre, system_of
from dubio.model.terms import standardise
from dubio.numerics.precision import Array, evaluate


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Breakdown(HasStatus):
    """With a design matrix, all but the pulls and the inflation have an axis for the parameter."""

    mu: Array
    weights: Array  # (..., N): μ = Σ weight × value
    pulls: Array  # (..., N): the residual over the quoted total error
    impacts: dict[str, Array]  # by source; negative for a negative share of the variance
    error: Array  # the impacts in quadrature; it ignores the doubt in the scales, so is no interval
    error_inflation: dict[str, Array]  # the fitted error over the quoted one, by doubted source
    status: Array


def breakdown(model: Model) -> Breakdown:
    """Return the weights, pulls, impacts and inflations, with every error at its fitted size.

    The known covariance's impact has the name "known". An inflation has a last axis of N where the
    source has a scale for each measurement.

    >>> import dubio
    >>> model = dubio.independent([1, 3], [1, 2], dubio.ErrorOnError.from_epsilon(0))
    >>> breakdown(model).weights.tolist()
    [0.8, 0.2]
    """
    (model,) = with_arguments(model)
    return by_source(model, stacked_breakdown(model))


def stacked_breakdown(model: Model) -> Breakdown:
    """Return a breakdown whose impacts and inflations are each one array, along its last axis."""
    if isinstance(model, Correlated):
        found = over_fits(_solve_system, system_of(model), model.batch_shape)
        return evaluate(_of_sources, model, *found)
    best = fit(model)
    return over_points(_of_independent, model, best.mu, best.status)


def by_source(model: Model, found: Any) -> Breakdown:
    """Name the stacked parts. Outside a compiled program, that costs nothing."""
    if isinstance(model, Independent):
        names = ["error"] if model.stat is None else ["stat", "syst"]
        inflation = {names[-1]: found.error_inflation}
    else:
        names = ["known"] * (model.known_covariance is not None)
        names += [x.name for x in sorted(model.sources, key=lambda x: x.per_measurement)]
        inflation = model.named_by_source(found.error_inflation)
    impacts = {name: found.impacts[..., index][()] for index, name in enumerate(names)}
    return dataclasses.replace(found, impacts=impacts, error_inflation=inflation)


def _of_independent(model: Independent, mu: Array, status: Array) -> Breakdown:
    standard = standardise(model)
    terms, is_doubted = standard.terms, model.mask & (model.errors > 0)
    own = weight(terms, bias(terms, terms.values - (mu / standard.unit)[None])).T
    doubted = jnp.where(is_doubted, 1 / jnp.where(is_doubted, own, 1.0), 0.0)
    stat = standard.model.stat
    variances = jnp.stack([doubted] if stat is None else [stat**2, doubted], -1)
    weights = jnp.where(model.mask, 1 / variances.sum(-1), 0.0)
    weights /= weights.sum(-1, keepdims=True)
    shares = (weights[..., None] ** 2 * variances).sum(-2)
    inflation = jnp.sqrt(doubted) / jnp.where(is_doubted, standard.model.errors, jnp.nan)
    return _assembled(model, mu, weights, shares, standard.unit, inflation, status)


def _solve_system(system: System) -> tuple[Array, ...]:
    centred = centre(system)
    solution, status = fit_system(centred.system, centred.status)
    weights = jnp.einsum("pql,nql->lpn", centred.basis, solution.estimator)
    factors = solution.scales * centred.system.rows.variance_scale
    return centred.to_mu(solution.beta).T, weights, factors.T, status


@jax.jit
def _of_sources(
    model: Correlated, mu: Array, weights: Array, factors: Array, status: Array
) -> Breakdown:
    weights = jnp.where(*jnp.broadcast_arrays(model.mask[..., None, :], weights, 0.0))

    def shares_of(matrices: Array) -> Array:
        """Return wᵀUw for each of the matrices (..., S, N, N), as (..., P, S)."""
        matrices = lax.broadcast_to_rank(matrices, weights.ndim + 1)
        return jnp.einsum("...pi,...sij,...pj->...ps", weights, matrices, weights)

    fitted = model.split_by_source(factors)
    shared = [source for source in model.sources if not source.per_measurement]
    quoted = joined([source.quoted_scale for source in shared], -1, (0,))
    scales = product(quoted, joined([fitted.get(x.name, np.ones(1)) for x in shared], -1, (0,)))
    shares = [product(shares_of(stacked(shared, model.size)), scales[..., None, :])]
    if model.known_covariance is not None:
        shares.insert(0, shares_of(model.known_covariance[..., None, :, :]))
    for source in (source for source in model.sources if source.per_measurement):
        variances = product(
            source.unit_covariance, source.quoted_scale, fitted.get(source.name, 1.0)
        )
        shares.append(product(weights**2, variances[..., None, :]).sum(-1, keepdims=True))
    parts = jnp.concatenate(shares, -1)
    if not model.parameter_shape:
        mu, weights, parts = mu[..., 0], weights[..., 0, :], parts[..., 0, :]
    ranks = joined([source.rank for source in model.doubted], -1, (0,))
    inflation = jnp.sqrt(product(factors, jnp.where(ranks > 0, 1.0, jnp.nan)))
    return _assembled(model, mu, weights, parts, jnp.ones_like(mu), inflation, status)


def _assembled(
    model: Model,
    mu: Array,
    weights: Array,
    shares: Array,
    unit: Array,
    inflation: Array,
    status: Array,
) -> Breakdown:
    pulls = product(model.values - predicted(model, mu), 1 / model.total_errors)
    pulls = jnp.where(*aligned(model.mask, pulls, jnp.nan))
    impacts = unit[..., None] * jnp.sign(shares) * jnp.sqrt(jnp.abs(shares))
    numbers = mu, weights, pulls, impacts, unit * jnp.sqrt(shares.sum(-1)), inflation
    return result_of(Breakdown, status, *numbers)
