"""Pseudo-experiments in Cowan's and D'Agostini's ensembles, and their likelihood ratios."""

import dataclasses
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dubio.errors import InputError, Status
from dubio.fitting.scales import TOYS
from dubio.model.checks import require, require_choice
from dubio.model.correlated import Correlated
from dubio.model.datasets import Data, data_of, over_datasets
from dubio.model.dispatch import extensible
from dubio.model.independent import Independent, Model, require_model, with_mu
from dubio.model.sources import product
from dubio.model.status import downgrade, nan_unless_converged
from dubio.model.system import System, centre, lane_count
from dubio.model.terms import standardise
from dubio.numerics.batching import Kernel, blocks_in_a_call, on_cpu, rows_within
from dubio.numerics.precision import Array, is_traced, namespace
from dubio.toys.experiments import CorrelatedExperiments, IndependentExperiments
from dubio.toys.variates import MAX_EPSILON, key_words

ENSEMBLES = ("cowan", "dagostini")
MAX_TOYS = 4_000_000_000  # a toy's index is a 32-bit counter


@extensible
def simulate(
    key: Any, model: Model, mu: Any, n: int, ensemble: str = "cowan", *, first: int = 0
) -> Any:
    """Return a batch of `n` pseudo-experiments about `mu`, with the toy axis first.

    The model's values are ignored. In Cowan's ensemble its errors are the true ones and the quoted
    ones fluctuate; in D'Agostini's they are the quoted ones and the true ones fluctuate. The toys
    have the indices from `first` on, so a long run can be made in parts.
    """
    return as_models(model, *over_toys(_simulate_block, key, model, mu, n, ensemble, first))


def as_models(model: Model, values: Array, quoted: Array) -> Any:
    """Return the toys for the arrays of `in_user_units`."""
    toys = dataclasses.replace(model.broadcast_to(values.shape[:-1]), values=values)
    if isinstance(toys, Independent):
        return dataclasses.replace(toys, errors=quoted)
    factors = toys.split_by_source(quoted)
    sources = tuple(
        dataclasses.replace(x, quoted_scale=product(x.quoted_scale, factors.get(x.name, 1.0)))
        for x in toys.sources
    )
    return dataclasses.replace(toys, sources=sources)


@extensible
def toy_likelihood_ratios(
    key: Any,
    model: Model,
    mu: Any,
    n: int,
    ensemble: str = "cowan",
    *,
    first: int = 0,
    parameters: Any = None,
) -> Array:
    """Return q(mu) for each toy of `simulate`, without storing the toys. A failed fit gives NaN.

    With a design matrix, `mu` holds every true value, and q tests the indices `parameters`.

    >>> import dubio
    >>> model = dubio.independent([0, 0, 0], [1, 2, 3], dubio.ErrorOnError.from_epsilon(0.5))
    >>> toy_likelihood_ratios(jax.random.key(1), model, 0.0, 1000).shape
    (1000,)
    """
    return over_toys(_ratio_block, key, model, mu, n, ensemble, first, parameters=parameters)


def block_size(model: Model) -> int:
    """Return how many toys to draw and fit together."""
    if isinstance(model, Correlated):
        return 4 * lane_count(model.size, sum(x.rank.shape[-1] for x in model.doubted))
    if not on_cpu():
        return rows_within(2**24, model.size)
    budget = 2**14 if model.stat is None else 2**12
    return max(rows_within(budget, model.size), 64) + 16  # rows a power of two apart collide


