"""Descents of a correlated model's deviance in ln τ.

All of a block's descents wait in one queue, and each vector lane takes the next as soon as it is
free, so neither a slow row nor one with many starts holds up the others. A row's first descent is
the *rival* of its others, most of which soon show that they will not beat it. They do not move
until it has ended, so no row's result depends on the rest of its block.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dubio.model.solution import Solution, solve_at
from dubio.model.system import System, lane_count
from dubio.numerics.batching import on_cpu
from dubio.numerics.elementary import computed_once
from dubio.numerics.matrices import by_lane, chosen_of, first_largest
from dubio.numerics.precision import Array

_MAX_STEPS = 200
_PATIENCE = 40  # steps before the tolerance widens, for a descent that has met the rounding
_RETREAT = 3.0  # in ln τ, as are the next three
_JOINED = 0.4  # so near its rival's minimum, a descent is bound for it
_LOOSE, _LOOSEST = 2e-3, 0.05  # last steps: enough to tell minima apart, and to rule one out


class Minima(NamedTuple):
    """Where each start of each row ended. A start that was not needed has an infinite deviance."""

    log_scales: Array  # (starts, K, L)
    deviances: Array  # (starts, L)
    is_settled: Array

    def best(self) -> "Minima":
        """Return the lowest of each row, without the first axis."""
        index = first_largest(-self.deviances)
        return jax.tree.map(lambda x: chosen_of(x, index), self)


class _Lanes(NamedTuple):
    point: Array  # (K, lanes)
    step: Array  # the last accepted update
    updated: Array  # where it led
    deviance: Array
    age: Array


def descend(
    system: System, starts: Array, is_wanted: Array, tolerance: float, keeps_all: bool = True
) -> Minima:
    """Return where the wanted starts (J, K, L) end. A row that wants any must want its first.

    The first descent, and any that beats it, ends with a step below the `tolerance`. Unless it
    `keeps_all` the minima, the others may end far short of theirs.
    """
    count, scales, rows = starts.shape
    if scales == 0:  # nothing is doubted, so there is nothing to descend
        deviances = jnp.broadcast_to(solve_at(system, starts[0]).deviance[None], (count, rows))
        is_settled = is_wanted & jnp.isfinite(deviances)
        return Minima(starts, jnp.where(is_settled, deviances, jnp.inf), is_settled)
    end, queue = count * rows, _queue(is_wanted.ravel())  # a job is start × rows + row
    # Wide lanes share a step's overhead, but idle while the last descents end.
    width = max(rows // 48 * 8, min(rows, 72), min(end, 16))
    size = len(system.rows.mask)
    width = min(width, lane_count(size, scales))
    is_unrolled = on_cpu() and 0 < system.shared_count <= 16 and size <= 32 and width > 16
    offsets = rows * jnp.arange(scales, dtype=jnp.int32)[:, None]

    def located(job: Array) -> tuple[Array, Array]:
        """Return a job's row, and the place of its first ln τ in the table."""
        start = lax.div(job, jnp.int32(rows))
        return job - start * rows, job + start * (rows * (scales - 1))

    def restarted(lanes: _Lanes, table: Minima, job: Array, is_new: Array) -> _Lanes:
        places = computed_once(located(job)[1])[None] + offsets
        start = computed_once(jnp.take(table.log_scales, places, mode="clip"))
        return by_lane(is_new, _Lanes(start, 0.0, start, jnp.inf, 0), lanes)

    def advance(state: Any) -> Any:
        job, lanes, taken, table = state
        row, place = computed_once(located(job))
        places = Minima(row[None] + offsets, row, row)
        rival = computed_once(jax.tree.map(lambda x, i: jnp.take(x, i, mode="clip"), table, places))
        solution = solve_at(system.take(row), lanes.point, is_unrolled)
        lanes, is_settled, has_failed = _step(solution, lanes, rival, tolerance, keeps_all)
        is_waiting = (job >= rows) & jnp.isnan(rival.deviances)
        is_done = computed_once((is_settled | has_failed) & ~is_waiting)

        place, own = by_lane(is_done, (place, job), (jnp.full_like(job, end * (scales + 1)),) * 2)
        table = jax.tree.map(
            lambda x, i, new: x.at[i].set(new, mode="drop"),
            table,
            Minima(place[None] + offsets, own, own),
            Minima(lanes.updated, lanes.deviance, is_settled),
        )
        turns = computed_once(taken + jnp.cumsum(is_done, dtype=jnp.int32))
        job = computed_once(jnp.where(is_done, jnp.take(queue, turns - 1, mode="clip"), job))
        return job, restarted(lanes, table, job, is_done | is_waiting), turns[-1], table

    # The table is flat. Until a job has ended, it holds its start and a deviance of NaN.
    table = Minima(starts.ravel(), jnp.full(end, jnp.nan), jnp.zeros(end, bool))
    job, blank = queue[:width], jnp.zeros((scales, width))
    lanes = _Lanes(blank, blank, blank, jnp.zeros(width), jnp.zeros_like(job))
    state = job, restarted(lanes, table, job, job >= 0), jnp.int32(width), table
    table = lax.while_loop(lambda state: state[0].min() < end, advance, state)[-1]
    return Minima(
        table.log_scales.reshape(starts.shape),
        jnp.where(jnp.isnan(table.deviances), jnp.inf, table.deviances).reshape(count, rows),
        table.is_settled.reshape(count, rows),
    )


