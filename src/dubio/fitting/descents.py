"""Descents of a correlated model's deviance in ln τ.

All of a block's descents wait in one queue, and each vector lane takes the next as soon as it is
free, so neither a slow row nor one with many starts holds up the others.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.model.solution import Solution, solve_at
from dubio.model.system import System, lane_count
from dubio.numerics.elementary import computed_once
from dubio.numerics.precision import Array

_MAX_STEPS = 200
_RETREAT = 3.0
_PATIENCE = 40  # steps before the tolerance widens, for a descent that has met the rounding


class Minima(NamedTuple):
    """Where each start of each row ended. A start that was not needed has an infinite deviance."""

    log_scales: Array  # (starts, K, L)
    deviances: Array  # (starts, L)
    is_settled: Array

    def best(self) -> "Minima":
        """Return the lowest of each row, without the first axis."""
        index = jnp.argmin(self.deviances, 0)
        lanes = jnp.arange(len(index))
        return Minima(
            self.log_scales[index, :, lanes].T,
            self.deviances[index, lanes],
            self.is_settled[index, lanes],
        )


class _Lanes(NamedTuple):
    job: Array  # start × rows + row; the end of the table once the queue is empty
    point: Array  # (K, lanes)
    step: Array  # the last accepted update
    updated: Array  # where it led
    deviance: Array
    age: Array


def descend(system: System, starts: Array, is_wanted: Array, tolerance: Array) -> Minima:
    """Return where the wanted starts, of shape (J, K, L), end. Each row has a tolerance."""
    count, scales, rows = starts.shape
    end = count * rows
    width = min(lane_count(len(system.rows.mask), scales), max(rows, min(end, 16)))
    table = jnp.moveaxis(starts, 1, 2).reshape(end, scales)
    (queue,) = jnp.nonzero(is_wanted.ravel(), size=end + 1, fill_value=end)

    def refilled(lanes: _Lanes, is_free: Array, taken: Array) -> _Lanes:
        job = jnp.take(queue, taken + jnp.cumsum(is_free) - 1, mode="clip")
        start, zeros = jnp.take(table, job, 0, mode="clip").T, jnp.zeros_like(lanes.step)
        fresh = _Lanes(job, start, zeros, start, jnp.full(width, jnp.inf), jnp.zeros(width, int))
        return jax.tree.map(
            lambda new, old: jnp.where(lax.broadcast_to_rank(is_free, new.ndim), new, old),
            fresh,
            lanes,
        )

    def advance(state: Any) -> Any:
        lanes, taken, ends = state
        own = system.take(lanes.job % rows)
        lanes, is_settled, is_done = _step(
            solve_at(own, lanes.point), lanes, tolerance[lanes.job % rows]
        )
        outcome = jnp.concatenate([lanes.updated, lanes.deviance[None], is_settled[None]]).T
        ends = ends.at[jnp.where(is_done, lanes.job, end)].set(outcome, mode="drop")
        return refilled(lanes, is_done, taken), taken + is_done.sum(), ends

    blank, whole = jnp.zeros((scales, width)), jnp.zeros(width, int)
    first = refilled(_Lanes(whole, blank, blank, blank, whole * 1.0, whole), whole == 0, whole[0])
    ends = jnp.broadcast_to(jnp.zeros(scales + 2).at[scales].set(jnp.inf), (end, scales + 2))
    ends = lax.while_loop(lambda state: (state[0].job < end).any(), advance, (first, width, ends))[
        2
    ]
    ends = ends.reshape(count, rows, scales + 2)
    return Minima(jnp.moveaxis(ends[..., :scales], 2, 1), ends[..., scales], ends[..., -1] > 0)


def _step(solution: Solution, lanes: _Lanes, tolerance: Array) -> tuple[_Lanes, Array, Array]:
    """Update the scales, and extrapolate by Anderson's rule. If that went uphill, take it back."""
    updated, deviance, conditioning = computed_once(
        (solution.next_log_scales, solution.deviance, solution.conditioning)
    )
    noise = 16 * float(jnp.finfo(deviance.dtype).eps) * conditioning
    is_sound = jnp.isfinite(deviance) & (noise < 0.1)
    is_plain = (lanes.point == lanes.updated).all(0)
    is_accepted = is_sound & (is_plain | (deviance <= lanes.deviance + noise * (1 + deviance)))
    step = computed_once(updated - lanes.point)
    change, move = step - lanes.step, updated - lanes.updated
    factor = -(step * change).sum(0) / (change * change).sum(0)
    factor = jnp.where(factor > -0.5, jnp.minimum(factor, 200.0), 2.0)  # the steps may be growing
    factor = jnp.minimum(factor, 1 / jnp.abs(move).max(0, initial=1e-30))
    factor = computed_once(jnp.where(is_accepted & (lanes.deviance < jnp.inf), factor, 0.0))

    allowed = jnp.maximum(tolerance * jnp.exp(jnp.maximum(lanes.age - _PATIENCE, 0) / 8), noise)
    is_settled = is_accepted & (jnp.abs(step).max(0, initial=0.0) <= jnp.minimum(allowed, 0.02))
    step, updated = (
        jnp.where(is_accepted[None], *x) for x in ((step, lanes.step), (updated, lanes.updated))
    )
    point = jnp.where(factor[None] == 0, updated, updated + factor[None] * move)
    deviance = jnp.where(is_accepted, deviance, lanes.deviance)
    # A start that is inflated too far for V to be inverted is lowered, and tried again.
    highest = lanes.point.max(0, keepdims=True, initial=0.0)
    is_retried = ~is_sound & (deviance == jnp.inf) & (highest[0] > _RETREAT)
    point, updated = (
        jnp.where(is_retried[None], jnp.minimum(lanes.point, highest - _RETREAT), x)
        for x in (point, updated)
    )
    is_done = is_settled | (is_plain & ~is_sound & ~is_retried) | (lanes.age >= _MAX_STEPS)
    return _Lanes(lanes.job, point, step, updated, deviance, lanes.age + 1), is_settled, is_done