def require_drawable(model: Model) -> None:
    require_model(model)
    if is_traced(model) or model.batch_shape:
        return
    remedy = f"toys need ε ≤ {MAX_EPSILON:g}, that is k ≥ {0.25 / MAX_EPSILON**2:g}"
    if isinstance(model, Correlated):
        laws = {f"source {x.name!r}: epsilon": x.eoe for x in model.doubted}
    else:
        laws = {"epsilon": model.eoe}
    for name, law in laws.items():
        epsilon = law.epsilon.squeeze()
        is_used = model.mask if epsilon.ndim else True
        require(name, epsilon, ~((epsilon > MAX_EPSILON) & is_used), remedy)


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
    model: Model,
    mu: Any,
    n: int,
    ensemble: str,
    first: int,
    *extras: Any,
    parameters: Any = None,
) -> Any:
    """Run `kernel` on every block of toys of every row, and put the toy axis first.

    The kernel takes one dataset, mu, the seed words, the block's first index, and the `extras`.
    """
    require_choice("ensemble", ensemble, ENSEMBLES)
    n, first = checked_count("n", n, 1), checked_count("first", first, 0)
    checked_count("first + n", first + n, 1)
    require_drawable(model)
    model, mu, _ = with_mu(model, mu)
    data, order, tested = data_of(model, parameters, is_repeated=True)
    words, shape, toys = key_words(key), model.batch_shape, block_size(model)
    if math.prod(shape) > 1:  # a few toys for each of many rows must not cost a whole block each
        toys = min(toys, 4 ** math.ceil(math.log(max(n, 16), 4)))
    elif not on_cpu():  # nor must a small shard cost one of an accelerator's huge blocks
        toys = min(toys, max(1 << (n - 1).bit_length(), 2**14))
    starts = np.arange(first, first + n, toys, dtype=np.uint32)
    batch = (*shape, len(starts))
    xp = namespace(model, mu, words)
    arguments = (
        xp.broadcast_to(mu[..., None, order], (*batch, len(order))),
        xp.broadcast_to(words, (*batch, 2)),
        xp.broadcast_to(starts, batch),
        *jax.tree.map(lambda x: xp.broadcast_to(x, (*batch, *x.shape)), extras),
    )
    is_quick = isinstance(model, Independent) and (on_cpu() or math.prod(shape) > 1)
    result = over_datasets(
        kernel,
        data,
        batch,
        arguments,
        blocks_per_call=blocks_in_a_call(model.size) if is_quick else 1,
        toys=toys,
        ensemble=ensemble,
        tested=tested,
    )

    def toy_axis_first(x: Array) -> Array:
        x = x.reshape(*shape, len(starts) * toys, *x.shape[len(batch) + 1 :])
        if isinstance(x, np.ndarray):
            return np.moveaxis(x, len(shape), 0)[:n]
        x = jnp.moveaxis(x, len(shape), 0) if shape else x
        return x if len(x) == n else jax.lax.slice_in_dim(x, 0, n)

    return jax.tree.map(toy_axis_first, result)


def drawable(status: Array, epsilon_squared: Array) -> Array:
    """Mark a dataset whose ε is beyond the range of the variates."""
    return downgrade(status, (epsilon_squared <= MAX_EPSILON**2).all(), Status.INVALID_INPUT)


def set_up(data: Data, mu: Array, tested: int) -> tuple[Any, Array, Array]:
    """Return how to draw and fit a dataset's toys, their unit and their status."""
    # The model's values are ignored; mu stands in for them, to be checked in their place.
    experiments: Any
    if isinstance(data, System):
        values = (data.rows.design * mu[None, :, None]).sum(1)
        centred = centre(data.with_rows(values=values))
        experiments, unit = (
            CorrelatedExperiments(centred.system, tested, TOYS),
            centred.basis[-1, -1, 0],
        )
        status = drawable(centred.status[0], centred.system.rows.doubt / 2)
    else:
        model, unit, status = standardise(
            dataclasses.replace(data, values=jnp.full(data.size, mu[0]))
        )
        experiments, status = (
            IndependentExperiments(model),
            drawable(status, model.eoe.epsilon_squared),
        )
    return experiments, unit, status


def draw_block(
    data: Data, mu: Array, words: Array, start: Array, toys: int, ensemble: str, tested: int
) -> tuple[Any, Any, Array, Array]:
    """Return how to fit the toys, the toys, their unit and their status."""
    experiments, unit, status = set_up(data, mu, tested)
    variates = experiments.variates(words, start + jnp.arange(toys, dtype=jnp.uint32))
    return experiments, experiments.drawn(experiments.quoted, variates, ensemble), unit, status


def _simulate_block(data: Data, mu: Array, *place: Array, **options: Any) -> Any:
    return in_user_units(data, mu, *draw_block(data, mu, *place, **options))


def in_user_units(
    data: Data, mu: Array, experiments: Any, toys: Any, unit: Array, status: Array
) -> tuple[Array, Array]:
    """Return the values, and the quoted errors or the factor on each quoted variance."""
    if isinstance(data, System):
        before = experiments.system.rows.quoted
        factors = jnp.where(before > 0, toys.rows.quoted / jnp.where(before > 0, before, 1.0), 1.0)
        arrays = (data.rows.design * mu[None, :, None]).sum(1) + toys.rows.values, factors
    else:
        arrays = mu[0] + toys.values * unit, toys.errors * unit
    return nan_unless_converged(status, tuple(x.T for x in arrays))


def _ratio_block(data: Data, mu: Array, *place: Array, **options: Any) -> Array:
    experiments, toys, _, status = draw_block(data, 0 * mu, *place, **options)  # q is free of mu
    return nan_unless_converged(status, experiments.fit(experiments.prepared(toys)).ratios)
