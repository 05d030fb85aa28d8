"""Small matrices, with the batch on the last axis. Shape (N, L) is a diagonal matrix.

None of this calls LAPACK. Its batched calls block XLA's threads, and two at once can deadlock.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.numerics.derivatives import change
from dubio.numerics.elementary import computed_once, fold, log
from dubio.numerics.precision import Array


def invert(matrix: Array, is_symmetric: bool = True) -> tuple[Array, Array]:
    """Return the inverse of a positive definite matrix, and the logarithm of its determinant.

    Gauss-Jordan sweeps fill the vector lanes, and need no pivoting.
    """
    if matrix.ndim == 2 or len(matrix) == 1:
        return 1 / matrix, log(diagonal(matrix)).sum(0)
    return _swept(matrix, is_symmetric)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _swept(matrix: Array, is_symmetric: bool) -> tuple[Array, Array]:
    index = jnp.arange(len(matrix))

    def sweep(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        swept, log_determinant = state
        row = lax.dynamic_index_in_dim(swept, k, keepdims=False)
        pivot = lax.dynamic_index_in_dim(row, k)
        row = computed_once(jnp.where((index == k)[:, None], -1.0, row))
        column = row
        if not is_symmetric:
            column = jnp.where(
                (index == k)[:, None], -1.0, lax.dynamic_index_in_dim(swept, k, 1, False)
            )
        is_kept = ((index != k)[:, None] & (index != k)[None])[..., None]
        swept = jnp.where(is_kept, swept, 0.0) - column[:, None] * computed_once(row / pivot)[None]
        return swept, log_determinant + log(-pivot[0])

    start = -matrix, jnp.zeros_like(matrix[0, 0])  # the sweeps change the inverse's sign
    return lax.fori_loop(0, len(matrix), sweep, start, unroll=2)


@_swept.defjvp
def _swept_jvp(is_symmetric: bool, primals: Any, tangents: Any) -> tuple[Any, Any]:
    result = _swept(*primals, is_symmetric)
    turned = result[0] if is_symmetric else result[0].swapaxes(0, 1)
    moved = wide_inner(turned, wide_inner(tangents[0].swapaxes(0, 1), result[0]))
    return result, (-moved, (turned * tangents[0]).sum((0, 1)))


@jax.custom_jvp
def solved(matrix: Array, inverse: Array, columns: Array) -> Array:
    """Return `times(inverse, columns)`, whose derivative then needs none of the inverse."""
    return times(inverse, columns)


@solved.defjvp
def _solved_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    result = computed_once(solved(*primals))
    return result, times(primals[1], computed_once(tangents[2] - times(tangents[0], result)))


def correlate(covariance: Array, normal: Array) -> Array:
    """Return the product of the covariance's Cholesky factor with `normal`, of shape (N, L)."""
    if covariance.ndim == 2:
        return jnp.sqrt(covariance) * normal
    index = jnp.arange(len(covariance))

    def eliminate(rest: Array, k: Array) -> tuple[Array, Array]:
        row = lax.dynamic_index_in_dim(rest, k, keepdims=False)
        pivot = lax.dynamic_index_in_dim(row, k)
        column = computed_once(jnp.where((index >= k)[:, None], row / jnp.sqrt(pivot), 0.0))
        return rest - column[:, None] * column[None], column

    return inner(lax.scan(eliminate, covariance, index)[1], normal)


