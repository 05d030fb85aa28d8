"""Roots: find them by any means, and differentiate them implicitly."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from dubio.numerics.derivatives import custom_jvp
from dubio.numerics.precision import Array

_MAX_STEPS = 500
Equation = Callable[[Array, Any], Array]


@functools.partial(custom_jvp, static=(0,))
def implicit_root(equation: Equation, root: Array, parameters: Any) -> Array:
    """Give derivatives to a `root` that solves `equation(root, parameters) = 0` elementwise."""
    return root


@implicit_root.defjvp
def _implicit_root_jvp(equation: Equation, primals: Any, tangents: Any) -> tuple[Array, Array]:
    root, parameters = implicit_root(equation, *primals), primals[1]
    _, push = jax.jvp(lambda moved: equation(root, moved), (parameters,), (tangents[1],))
    _, slope = jax.jvp(lambda moved: equation(moved, parameters), (root,), (jnp.ones_like(root),))
    return root, -push / jnp.where(slope == 0, jnp.inf, slope)


def solve(function: Callable[[Array], Array], below: Array, above: Array, start: Array) -> Array:
    """Return a root, elementwise, by Newton steps that stay inside a shrinking bracket.

    `function` is negative at `below`, positive at `above`, and scaled so that 1 is a large value.
    """
    tolerance = float(jnp.finfo(start.dtype).eps) ** 0.8

    def advance(state: Any) -> Any:
        x, below, above, _, count = state
        value, slope = jax.jvp(function, (x,), (jnp.ones_like(x),))
        below, above = jnp.where(value < 0, x, below), jnp.where(value < 0, above, x)
        newton = x - value / slope
        is_trusted = ((newton > below) == (newton < above)) & (newton != below) & (newton != above)
        is_trusted &= jnp.isfinite(newton) & (count % 8 != 7)  # bisect now and then, lest it crawl
        moved = jnp.where(is_trusted, newton, (below + above) / 2)
        moved = jnp.where((jnp.abs(value) > tolerance) & (newton != x), moved, x)
        return moved, below, above, (jnp.abs(moved - x) > 0).any(), count + 1

    state = (start, below, above, True, 0)
    return lax.while_loop(lambda state: state[3] & (state[4] < _MAX_STEPS), advance, state)[0]


def bisect(
    is_inside: Callable[[Array], Array], inside: Array, outside: Array, bits: Array = 64
) -> Array:
    """Return the boundary between two points, elementwise, to these bits of their distance."""

    def halve(state: Any) -> Any:
        ends, count = state
        middle = (ends[0] + ends[1]) / 2
        halves = jnp.stack([middle, ends[1]]), jnp.stack([ends[0], middle])
        return jnp.where(is_inside(middle)[None], *halves), count + 1

    steps = jnp.where(
        (inside != outside).any(), jnp.minimum(bits, jnp.finfo(inside.dtype).nmant), 0
    )
    return lax.while_loop(lambda x: x[1] < steps, halve, (jnp.stack([inside, outside]), 0))[0][0]
