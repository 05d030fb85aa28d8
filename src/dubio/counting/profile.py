"""The likelihood ratio of the signal, with the nuisance parameters refitted at each signal.

The signal is σ times the nominal exposure. All three parameters are bounded below by zero.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.counting.distribution import half_deviance
from dubio.counting.model import Data, constraints
from dubio.counting.rows import over_rows
from dubio.model.likelihood import term_deviance, weight
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array

BLOCK = 248
# A doubted error makes a maximum of its own, in which it takes all the blame. Each start is:
# whether there is a signal, and which parameter to blame (3 is none).
_STARTS = np.array([[0, 3], [0, 0], [1, 3], [1, 0], [1, 1], [1, 2]])
_TOLERANCE = 1e-7  # of a step, in errors


class Profiled(NamedTuple):
    roots: Array  # √q, negative where the signal is below its best fit
    nuisances: Array  # (..., 3), as refitted


def profiled(data: Data, signal: Array, steps: int = 500) -> Profiled:
    """Return the profile at one signal for each row of flat data."""
    rows = data, signal, np.full(len(signal), steps)
    return over_rows(_profiled, rows, block=BLOCK, blocks_per_call=8)


def pull(count: Array, mean: Array, variance: Array) -> Array:
    """Return 1 − n/λ at the best compromise λ between a count and a Gaussian for its mean."""
    divisor = mean + variance + jnp.sqrt((mean - variance) ** 2 + 4 * variance * count)
    return jnp.where(divisor > 0, 2 * (mean - count) / divisor, 0.0)


def _profiled(data: Data, signal: Array, steps: Array) -> Profiled:
    count = data.observed
    values, errors, epsilon = computed_once((data.values.T, data.errors.T, data.epsilon.T))
    terms, is_free = computed_once(constraints(values, errors, epsilon)), errors > 0
    allowed = jnp.maximum(values, 0.0)
    inverse_errors = computed_once(jnp.where(is_free, 1 / errors, 0.0))

    def descend(signal: Array, blamed: Array) -> Array:
        def advance(state: Any) -> Any:
            here, _, step = state
            variances = jnp.where(is_free, 1 / weight(terms, here - values), 0.0)
            is_loose = (jnp.arange(3) == blamed) & (step == 0)
            variances = computed_once(variances * jnp.where(is_loose, 1e12, 1.0)[:, None])
            moved = _step(count, signal, values, variances, here)
            return moved, (jnp.abs(moved - here) * inverse_errors > _TOLERANCE).any(), step + 1

        start = jnp.where(values > 0, values, errors / 8), True, 0
        return lax.while_loop(lambda state: state[1] & (state[2] < steps[0]), advance, start)[0]

    def try_start(best: Array, start: Array) -> tuple[Array, None]:
        """Keep, without a signal and with it, the least deviance and its three parameters."""
        kind, blamed = start

        def improve() -> Array:
            here = descend(signal * kind, blamed)
            mean = signal * kind * here[1] * here[2] + here[0]
            penalties = computed_once(term_deviance(terms, here - values))
            deviance = computed_once(2 * half_deviance(count, mean) + penalties.sum(0))
            found = jnp.concatenate([deviance[None], here])
            return best.at[kind].set(jnp.where(found[:1] < best[kind, :1], found, best[kind]))

        return lax.cond(is_needed[blamed], improve, lambda: best), None

    # Two uncertain factors also give two maxima, as either can shrink.
    has_rival = (is_free[1] & is_free[2])[None] & (np.arange(3) > 0)[:, None]
    is_needed = jnp.append(((epsilon > 0) | has_rival).any(1), True)
    null, fitted = lax.scan(try_start, jnp.full((2, 4, len(count)), jnp.inf), _STARTS)[0]

    # A factor of zero hides any signal, at the cost of its own term.
    at_zero, least = computed_once(
        term_deviance(
            jax.tree.map(lambda x: x[None], terms), jnp.stack([-values, allowed - values])
        )
    )
    costs = jnp.where(is_free, at_zero - least, jnp.inf)
    first = costs[1] <= costs[2]
    hidden = jnp.stack(
        [null[0] + jnp.minimum(costs[1], costs[2]), null[1], ~first * null[2], first * null[3]]
    )
    fitted = jnp.where(hidden[:1] < fitted[:1], hidden, fitted)
    floor = jnp.where(count >= allowed[0], least.sum(0), null[0])
    is_above = signal * allowed[1] * allowed[2] >= count - allowed[0]
    roots = jnp.where(is_above, 1.0, -1.0) * jnp.sqrt(jnp.maximum(fitted[0] - floor, 0.0))
    return Profiled(roots, fitted[1:].T)


def _step(count: Array, signal: Array, values: Array, variances: Array, here: Array) -> Array:
    """Return the optimum for Gaussian terms of these variances, with the mean linearised."""
    slopes = signal * here[2], signal * here[1]
    mean = slopes[0] * values[1] + slopes[1] * (values[2] - here[2])
    spread = slopes[0] ** 2 * variances[1] + slopes[1] ** 2 * variances[2]
    free = computed_once(pull(count, mean + values[0], spread + variances[0]))
    background = values[0] - free * variances[0]
    force = computed_once(jnp.where(background < 0, pull(count, mean, spread), free))
    factors = (
        jnp.maximum(values[i] - force * slopes[i - 1] * variances[i], 1e-3 * here[i])
        for i in (1, 2)
    )
    return jnp.stack([jnp.maximum(background, 0.0), *factors])
