"""The levels of toys behind the fast double bootstrap (Davidson and MacKinnon, 2007)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array
from dubio.toys.experiments import Experiments


class Replicas(NamedTuple):
    statistics: Array  # (levels, toys)
    controls: Array  # (levels, copies, toys)


def drawn_levels(experiments: Experiments, levels: int, is_free: bool = False) -> int:
    """Where conditioned toys have the exact law, a second level would only repeat the first."""
    return 1 if experiments.is_exact and not is_free else levels


def bootstrap(
    experiments: Experiments,
    truth: Array,
    words: Array,
    indices: Array,
    levels: int,
    is_free: bool = False,
) -> Replicas:
    """Return q(0) of Cowan's toys with these true errors, or their least deviance if μ `is_free`.

    One level is the plain bootstrap. Two allow for the truth being an estimate: toys of q are
    conditioned on it, and the second level draws one toy from the errors that each first-level toy
    estimates. That borrows the variates of the next toy: they are independent of its own, and much
    of the noise cancels.
    """
    is_conditioned, count = levels > 1 and not is_free, drawn_levels(experiments, levels, is_free)
    experiments, truth = experiments.rescaled(truth)
    variates = computed_once(experiments.variates(words, indices))

    def one_level(truth: Array, level: Array) -> tuple[Array, Replicas]:
        own: Any = variates
        if count > 1:
            own = computed_once(tuple(jnp.roll(x, level, 1) for x in variates))
        if is_conditioned:
            truth = computed_once(experiments.conditioned(truth, own))
        toys: Any = experiments.prepared(experiments.drawn(truth, own))  # type: ignore[arg-type]
        fits = experiments.fit(toys)
        replicas = Replicas(
            fits.deviances if is_free else fits.ratios, experiments.controls(toys, fits, truth)
        )
        if count == 1:
            return truth, replicas
        estimate = lambda: experiments.estimate(toys, fits, is_free)  # noqa: E731
        return lax.cond(level < count - 1, estimate, lambda: truth), replicas

    truth = jnp.broadcast_to(truth, (len(truth), len(indices)))
    return lax.scan(one_level, truth, jnp.arange(count))[1]
