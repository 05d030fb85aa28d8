"""The posterior at draws of the scales: their density, and the Gaussian of μ given each."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.bayes.scale_law import descent, finite_shape
from dubio.model.gamma import log_peak_density
from dubio.model.solution import log_gaussian_constant, solve_at
from dubio.model.system import System
from dubio.numerics.elementary import computed_once, log, log1p
from dubio.numerics.precision import Array

_NOISE = 2e-3  # a leverage or a share of the variance that, at the ceiling, may be only rounding


class Draws(NamedTuple):
    """Each array has the draws on its last axis."""

    log_density: Array  # of ln τ, with β integrated out; −∞ where V could not be inverted
    means: Array  # (P,): μ given τ
    variances: Array  # (P,)
    updated: Array  # (K,): ln τ after one step towards the nearest mode
    leverages: Array  # (K,)
    shares: Array  # (K,): the largest part of a parameter's variance that is due to the source
    conditioning: Array

    def log_spreads(self, log_weights: Array) -> Array:
        """Return the largest part of a parameter's variance that each weighted draw carries."""
        weights = jax.nn.softmax(log_weights)[None]
        spreads = self.variances + (self.means - (weights * self.means).sum(1, keepdims=True)) ** 2
        return jax.nn.log_softmax(log_weights[None] + jnp.log(spreads), 1).max(0)


def evaluate(system: System, directions: Array, log_scales: Array, ceiling: Array) -> Draws:
    """Evaluate ln τ of shape (K, L), for the parameters `directions` × β.

    Beyond the `ceiling` a source swamps V, which then cannot be inverted. All but one of its
    directions are saturated by then, so a rank-one update continues the determinant and variance.
    """
    rows, info = system.rows, jnp.finfo(log_scales.dtype)
    excess = jnp.maximum(log_scales - ceiling, 0.0)
    solution = solve_at(system, jnp.minimum(log_scales, ceiling))
    leverages = computed_once(jnp.clip(solution.leverages, 0.0, rows.rank))
    squares = computed_once(jnp.maximum(solution.squared_biases, 0.0))

    weights = computed_once(jnp.einsum("pq,nql->pnl", directions, solution.estimator))
    variances = jnp.einsum("pq,qrl,pr->pl", directions, solution.beta_covariance, directions)
    shares = jax.vmap(solution.shares)(weights, weights) / variances[:, None]
    growth = jnp.expm1(jnp.minimum(excess, jnp.log(info.max) / 2))
    saturated = lax.stop_gradient(jnp.floor(leverages + _NOISE))
    damping = 1 + jnp.where(leverages - saturated > _NOISE, leverages - saturated, 0.0) * growth
    variances *= 1 + (jnp.where(shares > _NOISE, shares, 0.0) * (growth / damping)[None]).sum(1)

    shape = finite_shape(rows.doubt)
    prior = log_peak_density(shape) - shape * descent(log_scales, jnp.exp(-log_scales))
    log_density = log_gaussian_constant(system, solution.log_determinant) - solution.chi_squared / 2
    log_density += (prior - (excess * saturated + log(damping)) / 2).sum(0)
    means, conditioning = directions @ solution.beta, lax.stop_gradient(solution.conditioning)
    is_sound = (conditioning * info.eps < 1e-2) & (variances > 0).all(0)
    is_sound &= jnp.isfinite(log_density + (means + variances).sum(0))

    def sound(x: Array, otherwise: float = 0.0) -> Array:
        return jnp.where(lax.broadcast_to_rank(is_sound, x.ndim), x, otherwise)

    return Draws(
        sound(log_density, -jnp.inf),
        sound(means),
        sound(variances, 1.0),
        sound(log1p(rows.doubt * squares) - log1p(rows.doubt * leverages)),
        sound(leverages),
        sound(jnp.clip(shares.max(0), 0.0, 1.0)),
        sound(conditioning, jnp.inf),
    )
