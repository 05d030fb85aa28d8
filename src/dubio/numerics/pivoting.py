"""A change of parameters that keeps least squares accurate where the weights are very unequal.

The normal equations lose the light rows beside a heavy one, whose own residual is then the
difference of two nearly equal numbers. So each parameter is first tied to one heavy row, its pivot,
where the values and all the other columns become exactly zero. That is the method of Peters and
Wilkinson, with complete pivoting. The batch is on the last axis.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from dubio.numerics.elementary import computed_once, fold
from dubio.numerics.matrices import first_largest, without_rounding
from dubio.numerics.precision import Array


class Pivoted(NamedTuple):
    """The problem for γ, where β = offset + basis × γ. The basis has the determinant 1."""

    values: Array  # (N, L)
    design: Array  # (N, P, L)
    offset: Array  # (P, L)
    basis: Array  # (P, P, L)
    pivots: Array  # (P, L): the row of each column, or −1 for a column of zeros

    @property
    def is_pivot(self) -> Array:
        """Where the design has its pivots."""
        return jnp.arange(len(self.values))[:, None, None] == self.pivots[None]


def pivoted(values: Array, design: Array, weights: Array) -> Pivoted:
    """Return the same problem, for values (N, L), a design (N, P, L) and rough weights (N, L)."""
    size, count, _ = design.shape
    (lanes,) = jnp.broadcast_shapes(values.shape[1:], design.shape[2:], weights.shape[1:])
    index, weights = jnp.arange(count)[:, None], lax.stop_gradient(weights)
    units = jnp.abs(lax.stop_gradient(design)).max(0) if count > 1 else jnp.ones((1, 1))

    def eliminate(state: Pivoted, _: Array) -> Pivoted:
        values, design, offset, basis, pivots = state
        inverse_units = jnp.where((pivots < 0) & (units > 0), 1 / units, 0.0)
        sizes = jnp.abs(lax.stop_gradient(design)) * inverse_units[None]
        chosen = computed_once(first_largest(weights * sizes.max(1) ** 2))
        value, row = computed_once((_at(values, chosen), _at(design, chosen)))
        sizes = jnp.abs(lax.stop_gradient(row)) * inverse_units
        is_chosen = (index == first_largest(sizes)[None]) & (sizes > 0)

        def column_of(x: Array) -> Array:
            return x[..., 0, :] if count == 1 else jnp.where(is_chosen[None], x, 0.0).sum(1)

        pivot, exists = column_of(row[None])[0], is_chosen.any(0)
        inverse = jnp.where(exists, 1 / jnp.where(exists, pivot, 1.0), 0.0)
        shift, column, direction = (
            computed_once(value * inverse),
            column_of(design),
            column_of(basis),
        )
        if count > 1:
            multiples = computed_once(jnp.where(is_chosen, 0.0, row * inverse[None]))[None]
            design = computed_once(without_rounding(design - column[:, None] * multiples, design))
            basis = basis - direction[:, None] * multiples
        values = computed_once(without_rounding(values - column * shift[None], values))
        pivots = jnp.where(is_chosen, chosen[None], pivots)
        return Pivoted(values, design, offset + direction * shift[None], basis, pivots)

    basis, offset = jnp.eye(count, dtype=design.dtype)[..., None], jnp.zeros((count, lanes))
    state = Pivoted(values, design, offset, basis, jnp.full((count, lanes), -1, jnp.int32))
    if count == 1:
        return eliminate(state, index)
    shapes = (size,), (size, count), (count,), (count, count), (count,)
    state = Pivoted(*(jnp.broadcast_to(x, (*y, lanes)) for x, y in zip(state, shapes, strict=True)))
    return fold(eliminate, state, index, weight=16)


def _at(rows: Array, chosen: Array) -> Array:
    """Return each lane's chosen entry of the first axis."""
    is_chosen = jnp.arange(len(rows))[:, None] == chosen[None]
    return jnp.where(is_chosen[:, None] if rows.ndim == 3 else is_chosen, rows, 0.0).sum(0)
