"""The Student-t likelihood of Eq. (30), which is also Cowan's profile likelihood.

Up to a constant, −2 ln L is the deviance

    Q(μ) = Σ ln(1 + c_i p_i (y_i − μ)²) / c_i,    c = 1/(2k + 1),    p = (2k + 1)/(2λ s²).
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.model.checks import checked_mu
from dubio.model.gamma import log_gamma_ratio
from dubio.model.independent import Independent, nan_unless_converged, with_arguments
from dubio.model.terms import Standardised, Terms, fold_terms, standardise, sum_terms
from dubio.numerics.batching import on_cpu, over_batch, rows_within
from dubio.numerics.elementary import computed_once, fold, scaled_log1p
from dubio.numerics.precision import Array

_FACTORS = 10


def weight(residual: Array, precision: Array, doubt: Array) -> Array:
    """Return one over a measurement's true variance, as estimated from its residual."""
    return precision / (1 + doubt * precision * residual**2)


class Derivatives(NamedTuple):
    score: Array  # −Q′/2
    curvature: Array  # Q″/2
    total_weight: Array  # never below |curvature|


@functools.partial(jax.jit, inline=True)
def derivatives(terms: Terms, mu: Array) -> Derivatives:
    shared = len(terms.doubt) == 1

    def summands(value: Array, precision: Array, doubt: Array, mu: Array) -> tuple[Array, ...]:
        residual = value - mu
        own = weight(residual, precision, doubt)
        pull = own * residual
        return pull, (pull if shared else doubt * pull) * pull, own

    score, bend, total = sum_terms(summands, 3, terms, mu)
    if shared:
        bend = bend * lax.broadcast_to_rank(terms.doubt[0], mu.ndim)
    return Derivatives(score, total - 2 * bend, total)


@jax.jit
def deviance(terms: Terms, mu: Array) -> Array:
    """Return Q(mu)."""

    def summand(value: Array, precision: Array, doubt: Array, mu: Array) -> tuple[Array]:
        return (scaled_log1p(precision * (value - mu) ** 2, doubt),)

    return sum_terms(summand, 1, terms, mu)[0]


class Profile(NamedTuple):
    """The deviance above its value at `best`, which is q(μ) where that is the best fit."""

    terms: Terms
    best: Array

    @jax.jit
    def at(self, mu: Array, offset: Array = 0.0) -> Array:
        """Return Q(mu + offset) − Q(best). An offset far below the rounding of `mu` still counts.

        Each measurement's difference is taken in closed form, so that a large Q does not swamp it.
        """

        def summand(value: Array, precision: Array, doubt: Array, *places: Array) -> tuple[Array]:
            best, mu, offset = places
            here, there = value - mu - offset, value - best
            growth = (best - mu - offset) * (here + there)  # of the squared residual
            sign = jnp.where(growth >= 0, 1.0, -1.0)
            nearer = weight(jnp.where(growth >= 0, there, here), precision, doubt)
            return (sign * scaled_log1p(sign * growth * nearer, doubt),)

        return sum_terms(summand, 1, self.terms, self.best, mu, jnp.asarray(offset))[0]


@jax.custom_jvp
def product_deviance(terms: Terms, mu: Array) -> Array:
    """Return `deviance` with one logarithm for each ten measurements, if they share one ε.

    Ten factors overflow only with pulls beyond 1e15, which toys reach at the far outliers alone.
    """
    size = len(terms.values)
    if len(terms.doubt) > 1 or mu.dtype != jnp.float64:
        return deviance(terms, mu)
    doubt = lax.broadcast_to_rank(terms.doubt[0], mu.ndim)
    groups = -(-size // _FACTORS)
    length = -(-size // groups)

    def grouped(x: Array) -> Array:
        padding = [(0, groups * length - size)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding).reshape(groups, length, *x.shape[1:])

    def multiply(excess: Array, value: Array, precision: Array, doubt: Array) -> Array:
        # The product is kept as 1 + c × excess, which loses nothing as c goes to zero.
        square = precision * (value - mu) ** 2
        return excess * (1 + doubt * square) + square

    def add(total: Array, group: tuple[Array, Array]) -> Array:
        values, precision = computed_once(group) if groups > 1 else group
        excess = fold_terms(multiply, zeros, Terms(values, precision, terms.doubt), mu.ndim)
        return total + scaled_log1p(computed_once(excess), doubt)

    zeros = jnp.zeros_like(mu)
    return fold(add, zeros, (grouped(terms.values), grouped(terms.precision)), length)


@product_deviance.defjvp
def _product_deviance_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return jax.jvp(deviance, primals, tangents)


def log_normalisation(standard: Standardised) -> Array:
    """Return ln L + Q/2, in the user's units: the constant of Eq. (30)."""
    model, law = standard.model, standard.model.eoe
    own = log_gamma_ratio(4 * law.epsilon_squared) - jnp.log(2 * jnp.pi * law.variance_scale) / 2
    own = own - jnp.log(model.errors) - jnp.log(standard.unit)[..., None]
    return jnp.sum(own, -1, where=model.mask)


def log_likelihood(model: Independent, mu: Any) -> Array:
    """Return ln L(mu), the logarithm of Eq. (30) summed over the measurements.

    `mu` broadcasts against the batch axes. An invalid row gives NaN.
    """
    model, mu = with_arguments(model, mu=checked_mu(mu))
    block = rows_within(2**13 if on_cpu() else 2**22, model.size)
    return over_batch(_log_likelihood, mu.shape, (model, mu), block=block, blocks_per_call=4)


def _log_likelihood(model: Independent, mu: Array) -> Array:
    standard = standardise(model)
    logarithm = log_normalisation(standard) - deviance(standard.terms, mu / standard.unit) / 2
    return nan_unless_converged(standard.status, logarithm)
