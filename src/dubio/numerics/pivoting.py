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
from dubio.numerics.matrices import chosen_of, first_largest, without_rounding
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
    (size, count), weights = design.shape[:2], lax.stop_gradient(weights)
    if count == 1:
        return _about_heaviest(values, design, weights)
    (lanes,) = jnp.broadcast_shapes(values.shape[1:], design.shape[2:], weights.shape[1:])
    index, units = jnp.arange(count)[:, None], jnp.abs(lax.stop_gradient(design)).max(0)

    def eliminate(state: Pivoted, _: Array) -> Pivoted:
        values, design, offset, basis, pivots = state
        inverse_units = jnp.where((pivots < 0) & (units > 0), 1 / units, 0.0)
        sizes = jnp.abs(lax.stop_gradient(design)) * inverse_units[None]
        chosen = computed_once(first_largest(weights * sizes.max(1) ** 2))
        row = computed_once(chosen_of(design, chosen))
        sizes = jnp.abs(lax.stop_gradient(row)) * inverse_units
        is_chosen = (index == first_largest(sizes)[None]) & (sizes > 0)
        pivot, column, direction = (
            jnp.where(is_chosen[None], x, 0.0).sum(1) for x in (row[None], design, basis)
        )
        shift = computed_once(_ratio(chosen_of(values, chosen)[None], pivot))
        multiples = computed_once(jnp.where(is_chosen, 0.0, _ratio(row, pivot)))[None]
        return Pivoted(
            computed_once(without_rounding(values - column * shift, values)),
            computed_once(without_rounding(design - column[:, None] * multiples, design)),
            offset + direction * shift,
            basis - direction[:, None] * multiples,
            jnp.where(is_chosen, chosen[None], pivots),
        )

    start = Pivoted(
        jnp.broadcast_to(values, (size, lanes)),
        jnp.broadcast_to(design, (size, count, lanes)),
        jnp.zeros((count, lanes), design.dtype),
        jnp.broadcast_to(jnp.eye(count, dtype=design.dtype)[..., None], (count, count, lanes)),
        jnp.full((count, lanes), -1, jnp.int32),
    )
    return fold(eliminate, start, index, weight=32)  # a loop: unrolling doubles the compiling


def _about_heaviest(values: Array, design: Array, weights: Array) -> Pivoted:
    """Do as `pivoted` for one parameter, whose column stays as it is."""
    column = design[:, 0]
    chosen = first_largest(weights * lax.stop_gradient(column) ** 2)
    pivot = chosen_of(column, chosen)
    shift = computed_once(_ratio(chosen_of(values, chosen), pivot)[None])
    values, basis = (
        without_rounding(values - column * shift, values),
        jnp.ones_like(design[:1, :, :1]),
    )
    return Pivoted(values, design, shift, basis, jnp.where(pivot == 0, -1, chosen)[None])


def _ratio(entries: Array, pivot: Array) -> Array:
    return jnp.where(pivot == 0, 0.0, entries / jnp.where(pivot == 0, 1.0, pivot))