def orthonormalise(columns: Array, target: Array) -> tuple[Array, Array, Array, Array]:
    """Return R, R⁻¹ and Qᵀ target for the QR factors of (N, P, L), and whether R is regular."""
    size, count, _ = columns.shape
    if count == 1:
        length = jnp.sqrt((columns**2).sum(0))
        factor = jnp.where(length > 0, length, 1.0)[None]
        return factor, 1 / factor, inner(columns / factor, target), length[0] > 0
    index = jnp.arange(count + 1)[:, None]

    def project_out(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        """Take one Gram-Schmidt step, on the columns and on an identity below them."""
        stack, sizes = state
        length = jnp.sqrt((stack[:size, k] ** 2).sum(0))
        unit = stack[:, k] / jnp.where(length > 0, length, 1.0)[None]
        row = jnp.where(index >= k, inner(stack[:size], unit[:size]), 0.0)
        removed = unit[:, None] * row[None]
        sizes = jnp.where((index > k)[None], sizes + jnp.abs(removed), 0.0)
        rest = without_rounding(stack - removed, 4 * sizes)
        return (jnp.where((index == k)[None], unit[:, None], rest), sizes), row

    (lanes,) = jnp.broadcast_shapes(columns.shape[2:], target.shape[1:])
    identity = jnp.broadcast_to(jnp.eye(count)[..., None], (count, count, lanes))
    columns = jnp.concatenate([jnp.broadcast_to(columns, (size, count, lanes)), identity])
    target = jnp.pad(jnp.broadcast_to(target, (size, lanes)), ((0, count), (0, 0)))
    stack = jnp.concatenate([columns, target[:, None]], 1)
    (stack, _), rows = lax.scan(project_out, (stack, jnp.abs(stack)), index[:-1, 0])
    is_regular = (diagonal(rows[:, :-1]) > 0).all(0)
    factor, inverse = (
        jnp.where(is_regular[None, None], x[:, :-1], identity) for x in (rows, stack[size:])
    )
    return factor, inverse, jnp.where(is_regular[None], rows[:, -1], 0.0), is_regular


def without_rounding(differences: Array, sizes: Array) -> Array:
    """Zero the differences that are only the rounding of such sizes, and keep their derivatives.

    A heavy weight would make that rounding count for more than all the other rows.
    """
    found = lax.stop_gradient(differences)
    is_rounding = jnp.abs(found) < 4 * jnp.finfo(found.dtype).eps * jnp.abs(sizes)
    return jnp.where(is_rounding, change(differences), differences)


def first_largest(scores: Array) -> Array:
    """Do as `argmax` over the first axis, which XLA's CPU backend does not vectorise."""
    index = lax.broadcasted_iota(jnp.int32, scores.shape, 0)
    return jnp.where(scores == scores.max(0, keepdims=True), index, len(scores) - 1).min(0)


def by_lane(is_new: Array, new: Any, old: Any) -> Any:
    """Return the pytree that is `new` in some lanes, and `old` in the rest."""
    return jax.tree.map(
        lambda x, y: jnp.where(lax.broadcast_to_rank(is_new, y.ndim), x, y), new, old
    )


def chosen_of(array: Array, index: Array) -> Array:
    """Return for each lane its own entry of the first axis."""
    return jnp.take_along_axis(array, lax.broadcast_to_rank(index, array.ndim), 0, mode="clip")[0]


def diagonal(matrix: Array) -> Array:
    if matrix.ndim == 2:
        return matrix
    return matrix.reshape(len(matrix) ** 2, -1)[:: len(matrix) + 1]


def with_diagonal_added(matrix: Array, added: Array) -> Array:
    return matrix + jnp.where(np.eye(len(matrix), dtype=bool)[..., None], added[None], 0.0)


def times(matrix: Array, columns: Array) -> Array:
    """Return the product with `columns` of shape (N, L) or (N, M, L)."""
    if matrix.ndim == 2:
        return (matrix if columns.ndim == 2 else matrix[:, None]) * columns
    return inner(matrix, columns)


def inner(left: Array, right: Array) -> Array:
    """Return leftᵀ right, for `left` of shape (N, M, L)."""
    if right.ndim == 2:
        return (left * right[:, None]).sum(0)
    return (left[:, :, None] * right[:, None]).sum(0)


def wide_inner(left: Array, right: Array) -> Array:
    """Do as `inner` for many columns on both sides: far faster, though slower to compile."""
    left, right = computed_once((left, right))
    zeros = jnp.zeros(jnp.broadcast_shapes(left[0, :, None].shape, right[:1].shape), left.dtype)
    summed = fold(lambda total, x: total + x[0][:, None] * x[1][None], zeros, (left, right))
    return computed_once(summed)
