"""Cowan's virtual repetitions, carried out in full: a check that needs no gamma variate."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dubio.errors import InputError
from dubio.model.checks import checked_mu
from dubio.model.independent import Independent, with_arguments
from dubio.numerics.precision import Array, evaluate, is_traced
from dubio.toys.ensembles import checked_count
from dubio.toys.variates import key_words

_MAX_REPETITIONS = 10_000


def simulate_repetitions(key: Any, model: Independent, mu: Any, n: int) -> Independent:
    """Return `n` toys in which each measurement is the mean of its repetitions, Eqs. (33) to (35).

    Each quotes the standard error of that mean. The toys follow Cowan's ensemble of `simulate`,
    which is the paper's correspondence. The model needs one whole number of repetitions.
    """
    model, mu = with_arguments(model, mu=checked_mu(mu))
    if not isinstance(model, Independent) or model.stat is not None:
        raise InputError("repetitions need independent, wholly doubted errors; use simulate")
    if is_traced(model.eoe):
        raise InputError("the number of repetitions sets a shape, so it cannot be traced")
    counts = np.asarray(model.eoe.repetitions)
    count = np.round(counts.flat[0])
    if not (2 <= count <= _MAX_REPETITIONS and np.allclose(counts, count, rtol=1e-9)):
        raise InputError(
            f"the model has {counts.flat[0]:g} repetitions; give one whole number from 2 to "
            f"{_MAX_REPETITIONS}, with ErrorOnError.from_repetitions"
        )
    repeat = functools.partial(_repeat, count=int(count), n=checked_count("n", n, 1))
    values, errors = evaluate(repeat, key_words(key), model.errors, mu)
    return dataclasses.replace(model.broadcast_to(values.shape[:-1]), values=values, errors=errors)


@functools.partial(jax.jit, static_argnames=("count", "n"))
def _repeat(words: Array, errors: Array, mu: Array, count: int, n: int) -> tuple[Array, Array]:
    key = jax.random.wrap_key_data(words, impl="threefry2x32")
    errors = jnp.where(errors > 0, errors, jnp.nan)

    def one(index: Array) -> tuple[Array, Array]:
        draws = jax.random.normal(jax.random.fold_in(key, index), (errors.shape[-1], count))
        mean, spread = (
            jnp.broadcast_to(x, errors.shape) for x in (draws.mean(1), draws.std(1, ddof=1))
        )
        return mu[..., None] + errors * count**0.5 * mean, errors * spread

    return jax.lax.map(one, jnp.arange(n), batch_size=max(2**14 // count, 1))
