"""Feldman and Cousins' interval for a count (Phys. Rev. D 57, 3873), found without a grid.

As the mean λ moves away from the count n, its neighbours overtake it in likelihood ratio one by
one, at means that have a closed form. In stretch k, k counts outrank n, and n is accepted while
their probability is below the level. That probability has one maximum in λ, so a stretch holds
an accepted mean only if one of its two edges is accepted. Islands are therefore never missed.
"""

from typing import Any

import jax.numpy as jnp
from jax import lax

from dubio.counting.distribution import half_deviance, sloped_cdf
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array
from dubio.numerics.roots import bisect, solve


def unified_ends(
    count: Array, background: Array, cl: Array, is_monotonic: Array
) -> tuple[Array, Array]:
    """Return the least and the greatest signal that accept the count."""
    n, b, level = count[None], background[None], cl[None]
    sides = jnp.array([-1.0, 1.0])[:, None]

    def edges(k: Array, side: Array) -> tuple[Array, Array]:
        """Return the near and far means of stretch k, and whether each accepts the count."""
        steps = jnp.stack([jnp.maximum(k, 1), k + 1])
        means = _tie(n[None], n[None] + side[None] * steps, b[None])
        return means, _outranking(n[None], (side * k)[None], means) < level[None]

    def halve(ends: Array) -> Array:
        middle = jnp.floor(ends.mean(0))
        is_inside = edges(middle, sides)[1].any(0) | (middle == ends[0])
        return jnp.where(is_inside[None], *map(jnp.stack, [(middle, ends[1]), (ends[0], middle)]))

    tied = jnp.maximum(jnp.floor(background) - count, 0)
    beyond = tied + jnp.ceil(16 * jnp.sqrt(jnp.maximum(count, background))) + 200
    ends = jnp.array([[0 * count, tied], [jnp.where(count > background, count + 1, 1), beyond]])
    last = lax.while_loop(lambda ends: (ends[1] - ends[0] > 1).any(), halve, ends)[0]

    # Rows 0 and 1 are the two ends. The others are islands that a larger background would open.
    k = jnp.concatenate([last, last[1:] + jnp.arange(3.0)[:, None]])
    side = jnp.array([-1.0, 1.0, 1.0, 1.0, 1.0])[:, None]
    (near, far), (is_near, is_far) = edges(k, side)
    overtaker = n + k + 1
    opens = ~is_far[2:] & (is_monotonic > 0)[None]
    inside = jnp.where(is_far, far, near)
    outside = jnp.where(is_near & ~is_far, far, inside)
    inside = inside.at[2:].set(jnp.where(opens, overtaker[2:], far[2:]))
    outside = outside.at[2:].set(far[2:])

    def surplus(mean: Array) -> Array:
        return _outranking(n, side * k, mean) - level

    means = solve(surplus, inside, outside, (inside + outside) / 2)
    larger = bisect(
        lambda other: _tie(n, overtaker[2:], other) < means[2:],
        jnp.broadcast_to(b, opens.shape),
        jnp.where(opens, overtaker[2:], b),
    )
    opens &= larger < overtaker[2:] * (1 - 1e-12)  # at low levels, no background does
    raised = jnp.where(opens, means[2:] - larger, 0.0).max(0)
    lower = jnp.where(count > background, means[0] - background, 0.0)
    return lower, jnp.maximum(means[1] - background, raised)


def _tie(count: Array, other: Array, background: Array) -> Array:
    """Return the mean at which two counts rank alike, or the background if there is none."""
    count, other, background = jnp.broadcast_arrays(count, other, background)
    reference = jnp.maximum(jnp.maximum(count, background), 1.0)
    counts = jnp.stack([count, other])
    best = jnp.maximum(counts, background[None])
    means = jnp.stack([jnp.broadcast_to(reference, best.shape), best])
    deviances: Any = computed_once(half_deviance(counts[None], means))
    own, others = deviances[0] - deviances[1]
    mean = reference * jnp.exp((others - own) / (other - count))
    is_none = (other < 0) | (jnp.maximum(count, other) <= background)
    return computed_once(jnp.where(is_none, background, jnp.maximum(mean, background)))


def _outranking(count: Array, steps: Array, mean: Array) -> Array:
    """Return the probability of so many counts above `count`, or below it if they are negative."""
    edge = count + (steps > 0)
    tails = sloped_cdf(jnp.stack([edge, edge + steps]), mean[None])
    return jnp.abs(tails[0] - tails[1])