def _queue(is_wanted: Array) -> Array:
    """Return the wanted jobs in order, and after them the number of all jobs, at least once."""
    end = len(is_wanted)
    turns = jnp.where(is_wanted, jnp.cumsum(is_wanted, dtype=jnp.int32) - 1, end + 1)
    jobs = jnp.arange(end, dtype=jnp.int32)
    return jnp.full(end + 1, end, jnp.int32).at[turns].set(jobs, mode="drop")


def _step(
    solution: Solution, lanes: _Lanes, rival: Minima, tolerance: float, keeps_all: bool
) -> tuple[_Lanes, Array, Array]:
    """Update the scales and extrapolate, or take back an extrapolation that went uphill.

    Also return which lanes have settled, and which have failed.
    """
    updated, deviance, conditioning = computed_once(
        (solution.next_log_scales, solution.deviance, solution.conditioning)
    )
    noise = 16 * float(jnp.finfo(deviance.dtype).eps) * conditioning
    is_sound = (deviance > -1) & (deviance < jnp.inf) & (noise < 0.1)
    is_plain = (lanes.point == lanes.updated).all(0)
    is_lower = deviance <= lanes.deviance + noise * (1 + deviance)
    is_accepted = computed_once(is_sound & (is_plain | is_lower))
    step, move = updated - lanes.point, updated - lanes.updated
    factor = _anderson_factor(step, step - lanes.step, move)
    factor = computed_once(jnp.where(is_accepted & (lanes.deviance < jnp.inf), factor, 0.0))

    lag = jnp.where(rival.is_settled, deviance - rival.deviances, 0.0)
    allowed = jnp.maximum(jnp.minimum(lag / 100, _LOOSE if keeps_all else _LOOSEST), tolerance)
    widened = tolerance * jnp.exp(jnp.maximum(lanes.age - _PATIENCE, 0) / 8)
    allowed = jnp.maximum(allowed, jnp.minimum(jnp.maximum(widened, noise), 0.02))
    is_settled = _largest(step) <= allowed
    if not keeps_all:
        is_settled |= (lag > 0) & (_largest(updated - rival.log_scales) < _JOINED)

    point = updated + factor[None] * move
    point, step, updated, deviance = by_lane(
        is_accepted,
        (point, step, updated, deviance),
        (lanes.updated, lanes.step, lanes.updated, lanes.deviance),
    )
    # A start that is inflated too far for V to be inverted is lowered, and tried again.
    highest = lanes.point.max(0, initial=0.0)
    is_retried = ~is_sound & (deviance == jnp.inf) & (highest > _RETREAT)
    lowered = jnp.minimum(lanes.point, (highest - _RETREAT)[None])
    point, updated = by_lane(is_retried, (lowered, lowered), (point, updated))
    has_failed = (is_plain & ~is_sound & ~is_retried) | (lanes.age >= _MAX_STEPS)
    lanes = _Lanes(point, step, updated, deviance, lanes.age + 1)
    return lanes, computed_once(is_settled & is_accepted), has_failed


def _anderson_factor(step: Array, change: Array, move: Array) -> Array:
    """Return the multiple of the last move that should cancel the step, up to 1 in ln τ."""
    factor = -(step * change).sum(0) / (change * change).sum(0)
    factor = jnp.where(factor > -0.5, jnp.minimum(factor, 200.0), 2.0)  # the steps may be growing
    return jnp.minimum(factor, 1 / (_largest(move) + 1e-30))


def _largest(moves: Array) -> Array:
    return jnp.abs(moves).max(0, initial=0.0)
