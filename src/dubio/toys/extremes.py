"""Toys of independent measurements whose pulls have squares beyond the range of float32.

At ε = 2 that is one measurement in 250. Its deviance is then a pure logarithm, so the toy is fitted
with milder numbers, and the logarithm of the change is put back.
"""

import dataclasses

import jax.numpy as jnp

from dubio.model.independent import Independent
from dubio.model.terms import Terms, make_terms
from dubio.numerics.precision import Array

_SMALLEST_ERROR = 1e-9  # in the standard units
_LARGEST_VALUE = 1e14  # beyond it, a value grows only by the power below
_POWER = 1 / 8


def terms_with_errors_raised(toys: Independent) -> Terms:
    """Return the terms, where an error is raised to a floor and its `excess` makes up for that."""
    is_raised = (toys.errors < _SMALLEST_ERROR) & (toys.stat is None or toys.errors > 0)
    errors = jnp.where(is_raised, _SMALLEST_ERROR, toys.errors)
    terms = make_terms(dataclasses.replace(toys, errors=errors))
    logarithm = jnp.log(jnp.where(is_raised, toys.errors, _SMALLEST_ERROR) / _SMALLEST_ERROR)
    inverse_doubt = 1 / jnp.where(is_raised & (terms.doubt > 0), terms.doubt, jnp.inf)
    terms = terms._replace(excess=-2 * logarithm * inverse_doubt)
    if terms.known is None or terms.crossover is None:
        return terms
    # The bias jumps later, as it costs more.
    moved = terms.crossover + terms.known * terms.excess
    moved += terms.known * inverse_doubt * jnp.log(moved / terms.crossover)
    return terms._replace(
        crossover=jnp.where(is_raised & (terms.crossover > 0), moved, terms.crossover)
    )


def with_values_pulled_in(terms: Terms) -> Terms:
    return terms._replace(values=_stretched(terms.values, _POWER))


def restored(mu: Array) -> Array:
    """Return where a place was before the values were pulled in."""
    return _stretched(mu, 1 / _POWER)


def lost_deviance(pulled_in: Terms, mu: Array) -> Array:
    """Return what pulling the values in has taken from Q(mu)."""
    values, mu = pulled_in.values, mu[None]
    is_lost = jnp.maximum(jnp.abs(values), jnp.abs(mu)) > _LARGEST_VALUE
    is_lost &= (pulled_in.precision > 0) & (pulled_in.doubt > 0) & (values != mu)
    before, after, doubt = (
        jnp.where(is_lost, x, 1.0)
        for x in (restored(values) - restored(mu), values - mu, pulled_in.doubt)
    )
    return (2 * jnp.log(jnp.abs(before / after)) / doubt).sum(0)


def _stretched(x: Array, power: float) -> Array:
    return x * (jnp.maximum(jnp.abs(x), _LARGEST_VALUE) / _LARGEST_VALUE) ** (power - 1)
