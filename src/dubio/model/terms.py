"""A model as the kernels see it: rescaled, cleaned, and with the measurement on the first axis.

That order lets a batch fill the processor's vector lanes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.errors import Status
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Independent, input_status
from dubio.numerics.elementary import computed_once, floor_power_of_two, fold
from dubio.numerics.precision import Array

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
    eoe = jax.tree.map(
        lambda own, gaussian: jnp.where(is_valid if is_shared else is_used, own, gaussian),
        model.eoe,
        ErrorOnError.from_epsilon(0.0),
    )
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


def fold_terms(step: Callable[..., Any], initial: Any, terms: Terms, rank: int) -> Any:
    """Reduce `step(state, y, p, c)` over the measurements in one fused loop, at this rank."""
    shared = len(terms.doubt) == 1

    def one(state: Any, term: Terms) -> Any:
        own = (term.values, term.precision, terms.doubt[0] if shared else term.doubt)
        return step(state, *(lax.broadcast_to_rank(x, rank) for x in own))

    return fold(one, initial, terms._replace(doubt=None) if shared else terms)


def sum_terms(summands: Callable[..., Any], count: int, terms: Terms, *places: Array) -> Any:
    """Return the sums over the measurements of the `count` arrays `summands(y, p, c, *places)`.

    The places broadcast against each other, and their last axes are the batch axes of the terms.
    """
    zeros = jnp.zeros(jnp.broadcast_shapes(*(x.shape for x in places)), terms.values.dtype)
    size, rank = len(terms.values), zeros.ndim
    if terms.values.size == size and size * zeros.size <= _PLAIN_SUM_UP_TO:
        # One small dataset: a plain sum is as fast, and far quicker to trace and compile.
        columns = (x.reshape(-1, *[1] * rank) for x in terms)
        parts = summands(*columns, *(lax.broadcast_to_rank(x, rank + 1) for x in places))
        return tuple(x.sum(0) for x in computed_once(parts))
    lifted = [lax.broadcast_to_rank(x, rank) for x in places]

    def add(sums: tuple[Array, ...], *term: Array) -> tuple[Array, ...]:
        return tuple(map(jnp.add, sums, summands(*term, *lifted)))

    return fold_terms(add, (zeros,) * count, terms, rank)
