"""The Student-t likelihood of Eq. (30), which is also Cowan's profile likelihood.

Up to a constant, −2 ln L is the deviance

    Q(μ) = Σ ln(1 + c_i p_i (y_i − μ)²) / c_i,    c = 1/(2k + 1),    p = (2k + 1)/(2λ s²).

Kernels work on `Terms`, whose first axis is the measurement, so that a batch fills vector lanes.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.errors import Status
from dubio.model.checks import checked_mu
from dubio.model.gamma import ErrorOnError, log_gamma_ratio
from dubio.model.independent import Independent, input_status, nan_unless_converged, with_arguments
from dubio.numerics.batching import on_cpu, over_batch, rows_within
from dubio.numerics.elementary import computed_once, floor_power_of_two, fold, scaled_log1p
from dubio.numerics.precision import Array

_FACTORS = 10
_PLAIN_SUM_UP_TO = 2**18


class Terms(NamedTuple):
    """The y, p and c of the deviance, each of shape (N, ...). A shared c has shape (1, ...)."""

    values: Array
    precision: Array  # zero for a masked measurement
    doubt: Array


class Standardised(NamedTuple):
    """A model in units of about its smallest error, and with no invalid number left."""

    model: Independent
    unit: Array
    status: Array

    @property
    def terms(self) -> Terms:
        model = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), self.model)
        return make_terms(model.values, model.errors, model.eoe, model.mask)


def standardise(model: Independent) -> Standardised:
    """Divide by a power of two, which is exact, and make masked and invalid entries harmless."""
    status = input_status(model)
    is_valid = (status == Status.CONVERGED)[..., None]
    is_used = model.mask & is_valid
    unit = error_unit(model.errors, is_used)
    # A masked value repeats a real one, so it adds no starting point or landmark.
    filler = lax.stop_gradient(
        jnp.max(model.values, -1, keepdims=True, where=is_used, initial=-jnp.inf)
    )
    values = jnp.where(is_used, model.values, jnp.where(is_valid, filler, 0.0)) / unit[..., None]
    errors = jnp.where(is_used, model.errors, unit[..., None]) / unit[..., None]
    is_shared = model.eoe.epsilon_squared.shape[-1] == 1
    eoe = jax.tree.map(lambda x: jnp.where(is_valid if is_shared else is_used, x, 1.0), model.eoe)
    return Standardised(Independent(values, errors, eoe, model.mask | ~is_valid), unit, status)


def error_unit(errors: Array, is_used: Array) -> Array:
    """Return the power of two just below the smallest error."""
    smallest = jnp.min(lax.stop_gradient(errors), -1, where=is_used, initial=jnp.inf)
    return floor_power_of_two(jnp.where(is_used.any(-1), smallest, 1.0))


def make_terms(values: Array, errors: Array, eoe: ErrorOnError, mask: Array) -> Terms:
    """Return the terms for arrays whose first axis is the measurement."""
    inverse_freedom = 2 * eoe.epsilon_squared
    precision = jnp.where(mask, (1 + inverse_freedom) / eoe.variance_scale, 0.0) / errors**2
    return Terms(values, precision, inverse_freedom / (1 + inverse_freedom))


def _fold_terms(step: Any, initial: Any, terms: Terms, mu: Array) -> Any:
    """Reduce `step(state, y − mu, p, c)` over the measurements, in one fused loop."""
    shared = len(terms.doubt) == 1

    def one(state: Any, term: Terms) -> Any:
        own = (term.values, term.precision, terms.doubt[0] if shared else term.doubt)
        values, precision, doubt = (lax.broadcast_to_rank(x, mu.ndim) for x in own)
        return step(state, values - mu, precision, doubt)

    return fold(one, initial, terms._replace(doubt=None) if shared else terms)


def _sum_terms(summands: Any, zeros: Any, terms: Terms, mu: Array) -> Any:
    """Sum `summands(y − mu, p, c)` over the measurements. `mu` ends with the terms' batch axes."""
    size = len(terms.values)
    if terms.values.size == size and size * jax.tree.leaves(zeros)[0].size <= _PLAIN_SUM_UP_TO:
        # One small dataset: a plain sum is as fast, and far quicker to trace and compile.
        values, precision, doubt = (x.reshape(-1, *[1] * mu.ndim) for x in terms)
        return jax.tree.map(
            lambda x: x.sum(0), computed_once(summands(values - mu[None], precision, doubt))
        )
    return _fold_terms(
        lambda sums, *term: jax.tree.map(lax.add, sums, summands(*term)), zeros, terms, mu
    )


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

    def summands(residual: Array, precision: Array, doubt: Array) -> tuple[Array, ...]:
        own = weight(residual, precision, doubt)
        pull = own * residual
        return pull, (pull if shared else doubt * pull) * pull, own

    score, bend, total = _sum_terms(summands, (jnp.zeros_like(mu),) * 3, terms, mu)
    if shared:
        bend = bend * lax.broadcast_to_rank(terms.doubt[0], mu.ndim)
    return Derivatives(score, total - 2 * bend, total)


@jax.jit
def deviance(terms: Terms, mu: Array, offset: Array | None = None) -> Array:
    """Return Q(mu + offset), where an offset far below the rounding of `mu` still counts."""

    def summand(residual: Array, precision: Array, doubt: Array) -> Array:
        if offset is not None:
            residual = residual - lax.broadcast_to_rank(offset, residual.ndim)
        return scaled_log1p(precision * residual**2, doubt)

    return _sum_terms(summand, jnp.zeros_like(mu if offset is None else offset), terms, mu)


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

    def multiply(excess: Array, residual: Array, precision: Array, doubt: Array) -> Array:
        # The product is kept as 1 + c × excess, which loses nothing as c goes to zero.
        square = precision * residual**2
        return excess * (1 + doubt * square) + square

    def add(total: Array, group: tuple[Array, Array]) -> Array:
        excess = _fold_terms(multiply, zeros, Terms(*group, terms.doubt), mu)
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
