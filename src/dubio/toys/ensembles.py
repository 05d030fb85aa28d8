"""Pseudo-experiments in Cowan's and D'Agostini's ensembles, and their likelihood ratios."""

import dataclasses
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dubio.errors import InputError, Status
from dubio.fitting.fit import floored
from dubio.fitting.search import polish, race
from dubio.model.checks import checked_mu, require, require_choice
from dubio.model.independent import Independent
from dubio.model.status import downgrade
from dubio.model.status import nan_unless_converged
from dubio.model.independent import require_model
from dubio.model.independent import with_arguments
from dubio.model.likelihood import product_deviance
from dubio.model.terms import Standardised, Terms, make_terms, standardise
from dubio.numerics.batching import Kernel, each_row, on_cpu, over_batch, rows_within
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array, is_traced, namespace
from dubio.toys.variates import MAX_EPSILON, draw, key_words

ENSEMBLES = ("cowan", "dagostini")
MAX_TOYS = 4_000_000_000  # a toy's index is a 32-bit counter


def simulate(
    key: Any, model: Independent, mu: Any, n: int, ensemble: str = "cowan", *, first: int = 0
) -> Independent:
    """Return a batch of `n` pseudo-experiments about `mu`, with the toy axis first.

    The model's values are ignored. In Cowan's ensemble its errors are the true ones and the quoted
    ones fluctuate; in D'Agostini's they are the quoted ones and the true ones fluctuate. The toys
    have the indices from `first` on, so a long run can be made in parts.
    """
    values, errors = over_toys(_simulate_block, key, model, mu, n, ensemble, first)
    toys = model.broadcast_to(values.shape[:-1])
    return dataclasses.replace(toys, values=values, errors=errors)


def toy_likelihood_ratios(
    key: Any, model: Independent, mu: Any, n: int, ensemble: str = "cowan", *, first: int = 0
) -> Array:
    """Return q(mu) for each toy of `simulate`, without storing the toys. A failed fit gives NaN.

    >>> import dubio
    >>> model = dubio.independent([0, 0, 0], [1, 2, 3], dubio.ErrorOnError.from_epsilon(0.5))
    >>> toy_likelihood_ratios(jax.random.key(1), model, 0.0, 1000).shape
    (1000,)
    """
    return over_toys(_ratio_block, key, model, mu, n, ensemble, first)


def block_size(size: int) -> int:
    """Return how many toys of N = `size` to draw and fit together."""
    if not on_cpu():
        return rows_within(2**24, size)
    return max(rows_within(2**14, size), 64) + 16  # rows a power of two apart collide in the cache


def require_drawable(model: Independent) -> None:
    require_model(model)
    if not is_traced(model) and not model.batch_shape:
        epsilon = model.eoe.epsilon.squeeze()
        is_used = model.mask if epsilon.ndim else True
        remedy = f"toys need ε ≤ {MAX_EPSILON:g}, that is k ≥ {0.25 / MAX_EPSILON**2:g}"
        require("epsilon", epsilon, ~((epsilon > MAX_EPSILON) & is_used), remedy)


def drawable(standard: Standardised) -> Standardised:
    """Mark the rows whose ε is beyond the range of the variates."""
    in_range = (standard.model.eoe.epsilon_squared <= MAX_EPSILON**2).all(-1)
    return standard._replace(status=downgrade(standard.status, in_range, Status.INVALID_INPUT))


def experiments(
    model: Independent, errors: Array, variates: tuple[Array, Array], ensemble: str
) -> tuple[Array, Array]:
    """Return deviations from the true value and quoted errors, each of shape (N, toys)."""
    normal, log_omega = variates
    root_scale = jnp.sqrt(model.eoe.variance_scale)[:, None]
    if ensemble == "cowan":
        return errors * normal, errors / root_scale * jnp.exp(log_omega / 2)
    return errors * root_scale * normal * jnp.exp(-log_omega / 2), errors * jnp.ones_like(normal)


def toy_terms(model: Independent, values: Array, errors: Array) -> Terms:
    """Return the terms of toys, analysed with the law and the mask of one model."""
    law, mask = jax.tree.map(lambda x: x[:, None], (model.eoe, model.mask))
    return computed_once(make_terms(values, errors, law, mask))


