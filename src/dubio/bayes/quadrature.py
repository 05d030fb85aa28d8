"""Adaptive Gauss-Legendre quadrature along μ, on panels that start from the landmarks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from numpy.polynomial import legendre

from dubio.fitting.landmarks import Landmarks
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array

# Takes μ as anchor + offset, and returns one array for each integral, stacked along a first axis.
Integrand = Callable[[Array, Array], Array]

_ORDER = 16
_NODES, _WEIGHTS = legendre.leggauss(_ORDER)
# The integral, and the two highest Legendre coefficients, which bound its error generously.
_RULES = legendre.legvander(_NODES, _ORDER - 1).T[[0, -2, -1]] * _WEIGHTS
_RULES[1:] *= _ORDER / 2
_MAX_ROUNDS = 40


class Panels(NamedTuple):
    """Stretches μ = anchor + width × sinh t, for t from `low` to `high`."""

    anchor: Array
    width: Array
    low: Array
    high: Array


class Quadrature(NamedTuple):
    panels: Panels  # a pool, whose unused entries are empty
    integrals: Array  # (integrals, panels)
    errors: Array


def integrate(integrand: Integrand, panels: Panels) -> Quadrature:
    half = (panels.high - panels.low) / 2
    nodes = jnp.asarray(_NODES + 1, half.dtype)[:, None]
    offset, stretch = computed_once(
        locate(panels.width[None], panels.low[None] + half[None] * nodes)
    )
    samples = integrand(panels.anchor[None], offset) * (stretch * half[None])[None]
    sums = jnp.einsum("rn,inp->rip", jnp.asarray(_RULES, half.dtype), samples, precision="highest")
    return Quadrature(panels, sums[0], lax.stop_gradient(jnp.abs(sums[1]) + jnp.abs(sums[2])))


def locate(width: Array, t: Array) -> tuple[Array, Array]:
    """Return the offset from the anchor, and its derivative by t."""
    growth = jnp.exp(t)
    return width * (growth - 1 / growth) / 2, width * (growth + 1 / growth) / 2


def refine(
    integrand: Integrand, landmarks: Landmarks, reach: Array, excess: Callable[[Quadrature], Array]
) -> tuple[Quadrature, Array]:
    """Halve the worst panels until no `excess` is above 1. Also return whether that was reached."""
    left, right = landmarks.spans(reach)
    zeros = jnp.zeros_like(left)
    first = Panels(
        *(jnp.tile(x, 2) for x in landmarks),
        jnp.concatenate([left, zeros]),
        jnp.concatenate([zeros, right]),
    )
    count, splits = len(first.low), max(4, len(left) // 4)

    def spacious(x: Array) -> Array:
        return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, splits * _MAX_ROUNDS)])

    def split(pool: Quadrature, badness: Array, free: Array) -> tuple[Quadrature, Array]:
        is_used = jnp.arange(len(badness)) < free
        _, worst = lax.top_k(jnp.where(is_used, badness, -1.0).astype(jnp.float32), splits)
        anchor, width, low, high = (x[worst] for x in pool.panels)
        middle = (low + high) / 2
        pairs = (anchor, anchor), (width, width), (low, middle), (middle, high)
        halves = integrate(integrand, Panels(*map(jnp.concatenate, pairs)))
        places = jnp.concatenate([worst, free + jnp.arange(splits, dtype=worst.dtype)])
        pool = jax.tree.map(lambda old, new: old.at[..., places].set(new), pool, halves)
        return pool, lax.stop_gradient(excess(pool))

    # A scan that skips its last rounds, unlike a while loop, can be differentiated in reverse.
    def one_round(state: Any, free: Array) -> Any:
        return lax.cond(state[1].max() > 1, split, lambda *same: same[:2], *state, free), None

    pool = jax.tree.map(spacious, integrate(integrand, first))
    slots = count + splits * jnp.arange(_MAX_ROUNDS, dtype=jnp.int32)
    (pool, badness), _ = lax.scan(one_round, (pool, lax.stop_gradient(excess(pool))), slots)
    return pool, badness.max() <= 1
