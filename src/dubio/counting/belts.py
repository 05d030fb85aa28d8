"""Neyman's construction for a count n ~ Poisson(signal + background), with no grid of counts."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtri

from dubio.counting.distribution import gamma_cdf, gamma_quantile, half_deviance, poisson_quantile
from dubio.counting.inputs import checked_events, checked_level, checked_mean, together
from dubio.counting.rows import over_rows
from dubio.counting.unified import unified_ends
from dubio.inference.neyman import ORDERINGS, Bounds
from dubio.model.checks import require_choice
from dubio.numerics.batching import over_batch
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array

_NEGLIGIBLE = 1e-18


class Acceptance(NamedTuple):
    """The least and the greatest count that a signal accepts."""

    first: Array
    last: Array


def poisson_belt(
    signal: Any, background: Any = 0.0, *, cl: Any = 0.9, ordering: str = "feldman-cousins"
) -> Acceptance:
    """Return the counts that each signal accepts. The numbers broadcast.

    >>> [int(n) for n in poisson_belt(0.5, background=3)]
    [0, 6]
    """
    require_choice("ordering", ordering, ORDERINGS)
    rows = together(
        signal=checked_mean("signal", signal),
        background=checked_mean("background", background),
        cl=checked_level("cl", cl),
    )
    kernel = _ranked if ordering == "feldman-cousins" else _between_tails
    options: dict[str, Any] = {} if kernel is _ranked else {"is_central": ordering == "central"}
    return over_batch(kernel, rows[0].shape, rows, block=248, blocks_per_call=16, **options)


def poisson_interval(
    count: Any,
    background: Any = 0.0,
    *,
    cl: Any = 0.9,
    ordering: str = "feldman-cousins",
    monotonic: bool = True,
) -> Bounds:
    """Return the confidence interval of the signal, which never under-covers. Numbers broadcast.

    It is the hull of the signals that accept the count. As in the tables of Feldman and Cousins,
    their upper end is raised to the highest that any larger background gives, unless `monotonic`
    is False. The other orderings give an empty interval for a count far below the background.

    >>> [round(float(end), 2) for end in poisson_interval(6, background=3)]
    [0.15, 8.47]
    """
    require_choice("ordering", ordering, ORDERINGS)
    rows = together(
        count=checked_events("count", count),
        background=checked_mean("background", background),
        cl=checked_level("cl", cl),
    )
    return ends_of(*rows, ordering=ordering, monotonic=monotonic)


def ends_of(
    count: Array, background: Array, cl: Array, *, ordering: str, monotonic: bool = True
) -> Bounds:
    """Do as `poisson_interval`, for valid arrays of one shape."""
    is_unified = ordering == "feldman-cousins"
    flag = cl * 0 + (monotonic if is_unified else ordering == "central")  # so it compiles once
    rows = tuple(x.ravel() for x in (count, background, cl, flag))
    ends = over_rows(unified_ends if is_unified else _tail_ends, rows, block=56, blocks_per_call=4)
    return Bounds(*(x.reshape(count.shape)[()] for x in ends))


def _tail_ends(count: Array, background: Array, cl: Array, is_central: Array) -> tuple[Array, ...]:
    tail = (1 - cl) / (1 + is_central)
    shapes = jnp.stack([jnp.maximum(count, 1), count + 1])
    lower, upper = gamma_quantile(shapes, jnp.stack([tail, 1 - tail])) - background[None]
    lower = jnp.where(is_central * count > 0, jnp.maximum(lower, 0), 0.0)
    return tuple(jnp.where(upper < 0, jnp.nan, x) for x in (lower, upper))


def _between_tails(signal: Array, background: Array, cl: Array, *, is_central: bool) -> Acceptance:
    tails = jnp.stack([(1 + cl) / 2, (1 - cl) / 2]) if is_central else cl[None]
    mean = jnp.broadcast_to(signal + background, tails.shape)
    counts = poisson_quantile(mean, computed_once(-ndtri(tails)), tails)
    return Acceptance(counts[0], counts[1] if is_central else jnp.full_like(cl, jnp.inf))


def _ranked(signal: Array, background: Array, cl: Array) -> Acceptance:
    """Grow the region from the mean, each time by the neighbour of higher likelihood ratio."""
    mean = signal + background
    inverse = 1 / jnp.where(mean > 0, mean, 1.0)
    # Below the background the best fit is no signal, and −ln R is a straight line in the count.
    slope = computed_once(jnp.log1p(signal / jnp.maximum(background, 1e-290)))

    def penalty(count: Array) -> Array:
        straight = signal - count * slope
        return computed_once(jnp.where(count <= background, straight, half_deviance(count, mean)))

    def grow(state: Any) -> Any:
        below, above, below_mass, above_mass, missing, worst = state
        left, right, is_open = penalty(below), penalty(above), missing > 0
        goes_left = computed_once((left <= right) & (below_mass > _NEGLIGIBLE))
        falls, rises = is_open & goes_left, is_open & ~goes_left
        return (
            below - falls,
            above + rises,
            jnp.where(falls, below_mass * below * inverse, below_mass),
            jnp.where(rises, above_mass * mean / (above + 1), above_mass),
            missing - jnp.where(goes_left, below_mass, above_mass),
            jnp.where(falls, left, jnp.where(rises, right, worst)),
        )

    mode = jnp.floor(mean)
    mass = gamma_cdf(mode, mean)[1]
    start = mode, mode + 1, mass, mass * mean / (mode + 1), cl, jnp.zeros_like(cl)
    below, above, *_, worst = lax.while_loop(lambda state: (state[4] > 0).any(), grow, start)
    # Counts on the straight line that tie, or that were too improbable to visit.
    farthest = jnp.where(slope > 0, jnp.ceil((signal - worst) / slope), 0.0)
    first = jnp.where(below <= background, jnp.clip(farthest, 0, below + 1), below + 1)
    return Acceptance(first, above - 1)