def fit_toys(terms: Terms) -> tuple[Array, Array]:
    """Return the best fit and q(0) of toys drawn about zero, with NaN where the fit failed."""
    best, is_settled = polish(terms, race(terms))
    at_zero, at_best = product_deviance(terms, jnp.stack([jnp.zeros_like(best), best]))
    is_good, ratios = is_settled & jnp.isfinite(at_zero), floored(at_zero - at_best)
    return jnp.where(is_good, best, jnp.nan), jnp.where(is_good, ratios, jnp.nan)


def checked_count(name: str, count: Any, least: int) -> int:
    try:
        if least <= operator.index(count) <= MAX_TOYS:
            return operator.index(count)
    except TypeError:
        pass
    raise InputError(f"{name} is {count!r}; give a whole number from {least} to {MAX_TOYS:,}")


def over_toys(
    kernel: Kernel,
    key: Any,
    model: Independent,
    mu: Any,
    n: int,
    ensemble: str,
    first: int,
    *extras: Any,
) -> Any:
    """Run `kernel` on every block of toys of every row, and put the toy axis first.

    The kernel takes a model, mu, the seed words, the block's first index, and the `extras`.
    """
    require_choice("ensemble", ensemble, ENSEMBLES)
    n, first = checked_count("n", n, 1), checked_count("first", first, 0)
    checked_count("first + n", first + n, 1)
    require_drawable(model)
    model, mu = with_arguments(model, mu=checked_mu(mu))
    words = key_words(key)
    toys = block_size(model.size)
    if mu.size > 1:  # a few toys for each of many rows must not cost a whole block each
        toys = min(toys, 4 ** math.ceil(math.log(max(n, 16), 4)))
    starts = np.arange(first, first + n, toys, dtype=np.uint32)
    batch = (*mu.shape, len(starts))
    xp = namespace(model, mu, words)
    rows = (
        jax.tree.map(lambda x: x[..., None, :], model).broadcast_to(batch),
        xp.broadcast_to(mu[..., None], batch),
        xp.broadcast_to(words, (*batch, 2)),
        xp.broadcast_to(starts, batch),
        *jax.tree.map(lambda x: xp.broadcast_to(x, (*batch, *x.shape)), extras),
    )
    result = over_batch(
        kernel,
        batch,
        rows,
        block=1,
        blocks_per_call=16 if on_cpu() or mu.size > 1 else 1,
        toys=toys,
        ensemble=ensemble,
    )

    def toy_axis_first(x: Array) -> Array:
        x = x.reshape(*mu.shape, -1, *x.shape[len(batch) + 1 :])
        return (np if isinstance(x, np.ndarray) else jnp).moveaxis(x, mu.ndim, 0)[:n]

    return jax.tree.map(toy_axis_first, result)


def draw_block(
    model: Independent, mu: Array, words: Array, start: Array, toys: int, ensemble: str
) -> tuple[Standardised, Array, Array]:
    # The model's values are ignored; mu stands in for them, to be checked in their place.
    standard = drawable(standardise(dataclasses.replace(model, values=jnp.full(model.size, mu))))
    model = standard.model
    variates = draw(
        words, start + jnp.arange(toys, dtype=jnp.uint32), model.size, model.eoe.epsilon
    )
    return standard, *experiments(model, model.errors[:, None], variates, ensemble)


@each_row
def _simulate_block(model: Independent, mu: Array, *place: Array, **options: Any) -> Any:
    standard, deviations, errors = draw_block(model, mu, *place, **options)
    arrays = mu + deviations.T * standard.unit, errors.T * standard.unit
    return tuple(nan_unless_converged(standard.status, x) for x in arrays)


@each_row
def _ratio_block(model: Independent, mu: Array, *place: Array, **options: Any) -> Array:
    # q does not depend on mu, so the toys are drawn about zero, where no digit is lost.
    standard, deviations, errors = draw_block(model, 0 * mu, *place, **options)
    _, ratios = fit_toys(toy_terms(standard.model, deviations, errors))
    return nan_unless_converged(standard.status, ratios)
