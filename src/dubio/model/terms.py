"""A model as the kernels see it: rescaled, cleaned, and with the measurement on the first axis.

That order lets a batch fill the processor's vector lanes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.errors import Status
from dubio.model.biases import crossover
from dubio.model.gamma import ErrorOnError
from dubio.model.independent import Independent, input_status
from dubio.numerics.derivatives import no_second_derivative
from dubio.numerics.elementary import computed_once, floor_power_of_two, fold
from dubio.numerics.precision import Array

_PLAIN_SUM_UP_TO = 2**18


class Terms(NamedTuple):
    """The y, p and c of the deviance, each of shape (N, ...). A shared c has shape (1, ...)."""

    values: Array
    precision: Array  # zero for a masked measurement
    doubt: Array
    known: Array | None = None  # a², where errors have a known part
    crossover: Array | None = None  # the squared residual beyond which the bias takes most of it
    excess: Array | None = None  # added to the deviance of a bias that is far beyond its error


class Standardised(NamedTuple):
    """A model in units of about its smallest error, and with no invalid number left."""

    model: Independent
    unit: Array
    status: Array

    @property
    def terms(self) -> Terms:
        model = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), self.model)
        terms = make_terms(model)
        # Loops that each transposed a batch for themselves would not be vectorised.
        return computed_once(terms) if self.status.size > 1 else terms


def standardise(model: Independent) -> Standardised:
    """Divide by a power of two, which is exact, and make masked and invalid entries harmless."""
    status = input_status(model)
    is_valid = (status == Status.CONVERGED)[..., None]
    is_used = model.mask & is_valid
    unit = error_unit(model.total_errors, is_used)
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
    stat = None if model.stat is None else jnp.where(is_used, model.stat, 0.0) / unit[..., None]
    return Standardised(
        Independent(values, errors, eoe, model.mask | ~is_valid, stat), unit, status
    )


def error_unit(errors: Array, is_used: Array) -> Array:
    """Return the power of two just below the smallest error."""
    smallest = jnp.min(lax.stop_gradient(errors), -1, where=is_used, initial=jnp.inf)
    return floor_power_of_two(jnp.where(is_used.any(-1), smallest, 1.0))


def make_terms(model: Independent) -> Terms:
    """Return the terms for a model whose arrays have the measurement on their first axis."""
    errors, inverse_freedom, scale = (
        model.errors,
        2 * model.eoe.epsilon_squared,
        model.eoe.variance_scale,
    )
    if model.stat is not None:  # with nothing to doubt, a term is that of a whole error at ε = 0
        is_doubted = errors > 0
        errors, known = (
            jnp.where(is_doubted, errors, model.stat + no_second_derivative(errors, ~is_doubted)),
            jnp.where(is_doubted, model.stat**2, 0.0),
        )
        inverse_freedom, scale = (
            jnp.where(is_doubted, inverse_freedom, 0.0),
            jnp.where(is_doubted, scale, 1.0),
        )
    precision = jnp.where(model.mask, (1 + inverse_freedom) / scale, 0.0) / errors**2
    terms = Terms(model.values, precision, inverse_freedom / (1 + inverse_freedom))
    if model.stat is None:
        return terms
    _, precision, doubt, fixed = lax.stop_gradient(computed_once((*terms[:3], known)))
    return terms._replace(known=known, crossover=crossover(fixed * precision) / (doubt * precision))


def fold_terms(step: Callable[..., Any], initial: Any, terms: Terms, rank: int) -> Any:
    """Reduce `step(state, term)` over the measurements in one fused loop, at this rank."""
    shared = len(terms.doubt) == 1

    def one(state: Any, term: Terms) -> Any:
        term = term._replace(doubt=terms.doubt[0]) if shared else term
        return step(state, jax.tree.map(lambda x: lax.broadcast_to_rank(x, rank), term))

    return fold(one, initial, terms._replace(doubt=None) if shared else terms)


def sum_terms(summands: Callable[..., Any], count: int, terms: Terms, *places: Array) -> Any:
    """Return the sums over the measurements of the `count` arrays `summands(term, *places)`.

    The places broadcast against each other, and their last axes are the batch axes of the terms.
    """
    zeros = jnp.zeros(jnp.broadcast_shapes(*(x.shape for x in places)), terms.values.dtype)
    size, rank = len(terms.values), zeros.ndim
    if terms.values.size == size and size * zeros.size <= _PLAIN_SUM_UP_TO:
        # One small dataset: a plain sum is as fast, and far quicker to trace and compile.
        columns = jax.tree.map(lambda x: x.reshape(-1, *[1] * rank), terms)
        parts = summands(columns, *(lax.broadcast_to_rank(x, rank + 1) for x in places))
        return tuple(x.sum(0) for x in computed_once(parts))
    lifted = [lax.broadcast_to_rank(x, rank) for x in places]

    def add(sums: tuple[Array, ...], term: Terms) -> tuple[Array, ...]:
        return tuple(map(jnp.add, sums, summands(term, *lifted)))

    if terms.known is None:
        return fold_terms(add, (zeros,) * count, terms, rank)
    # Solving a cubic is enough work for a loop's body, and unrolling it would only slow compiling.
    return lax.scan(
        lambda sums, term: (
            add(sums, jax.tree.map(lambda x: lax.broadcast_to_rank(x, rank), term)),
            None,
        ),
        (zeros,) * count,
        terms,
    )[0]
