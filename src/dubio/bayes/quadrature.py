"""Adaptive Gauss-Legendre quadrature along μ, on panels that start from the landmarks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from numpy.polynomial import legendre

from dubio.fitting.landmarks import Landmarks
from dubio.numerics.derivatives import custom_jvp
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array

# Takes μ as anchor + offset, and returns one array for each integral, stacked along a first axis.
# It is a pytree, so that the integrals can be differentiated by what it holds.
Integrand = Callable[[Array, Array], Array]

ORDER = 16
NODES, WEIGHTS = legendre.leggauss(ORDER)
# The integral, and the two highest Legendre coefficients, which bound its error generously.
_RULES = legendre.legvander(NODES, ORDER - 1).T[[0, -2, -1]] * WEIGHTS
_RULES[1:] *= ORDER / 2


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
    positions: Array  # of the panels along μ, from 0; those of the unused entries have gaps


def integrate(integrand: Integrand, panels: Panels, checked: int = 0) -> Quadrature:
    """Return the integrals over each panel, with error bounds for the first `checked` of them."""
    offset, stretch, half = _placed(panels)
    samples = computed_once(integrand(panels.anchor[None], offset) * (stretch * half)[None])

    def weighed(samples: Array, rule: Array) -> Array:
        return sum(float(weight) * samples[:, node] for node, weight in enumerate(rule))

    errors = sum(jnp.abs(weighed(samples[:checked], rule)) for rule in _RULES[1:])
    positions = jnp.arange(len(panels.low), dtype=jnp.int32)
    return Quadrature(panels, weighed(samples, _RULES[0]), errors, positions)


def nodes_of(panels: Panels) -> tuple[Array, Array]:
    """Return the offsets from the anchors and the weights, each of shape (nodes, panels)."""
    offset, stretch, half = _placed(panels)
    return offset, stretch * half * jnp.asarray(WEIGHTS, half.dtype)[:, None]


def _placed(panels: Panels) -> tuple[Array, Array, Array]:
    half = (panels.high - panels.low)[None] / 2
    nodes = jnp.asarray(NODES + 1, half.dtype)[:, None]
    offset, stretch = computed_once(locate(panels.width[None], panels.low[None] + half * nodes))
    return offset, stretch, half


def locate(width: Array, t: Array) -> tuple[Array, Array]:
    """Return the offset from the anchor, and its derivative by t."""
    growth = jnp.exp(t)
    return width * (growth - 1 / growth) / 2, width * (growth + 1 / growth) / 2


def refine(
    integrand: Integrand, landmarks: Landmarks, reach: Array, tolerances: Array, floor: Array
) -> tuple[Quadrature, Array]:
    """Split the worst panels until all are accurate, and also return whether they became so.

    The first integrals each have a tolerance, relative to the panel's own share of the whole, but
    at least to the share `floor`.
    """
    fixed, tolerances, floor = lax.stop_gradient((integrand, tolerances, floor))
    left, right = landmarks.spans(reach)
    zeros = jnp.zeros_like(left)
    first = Panels(
        jnp.repeat(landmarks.anchors, 2),
        jnp.repeat(landmarks.widths, 2),
        jnp.stack([left, zeros], 1).ravel(),
        jnp.stack([zeros, right], 1).ravel(),
    )
    count, checked = len(first.low), len(tolerances)
    splits, spare = 8 * (1 + count // 128), 128 + count

    def badness(pool: Quadrature) -> Array:
        sizes = jnp.abs(pool.integrals[:checked])
        allowed = tolerances[:, None] * (sizes + floor * sizes.sum(1, keepdims=True))
        return jnp.where(tolerances[:, None] < jnp.inf, pool.errors / allowed, 0.0).max(0)

    def split(state: Any) -> Any:
        pool, excess, free = state
        # Ties go to the lowest index, so an empty entry of the pool is never among the worst.
        _, worst = lax.top_k(excess.astype(jnp.float32), min(splits, count))
        anchor, width, low, high = (x[worst] for x in pool.panels)
        # The geometric mean of 1 + |t|, since a long panel has its features near the anchor.
        middle = low + (high - low) / (1 + jnp.sqrt((1 + jnp.abs(high)) / (1 + jnp.abs(low))))
        pairs = (anchor, anchor), (width, width), (low, middle), (middle, high)
        halves = integrate(fixed, Panels(*map(jnp.concatenate, pairs)), checked)
        places = jnp.concatenate([worst, free + jnp.arange(len(worst), dtype=worst.dtype)])
        is_later = pool.positions[None] > pool.positions[worst, None]
        pool = pool._replace(positions=pool.positions + is_later.sum(0, jnp.int32))
        own = pool.positions[worst]
        halves = halves._replace(positions=jnp.concatenate([own, own + 1]))
        pool = jax.tree.map(lambda old, new: old.at[..., places].set(new), pool, halves)
        return pool, badness(pool), free + len(worst)

    def spacious(x: Array) -> Array:
        return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, spare)])

    pool = jax.tree.map(spacious, integrate(fixed, first, checked))
    pool = pool._replace(positions=jnp.arange(count + spare, dtype=jnp.int32))
    pool, excess, _ = lax.while_loop(
        lambda state: (state[1].max() > 1) & (state[2] + splits <= count + spare),
        split,
        (pool, badness(pool), jnp.int32(count)),
    )
    return pool._replace(integrals=_known_integrals(integrand, pool)), excess.max() <= 1


@custom_jvp
def _known_integrals(integrand: Integrand, pool: Quadrature) -> Array:
    """Return the pool's integrals. Their derivatives are those of the integrand on fixed panels."""
    return pool.integrals


@_known_integrals.defjvp
def _known_integrals_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    panels = primals[1].panels
    return jax.jvp(lambda moved: integrate(moved, panels).integrals, primals[:1], tangents[:1])
