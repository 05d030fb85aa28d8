"""The Student-t likelihood of Eq. (30), which is also Cowan's profile likelihood.

Up to a constant, −2 ln L is the deviance

    Q(μ) = Σ ln(1 + c_i p_i (y_i − μ)²) / c_i,    c = 1/(2k + 1),    p = (2k + 1)/(2λ s²).

With a known error a as well, the bias θ replaces the residual there, and each term is the least
over θ of that plus (y − μ − θ)²/a².
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.model.biases import share
from dubio.model.gamma import log_gamma_ratio
from dubio.model.terms import Standardised, Terms, fold_terms, sum_terms
from dubio.numerics.elementary import computed_once, fold, scaled_log1p
from dubio.numerics.precision import Array

_FACTORS = 10


def bias(term: Terms, residual: Array) -> Array:
    """Return the part of a residual that is put down to the doubted error."""
    return residual if term.known is None else _share(term, residual) * residual


def _share(term: Terms, residual: Array) -> Array:
    square = residual**2
    is_far = ~(square <= term.crossover)
    return computed_once(
        share(term.known * term.precision, term.doubt * term.precision * square, is_far)
    )


def weight(term: Terms, bias: Array) -> Array:
    """Return one over the true variance of the doubted error, as estimated from its bias."""
    return term.precision / (1 + term.doubt * term.precision * bias**2)


def term_deviance(term: Terms, residual: Array) -> Array:
    own = bias(term, residual)
    doubted = scaled_log1p(term.precision * own**2, term.doubt)
    if term.excess is not None:
        doubted += jnp.where(term.doubt * term.precision * own**2 > 1, term.excess, 0.0)
    return doubted if term.known is None else doubted + term.known * (weight(term, own) * own) ** 2


class Derivatives(NamedTuple):
    score: Array  # −Q′/2
    curvature: Array  # Q″/2
    total_weight: Array  # never below the curvature


@functools.partial(jax.jit, inline=True)
def derivatives(terms: Terms, mu: Array) -> Derivatives:
    shared = len(terms.doubt) == 1

    def summands(term: Terms, mu: Array) -> tuple[Array, ...]:
        residual = term.values - mu
        own = weight(term, residual)
        pull = own * residual
        return pull, (pull if shared else term.doubt * pull) * pull, own

    def with_known(term: Terms, mu: Array) -> tuple[Array, ...]:
        residual = term.values - mu
        fraction = _share(term, residual)
        own = weight(term, fraction * residual)
        pull = own * fraction * residual
        stiffness = own - 2 * term.doubt * pull**2  # in series with the known error's
        return pull, stiffness / jnp.maximum(1 + term.known * stiffness, 1e-12), own * fraction

    if terms.known is not None:
        return Derivatives(*sum_terms(with_known, 3, terms, mu))
    score, bend, total = sum_terms(summands, 3, terms, mu)
    if shared:
        bend = bend * lax.broadcast_to_rank(terms.doubt[0], mu.ndim)
    return Derivatives(score, total - 2 * bend, total)


@jax.jit
def deviance(terms: Terms, mu: Array) -> Array:
    """Return Q(mu)."""
    return sum_terms(lambda term, mu: (term_deviance(term, term.values - mu),), 1, terms, mu)[0]


class Profile(NamedTuple):
    """The deviance above its value at `best`, which is q(μ) where that is the best fit."""

    terms: Terms
    best: Array

    @jax.jit
    def at(self, mu: Array, offset: Array = 0.0) -> Array:
        """Return Q(mu + offset) − Q(best). An offset far below the rounding of `mu` still counts.

        Each measurement's difference is taken alone, so that a large Q does not swamp it.
        """

        def summand(term: Terms, best: Array, mu: Array, offset: Array) -> tuple[Array]:
            here, there = term.values - mu - offset, term.values - best
            if term.known is not None:
                return (term_deviance(term, here) - term_deviance(term, there),)
            growth = (best - mu - offset) * (here + there)  # of the squared residual
            sign = jnp.where(growth >= 0, 1.0, -1.0)
            nearer = weight(term, jnp.where(growth >= 0, there, here))
            return (sign * scaled_log1p(sign * growth * nearer, term.doubt),)

        return sum_terms(summand, 1, self.terms, self.best, mu, jnp.asarray(offset))[0]

    def exactly_at(self, mu: Array) -> Array:
        """Return q, with every derivative."""
        return self.at(mu)

    def score(self, mu: Array) -> Array:
        return derivatives(self.terms, mu).score

    @property
    def farthest(self) -> float:
        """How far from the data, in their widths, q can be computed."""
        return jnp.inf


@jax.custom_jvp
def product_deviance(terms: Terms, mu: Array) -> Array:
    """Return `deviance` with one logarithm for each ten measurements, if they share one ε.

    Ten factors overflow only with pulls beyond 1e15, which toys reach at the far outliers alone.
    """
    size = len(terms.values)
    if terms.known is not None or len(terms.doubt) > 1 or mu.dtype != jnp.float64:
        return deviance(terms, mu)
    doubt = lax.broadcast_to_rank(terms.doubt[0], mu.ndim)
    groups = -(-size // _FACTORS)
    length = -(-size // groups)

    def grouped(x: Array) -> Array:
        padding = [(0, groups * length - size)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding).reshape(groups, length, *x.shape[1:])

    def multiply(excess: Array, term: Terms) -> Array:
        # The product is kept as 1 + c × excess, which loses nothing as c goes to zero.
        square = term.precision * (term.values - mu) ** 2
        return excess * (1 + term.doubt * square) + square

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
    if model.stat is None:
        log_errors = jnp.log(law.variance_scale) / 2 + jnp.log(model.errors)
    else:
        log_errors = jnp.log(model.stat**2 + law.variance_scale * model.errors**2) / 2
    own = jnp.where(model.errors > 0, log_gamma_ratio(4 * law.epsilon_squared), 0.0)
    own = own - jnp.log(2 * jnp.pi) / 2 - log_errors - jnp.log(standard.unit)[..., None]
    return jnp.sum(own, -1, where=model.mask)


def updated_scale(doubt: Array, squared_bias: Array, freedom: Array) -> Array:
    """Return a source's next τ, for 2ε² = `doubt` and biases in units of its quoted errors.

    `freedom` is its rank on Cowan's line, and τ tr(V⁻¹U) on D'Agostini's.
    """
    return (1 + doubt * squared_bias) / (1 + doubt * freedom)
