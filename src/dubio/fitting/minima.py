"""The minima of the deviance along μ, of which there may be one for each measurement.

Descents start at every measurement, between every two, and on both sides of every kink. Most are
needless. A term's weight w falls with its distance, so from a to x, with no measurement between,

    score(x) ≥ Σ w_i(a) (y_i − x) = score(a) − (x − a) Σ w_i(a).

The deviance thus falls all along the reweighting step, and a start whose step passes another start
leads to the same minimum as that one. Measurements between add their largest weights to the sum.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from dubio.fitting.search import descend, lowest, midpoints, tolerance_for
from dubio.model.likelihood import derivatives, deviance
from dubio.model.terms import Terms, sum_terms
from dubio.numerics.batching import on_cpu
from dubio.numerics.elementary import computed_once, fold
from dubio.numerics.precision import Array

MANY = 100  # measurements; above this, whole stretches of starts are ruled out at once
_STRETCH = 32  # starts
_WORTH_SIFTING = 1024  # values in a block; fewer would not repay the compiling
_LANES = 2  # the starts of each row that descend together


class Minima(NamedTuple):
    """Where descents ended, with repeats. One that was not needed has an infinite deviance."""

    places: Array
    deviances: Array


def local_minima(terms: Terms) -> Minima:
    """Return every minimum. Above `MANY` measurements, the terms are of one dataset."""
    terms = lax.stop_gradient(terms)
    if len(terms.values) > MANY:
        return _by_stretches(terms)
    return _descended(terms, _starts(terms))


def global_minimum(terms: Terms) -> Array:
    """Return the lowest of the `local_minima`."""
    if len(terms.values) > MANY or terms.values.size <= _WORTH_SIFTING or not on_cpu():
        return lowest(*local_minima(terms))
    return _sifted(lax.stop_gradient(terms))


def _starts(terms: Terms) -> Array:
    return jnp.concatenate([terms.values, midpoints(terms.values), *_beside_jumps(terms)])


def _beside_jumps(terms: Terms) -> list[Array]:
    """With known errors, the deviance has a kink wherever a bias jumps. A step may cross it."""
    if terms.crossover is None:
        return []
    exists = (terms.crossover > 0) & (terms.crossover < jnp.inf)
    jump = jnp.sqrt(jnp.where(exists, terms.crossover, 0.0))
    return [terms.values + side * jump for side in (-1.001, -0.999, 0.999, 1.001)]


def _descended(terms: Terms, starts: Array, limits: tuple[Array, Array] | None = None) -> Minima:
    places, _ = descend(terms, starts, tolerance_for(starts, 1 / 3), limits)
    return Minima(places, deviance(terms, places))


def _falls(terms: Terms, places: Array) -> tuple[Array, Array]:
    """Return the score, less what rounding may have added to its size, and the total weight."""
    score, _, total = derivatives(terms, places)
    margin = tolerance_for(places, 1 / 3) * jnp.sqrt(total)
    return score - jnp.clip(score, -margin, margin), total


def _sifted(terms: Terms) -> Array:
    """Descend, in each row of a batch, from the starts whose step stops short of the next start.

    A few go at a time, and only as far as that next start, which takes over from there.
    """
    starts = computed_once(_starts(terms))
    steps = computed_once(jnp.divide(*_falls(terms, starts)))
    ahead = computed_once(_next_starts(starts, steps < 0))
    is_needed = computed_once(jnp.abs(ahead - starts) > jnp.abs(steps))
    lanes = jnp.arange(1, min(len(starts), _LANES) + 1, dtype=starts.dtype)[:, None]
    count = is_needed.sum(0).max()

    def take_turn(state: Any) -> Any:
        best, done = state
        own, limit = computed_once(_numbered((starts, ahead), is_needed, lanes + done))
        found = _descended(terms, own, (jnp.minimum(own, limit), jnp.maximum(own, limit)))
        places, deviances = (jnp.concatenate(x) for x in zip(best, found, strict=True))
        best = Minima(lowest(places, deviances)[None], jnp.nanmin(deviances, 0, keepdims=True))
        return best, done + len(lanes)

    nothing = Minima(jnp.full_like(starts[:1], jnp.nan), jnp.full_like(starts[:1], jnp.inf))
    return lax.while_loop(lambda state: state[1] < count, take_turn, (nothing, 0))[0].places[0]


def _next_starts(starts: Array, is_leftward: Array) -> Array:
    """Return the nearest start on one side of each. A start that repeats another gets itself."""
    side = jnp.where(is_leftward, -1.0, 1.0)
    order = jnp.arange(len(starts), dtype=starts.dtype)

    def nearer(nearest: Array, other: tuple[Array, Array]) -> Array:
        place = side * other[0][None]
        is_ahead = jnp.where(other[1] < order[:, None], place >= own, place > own)
        return jnp.where(is_ahead & (place < nearest), place, nearest)

    own = side * starts
    return side * fold(nearer, jnp.full_like(starts, jnp.inf), (starts, order))


def _numbered(arrays: tuple[Array, ...], is_counted: Array, numbers: Array) -> tuple[Array, ...]:
    """Return each row's counted entries with these numbers, from 1, or else its last one."""

    def take(state: Any, entry: Any) -> Any:
        chosen, count = state
        is_taken = entry[1][None] & (count[None] < numbers)
        chosen = tuple(
            jnp.where(is_taken, x[None], y) for x, y in zip(entry[0], chosen, strict=True)
        )
        return chosen, count + entry[1]

    zeros = jnp.zeros_like(arrays[0][0])
    return fold(take, ((zeros[None] * numbers,) * len(arrays), zeros), (arrays, is_counted))[0]


def _by_stretches(terms: Terms) -> Minima:
    """Sort the starts, and descend from those in stretches where the deviance may turn."""
    shape = terms.values.shape[1:]
    terms = computed_once(Terms(*(x if x is None else x.ravel() for x in terms)))
    ordered = jnp.sort(terms.values)
    halves = jnp.append(ordered[:-1] + ordered[1:], 2 * ordered[-1]) / 2
    starts = jnp.stack([ordered, halves], 1).ravel()
    if terms.crossover is not None:
        starts = jnp.sort(jnp.concatenate([starts, *_beside_jumps(terms)]))
    stride = _STRETCH - 1  # neighbours share an end
    starts = jnp.pad(starts, (0, -(len(starts) - 1) % stride), "edge")
    edges = computed_once(starts[::stride])

    def largest_weight(term: Terms, low: Array, high: Array) -> tuple[Array]:
        known = 0.0 if term.known is None else term.known
        is_between = (term.values > low) & (term.values < high)
        return (jnp.where(is_between, term.precision / (1 + known * term.precision), 0.0),)

    (between,) = sum_terms(largest_weight, 1, terms, edges[:-1], edges[1:])
    (score, total), length = _falls(terms, edges), jnp.diff(edges)
    falls = score[:-1] > length * (total[:-1] + between)
    rises = -score[1:] > length * (total[1:] + between)

    def visit(state: Any) -> Any:
        minima, is_left = state
        index = jnp.argmax(is_left)
        found = _descended(terms, lax.dynamic_slice(starts, (index * stride,), (_STRETCH,)))
        minima = Minima(*(x.at[index].set(new) for x, new in zip(minima, found, strict=True)))
        return minima, is_left.at[index].set(False)

    nothing = Minima(*[jnp.full((len(length), _STRETCH), jnp.inf, starts.dtype)] * 2)
    minima, _ = lax.while_loop(lambda state: state[1].any(), visit, (nothing, ~(falls | rises)))
    return Minima(*(x.reshape(-1, *shape) for x in minima))
