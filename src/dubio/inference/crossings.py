"""Where the likelihood ratio of one dataset crosses a threshold."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax

from dubio.fitting.landmarks import Landmarks
from dubio.model.likelihood import Profile, derivatives
from dubio.numerics.precision import Array
from dubio.numerics.roots import bisect, solve


def reach_to(profile: Profile, landmarks: Landmarks, level: Array) -> Array:
    """Return a distance beyond each outer anchor at which q is above `level`."""
    outer = jnp.array([0, -1])

    def is_short(reach: Array) -> Array:
        return profile.at(landmarks.anchors[outer] + reach * jnp.array([-1, 1])) <= level

    def extend(state: Any) -> Any:
        reach = jnp.where(state[1], 2 * state[0], state[0])
        return reach, is_short(reach) & jnp.isfinite(reach)

    start = landmarks.widths[outer] / 2, jnp.ones(2, bool)
    return lax.while_loop(lambda state: state[1].any(), extend, start)[0]


def turning_points(profile: Profile, landmarks: Landmarks, reach: Array) -> Array:
    """Return ascending points between which q is monotonic, from end to end of the reach.

    Every minimum is an anchor, so two neighbouring anchors have one maximum between them at most.
    """
    anchors = landmarks.anchors
    peaks = bisect(lambda mu: derivatives(profile.terms, mu).score < 0, anchors[:-1], anchors[1:])
    after = jnp.concatenate([peaks, anchors[-1:] + reach[1]])
    return jnp.concatenate([anchors[:1] - reach[0], jnp.stack([anchors, after], 1).ravel()])


def crossings(surplus: Callable[[Array], Array], points: Array, pieces: int) -> tuple[Array, Array]:
    """Return the ends (2 × pieces,) of the set where `surplus` ≤ 0, and how many of them are real.

    The others repeat the last real end. NaN marks a set that is empty or reaches an outer point.
    """
    is_inside = surplus(points) <= 0
    changes = is_inside[:-1] != is_inside[1:]
    last = len(changes) - 1 - jnp.argmax(changes[::-1])
    count = jnp.minimum(changes.sum(), 2 * pieces)
    slots = jnp.arange(2 * pieces)
    index = jnp.argmax(jnp.cumsum(changes)[None] > slots[:, None], 1)
    index = jnp.where(slots < count - 1, index, last)
    starts_inside = is_inside[index]
    inner, outer = points[index + ~starts_inside], points[index + starts_inside]
    ends = solve(surplus, inner, outer, (inner + outer) / 2)
    return jnp.where(changes.any() & ~is_inside[0] & ~is_inside[-1], ends, jnp.nan), count
