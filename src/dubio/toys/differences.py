"""Derivatives of the results of fixed toys by central differences, which see a fit jump.

A parameter moves the border between two modes, and so changes the toys that lie on it by a finite
amount. No toy's own derivative shows that.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from dubio.errors import InputError
from dubio.numerics.derivatives import custom_jvp, is_moving
from dubio.numerics.precision import Array

MAX_PARAMETERS = 500
_STEP = 0.05  # of the parameter, or absolute where that changes nothing
_LARGEST_CHANGE = 0.1  # of the toys' scatter, over which their mean is then close to a parabola
_ATTEMPTS = 24


def differenced(function: Callable[[Array], Any], own: Array, is_live: Array) -> Any:
    """Return `function(own)`, a pytree of arrays with the toy axis first.

    It is differentiable by whatever the function closes over, and by the columns of `own` that are
    live. `own` is zero, with shape (toys, K), and each toy's results depend on its row alone.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(own)
    columns = _differenced(closed.jaxpr, list(closed.consts), own, is_live)
    leaves, structure = jax.tree.flatten(shapes)
    parts = jnp.split(columns, np.cumsum([x.size // len(own) for x in leaves])[:-1], 1)
    shaped = [x.reshape(y.shape) for x, y in zip(parts, leaves, strict=True)]
    return jax.tree.unflatten(structure, shaped)


def _evaluated(jaxpr: Any, closure: list[Array], own: Array) -> Array:
    return jnp.hstack([x.reshape(len(own), -1) for x in jax.core.eval_jaxpr(jaxpr, closure, own)])


@functools.partial(custom_jvp, static=(0,))
def _differenced(jaxpr: Any, closure: list[Array], own: Array, is_live: Array) -> Array:
    return _evaluated(jaxpr, closure, own)


def _differenced_jvp(jaxpr: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    closure, own, is_live = lax.stop_gradient(primals)
    results = _differenced(jaxpr, *primals)
    centre = lax.stop_gradient(results)
    moving = {i: x for i, x in enumerate(tangents[0]) if is_moving(x)}
    shared, unravel = ravel_pytree({i: closure[i] for i in moving})
    count, columns = len(shared), own.shape[1] * is_moving(tangents[1])
    if count + columns > MAX_PARAMETERS:
        raise InputError(
            f"the function depends on {count + columns} differentiated numbers, and the limit is "
            f'{MAX_PARAMETERS}; compute them from fewer inside it, or use gradient="pathwise"'
        )
    if count + columns == 0:
        return results, jnp.zeros_like(centre)
    point = jnp.concatenate([shared.astype(centre.dtype), jnp.zeros(columns, centre.dtype)])

    def slopes_by(index: Array, is_wanted: Array) -> Array:
        def at(number: Array) -> Array:
            moved = point.at[index].set(number)
            changed = unravel(moved[:count].astype(shared.dtype))
            constants = [changed.get(i, x) for i, x in enumerate(closure)]
            return _evaluated(jaxpr, constants, own + moved[None, count:] if columns else own)

        return _slopes(at, jnp.nan_to_num(point[index]), centre, is_wanted)

    is_wanted = jnp.concatenate([jnp.ones(count, bool), is_live[:columns]])
    slopes = lax.map(lambda x: slopes_by(*x), (jnp.arange(len(point)), is_wanted))
    tangent = jnp.tensordot(ravel_pytree(moving)[0].astype(centre.dtype), slopes[:count], 1)
    if columns:
        tangent += jnp.einsum("tk,ktr->tr", tangents[1], slopes[count:])
    return results, tangent


_differenced.defjvp(_differenced_jvp, symbolic_zeros=True)


class _Attempt(NamedTuple):
    step: Array
    side: Array  # 0 for a central difference, or the only direction that is valid
    slopes: Array  # (toys, results)
    is_done: Array  # (results,)
    may_grow: Array  # once, for the results whose change is lost in the rounding
    count: Array


def _slopes(at: Callable[[Array], Array], number: Array, centre: Array, is_wanted: Array) -> Array:
    """Return each toy's slope, with a step that is short enough for each result, or else NaN."""
    rounding, magnitude = float(jnp.finfo(centre.dtype).eps), jnp.abs(centre).mean(0)
    scatter = jnp.abs(centre - centre.mean(0, keepdims=True)).mean(0)
    allowed = jnp.maximum(_LARGEST_CHANGE * scatter, rounding**0.5 * magnitude)
    shortest = rounding**0.7 * jnp.abs(number)

    def attempt(last: _Attempt) -> _Attempt:
        places = number + last.step * jnp.where(
            last.side == 0, jnp.array([1, -1]), last.side * jnp.array([1, 2])
        )
        (a, b), changes = places - number, lax.map(at, places) - centre[None]
        slopes = (changes[0] * (b / a) - changes[1] * (a / b)) / (b - a)  # of the parabola
        size = jnp.nan_to_num(jnp.abs(changes).mean((0, 1)), nan=jnp.inf)
        is_final = last.count == _ATTEMPTS - 1
        is_shortest = is_final | (last.step <= shortest)
        is_short = (size <= allowed) | (is_shortest & (scatter == 0))
        is_long = ~last.is_done & ~is_short & ~is_shortest
        is_lost = last.may_grow & (size <= rounding ** (2 / 3) * magnitude) & ~is_final
        is_invalid = (jnp.isnan(changes).all(1) & is_long[None]).any(1)
        turns = (last.side == 0) & (is_invalid[0] != is_invalid[1])
        ratio = jnp.min(allowed / size / 2, where=is_long, initial=0.5)
        shorter = jnp.maximum(last.step * jnp.where(turns, 0.5, ratio.clip(1 / 64)), shortest)
        return _Attempt(
            jnp.where(is_long.any(), shorter, _STEP),
            jnp.where(turns, jnp.where(is_invalid[0], -1, 1), last.side),
            jnp.where((is_short & ~last.is_done)[None], slopes, last.slopes),
            last.is_done | ~(is_long | is_lost),
            last.may_grow & is_long.any(),
            last.count + 1,
        )

    is_zero = jnp.abs(number) < float(jnp.finfo(centre.dtype).tiny) ** 0.9
    step = jnp.where(is_zero, _STEP, _STEP * jnp.abs(number))
    first = _Attempt(
        step,
        jnp.zeros((), int),
        jnp.full_like(centre, jnp.where(is_wanted, jnp.nan, 0.0)),
        ~is_wanted | ~jnp.isfinite(magnitude),
        step < _STEP,
        jnp.zeros((), int),
    )
    return lax.while_loop(lambda state: ~state.is_done.all(), attempt, first).slopes
