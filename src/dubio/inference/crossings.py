"""Where the likelihood ratio of one dataset crosses a threshold."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax

from dubio.fitting.landmarks import Landmarks
from dubio.fitting.profile import CorrelatedProfile
from dubio.model.likelihood import Profile
from dubio.numerics.precision import Array
from dubio.numerics.roots import bisect, solve

AnyProfile = Profile | CorrelatedProfile

_PEAK_BITS = 20


def reach_to(profile: AnyProfile, landmarks: Landmarks, level: Array) -> Array:
    """Return a distance beyond each outer anchor where q is above `level`, or out of reach."""
    outer = jnp.array([0, -1])
    limit = profile.farthest * (jnp.ptp(landmarks.anchors) + landmarks.widths[outer])

    def is_short(reach: Array) -> Array:
        return profile.at(landmarks.anchors[outer] + reach * jnp.array([-1, 1])) <= level

    def extend(state: Any) -> Any:
        reach = jnp.where(state[1], 2 * state[0], state[0])
        return reach, is_short(reach) & (reach < limit)

    start = landmarks.widths[outer] / 2, jnp.ones(2, bool)
    return lax.while_loop(lambda state: state[1].any(), extend, start)[0]


def turning_points(profile: AnyProfile, landmarks: Landmarks, reach: Array) -> Array:
    """Return ascending points between which q is monotonic, from end to end of the reach.

    Every minimum is an anchor, so two neighbouring anchors have one maximum between them at most.
    """
    anchors, widths = landmarks
    bits: Array = _PEAK_BITS
    if isinstance(profile, Profile):  # a step is cheap, so count from the widths, not the gaps
        gaps = jnp.diff(anchors) / jnp.minimum(widths[:-1], widths[1:])
        bits += jnp.log2(gaps.max(initial=1.0))
    peaks = bisect(lambda mu: profile.score(mu) < 0, anchors[:-1], anchors[1:], bits)
    after = jnp.concatenate([peaks, anchors[-1:] + reach[1]])
    return jnp.concatenate([anchors[:1] - reach[0], jnp.stack([anchors, after], 1).ravel()])


def crossings(
    surplus: Callable[[Array], Array], points: Array, pieces: int, known: Array | None = None
) -> tuple[Array, Array]:
    """Return the ends (2 × pieces,) of the set where `surplus` ≤ 0, and how many of them are real.

    The others repeat the last real end. NaN marks a set that is empty or reaches an outer point, or
    a point where the surplus could not be computed. `known` is the surplus at the points.
    """
    known = surplus(points) if known is None else known
    is_inside = known <= 0
    changes = is_inside[:-1] != is_inside[1:]
    last = len(changes) - 1 - jnp.argmax(changes[::-1])
    count = jnp.minimum(changes.sum(), 2 * pieces)
    slots = jnp.arange(2 * pieces)
    index = jnp.argmax(jnp.cumsum(changes)[None] > slots[:, None], 1)
    index = jnp.where(slots < count - 1, index, last)
    starts_inside = is_inside[index]
    inner, outer = points[index + ~starts_inside], points[index + starts_inside]
    ends = solve(surplus, inner, outer, (inner + outer) / 2)
    is_bounded = ~is_inside[0] & ~is_inside[-1] & (known[index + starts_inside] < 1e29).all()
    return jnp.where(changes.any() & is_bounded, ends, jnp.nan), count
