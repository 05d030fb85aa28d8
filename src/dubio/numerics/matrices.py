"""Small symmetric matrices, with the batch on the last axis. Shape (N, L) is a diagonal matrix."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from dubio.numerics.elementary import computed_once, log
from dubio.numerics.precision import Array


def invert(matrix: Array) -> tuple[Array, Array]:
    """Return the inverse of a positive definite matrix, and the logarithm of its determinant.

    Gauss-Jordan sweeps fill the vector lanes, and beat a LAPACK call for each matrix.
    """
    if matrix.ndim == 2 or len(matrix) == 1:
        return 1 / matrix, log(diagonal(matrix)).sum(0)
    index = jnp.arange(len(matrix))

    def sweep(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        swept, log_determinant = state
        row = lax.dynamic_index_in_dim(swept, k, keepdims=False)
        pivot = lax.dynamic_index_in_dim(row, k)
        row = computed_once(jnp.where((index == k)[:, None], -1.0, row))
        is_kept = ((index != k)[:, None] & (index != k)[None])[..., None]
        swept = jnp.where(is_kept, swept, 0.0) - row[:, None] * computed_once(row / pivot)[None]
        return swept, log_determinant + log(pivot[0])

    start = matrix, jnp.zeros_like(matrix[0, 0])
    swept, log_determinant = lax.fori_loop(0, len(matrix), sweep, start, unroll=2)
    return -swept, log_determinant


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
