"""The two levels of toys behind the fast double bootstrap (Davidson and MacKinnon, 2007)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array
from dubio.toys.experiments import Experiments


class Replicas(NamedTuple):
    """Each array has shape (levels, toys).

    Moving all of a toy's values along the tested parameter only moves its likelihood. That move is
    the standard normal `pull`, independent of all else, and q ≈ (slope × (offset + pull))².
    """

    statistics: Array
    pulls: Array
    offsets: Array
    slopes: Array


def bootstrap(
    experiments: Experiments,
    truth: Array,
    words: Array,
    indices: Array,
    levels: int,
    is_free: bool = False,
) -> Replicas:
    """Return q(0) of Cowan's toys with these true errors, or their least deviance if μ `is_free`.

    The second level draws one toy from the errors that each first-level toy estimates. It borrows
    the variates of the next toy: they are independent of its own, and much of the noise cancels.
    """
    experiments, truth = experiments.rescaled(truth)
    variates = computed_once(experiments.variates(words, indices))

    def one_level(truth: Array, level: Array) -> tuple[Array, Replicas]:
        borrowed = computed_once(tuple(jnp.roll(x, level, 1) for x in variates))
        toys: Any = experiments.prepared(experiments.drawn(truth, borrowed))  # type: ignore[arg-type]
        fits = experiments.fit(toys)
        ideal, error = experiments.ideal(toys, truth)
        replicas = Replicas(
            fits.deviances if is_free else fits.ratios,
            ideal / error,
            (fits.best - ideal) / error,
            error * jnp.sqrt(jnp.maximum(fits.curvatures, 0.0)),
        )
        estimate = lambda: experiments.estimate(toys, fits, is_free)  # noqa: E731
        return lax.cond(level < levels - 1, estimate, lambda: truth), replicas

    truth = jnp.broadcast_to(truth, (len(truth), len(indices)))
    return lax.scan(one_level, truth, jnp.arange(levels))[1]
