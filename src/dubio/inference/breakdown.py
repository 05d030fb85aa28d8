"""What each measurement and each source contributes to the best fit."""

import dataclasses

import jax
import jax.numpy as jnp

from dubio.fitting.fit import fit, fit_system, over_fits, over_points
from dubio.model.correlated import Correlated
from dubio.model.independent import Independent, Model, predicted, with_arguments
from dubio.model.likelihood import bias, weight
from dubio.model.sources import product
from dubio.model.status import HasStatus, nan_unless_converged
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
    if isinstance(model, Correlated):
        found = over_fits(_solve_system, system_of(model), model.batch_shape)
        return evaluate(_of_sources, model, *found)
    best = fit(model)
    return over_points(_of_independent, model, best.mu, best.status)


def _of_independent(model: Independent, mu: Array, status: Array) -> Breakdown:
    standard = standardise(model)
    terms, is_doubted = standard.terms, model.mask & (model.errors > 0)
    own = weight(terms, bias(terms, terms.values - (mu / standard.unit)[None])).T
    doubted = jnp.where(is_doubted, 1 / jnp.where(is_doubted, own, 1.0), 0.0)
    name, variances = "error", {"error": doubted}
    if model.stat is not None:
        name, variances = "syst", {"stat": standard.model.stat**2, "syst": doubted}  # type: ignore[operator]
    weights = jnp.where(model.mask, 1 / sum(variances.values()), 0.0)
    weights /= weights.sum(-1, keepdims=True)
    shares = {key: (weights**2 * x).sum(-1) for key, x in variances.items()}
    inflation = jnp.sqrt(doubted) / jnp.where(is_doubted, standard.model.errors, jnp.nan)
    return _assembled(model, mu, weights, shares, standard.unit, {name: inflation}, status)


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

    def share(matrix: Array) -> Array:
        return jnp.einsum(
            "...pi,...ij,...pj->...p",
            weights,
            jnp.broadcast_to(matrix, (*status.shape, *matrix.shape[-2:])),
            weights,
        )

    shares = {} if model.known_covariance is None else {"known": share(model.known_covariance)}
    fitted, first, inflation = {}, 0, {}
    for source in model.doubted:
        fitted[source.name] = factors[..., first : (first := first + source.rank.shape[-1])]
        own = jnp.sqrt(
            jnp.where(*jnp.broadcast_arrays(source.rank > 0, fitted[source.name], jnp.nan))
        )
        inflation[source.name] = own if source.per_measurement else own[..., 0]
    for source in model.sources:
        scale = product(source.quoted_scale, fitted.get(source.name, 1.0))[..., None, :]
        if source.per_measurement:
            shares[source.name] = product(
                weights**2, scale, source.unit_covariance[..., None, :]
            ).sum(-1)
        else:
            shares[source.name] = product(share(source.unit_covariance), scale[..., 0])
    if not model.parameter_shape:
        mu, weights, shares = (
            mu[..., 0],
            weights[..., 0, :],
            {k: x[..., 0] for k, x in shares.items()},
        )
    return _assembled(model, mu, weights, shares, jnp.ones_like(mu), inflation, status)


def _assembled(
    model: Model,
    mu: Array,
    weights: Array,
    shares: dict[str, Array],
    unit: Array,
    inflation: dict[str, Array],
    status: Array,
) -> Breakdown:
    pulls = product(model.values - predicted(model, mu), 1 / model.total_errors)
    pulls = jnp.where(*jnp.broadcast_arrays(model.mask, pulls, jnp.nan))
    impacts = {name: unit * jnp.sign(x) * jnp.sqrt(jnp.abs(x)) for name, x in shares.items()}
    numbers = mu, weights, pulls, impacts, unit * jnp.sqrt(sum(shares.values())), inflation
    return Breakdown(*nan_unless_converged(status, numbers), status)
