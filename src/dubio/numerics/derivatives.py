"""Custom derivatives, and rules that change derivatives and leave values alone.

A derivative that does not exist is made infinite by overflow. Unlike a product with infinity, that
leaves zero in the directions which do not involve it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from dubio.numerics.precision import Array


def custom_jvp(function: Callable[..., Any], static: tuple[int, ...] = ()) -> Any:
    """Do as `jax.custom_jvp`, with a rule that also holds in a second derivative through a scan.

    Reverse mode strips the rules from a scan's body, but leaves a checkpoint whole.
    """
    ruled: Any = jax.custom_jvp(function, static)
    policy = jax.checkpoint_policies.everything_saveable
    kept = jax.checkpoint(ruled, prevent_cse=False, policy=policy, static_argnums=static)
    vars(kept)["defjvp"] = ruled.defjvp
    return kept


def define_slope(function: Any, tangent_of: Callable[..., Array]) -> None:
    """Give a `custom_jvp` the rule `tangent_of(the first argument's tangent, *arguments)`."""
    function.defjvp(lambda given, moves: (function(*given), tangent_of(moves[0], *given)))


def _overflowed(tangent: Array, is_wanted: Array, otherwise: Array) -> Array:
    largest = float(jnp.finfo(tangent.dtype).max)
    return tangent * jnp.where(is_wanted, largest, otherwise) * jnp.where(is_wanted, largest, 1.0)


def is_moving(tangent: Any) -> bool:
    """Return whether a rule with symbolic zeros has been given a real tangent."""
    return not isinstance(tangent, SymbolicZero) and jnp.issubdtype(tangent.dtype, jnp.floating)


@custom_jvp
def change(x: Array) -> Array:
    """Return zeros that have the derivatives of x. Unless those are taken, x is never computed."""
    return jnp.zeros_like(x)


define_slope(change, lambda tangent, _: tangent)


@custom_jvp
def steep(x: Array, is_wanted: Array) -> Array:
    """Return zeros whose slope is infinite if wanted, and else zero."""
    return jnp.zeros_like(x)


define_slope(steep, lambda tangent, _, is_wanted: _overflowed(tangent, is_wanted, 0.0))


@custom_jvp
def no_second_derivative(x: Array, is_wanted: Array) -> Array:
    """Return zeros whose slope is zero too, and whose second derivative is infinite if wanted."""
    return jnp.zeros_like(x)


define_slope(no_second_derivative, lambda tangent, x, is_wanted: tangent * steep(x, is_wanted))


@custom_jvp
def square(x: Array) -> Array:
    """Return x² for x ≥ 0, in such a way that `root` recovers the derivative by x even at zero."""
    return x * x


@square.defjvp
def _square_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    x = primals[0] + 16 * float(jnp.finfo(primals[0].dtype).tiny) ** 0.5
    return x * x, 2 * x * tangents[0]


@custom_jvp
def root(x: Array) -> Array:
    """Return √x. It has no slope at zero, and near zero rounding leaves no second derivative."""
    return jnp.sqrt(x)


@root.defjvp
def _root_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x,), result = primals, root(*primals)
    slope = 0.5 / jnp.where(x == 0, 1.0, result) + steep(x, x < jnp.finfo(x.dtype).eps)
    return result, _overflowed(tangents[0], x == 0, slope)


@custom_jvp
def floored(x: Array) -> Array:
    """Return max(x, 0). The floor only removes rounding, so it leaves the derivatives alone."""
    return jnp.maximum(x, 0.0)


define_slope(floored, lambda tangent, _: tangent)


@custom_jvp
def undefined_where_nan(results: Any, rows: Any, shared: Any) -> Any:
    """Return the results, where one that is NaN has no derivative by its row or by what is shared.

    The `where` that blanked it would otherwise give it a plausible derivative of zero.
    """
    return results


def _undefined_where_nan_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    results = undefined_where_nan(*primals)
    rows, shared = (filter(is_moving, jax.tree.leaves(x)) for x in tangents[1:])
    moves = [x.sum(range(1, x.ndim)) for x in rows] + [x.sum()[None] for x in shared]

    def marked(result: Array, tangent: Any) -> Any:
        if not is_moving(tangent) or not moves:
            return tangent
        move = lax.broadcast_in_dim(sum(moves), result.shape, (0,)).astype(result.dtype)
        return tangent + _overflowed(move, jnp.isnan(result), 0.0)

    return results, jax.tree.map(marked, results, tangents[0])


undefined_where_nan.defjvp(_undefined_where_nan_jvp, symbolic_zeros=True)
